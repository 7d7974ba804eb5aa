//! An operator that is in a plan only while one physical rule runs, to keep that from going past it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use mct_guard_core::hooks::Plan;

/// Runs a rule with a barrier above each operator for which `stopped_names` gives any set.
pub(crate) fn with_barriers(
    rule: &dyn Fn(Plan) -> Result<Plan>,
    plan: Plan,
    stopped_names: fn(&Plan) -> Option<HashSet<String>>,
) -> Result<Plan> {
    let add_barrier = |input: Plan| match stopped_names(&input) {
        Some(names) => Ok(Transformed::yes(
            Arc::new(BarrierExec { input, names }) as Plan
        )),
        None => Ok(Transformed::no(input)),
    };
    let remove_barrier = |node: Plan| match node.downcast_ref::<BarrierExec>() {
        Some(barrier) => Ok(Transformed::yes(Arc::clone(&barrier.input))),
        None => Ok(Transformed::no(node)),
    };
    let rewritten = rule(plan.transform_up(add_barrier)?.data)?;
    rewritten.transform_up(remove_barrier).data()
}

/// Lets no projection pass, and no filter on these names.
#[derive(Debug)]
struct BarrierExec {
    input: Plan,
    names: HashSet<String>,
}

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BarrierExec {
    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let is_plain = |at: &usize| !self.names.contains(self.schema().field(*at).name());
        let allowed = (0..self.schema().fields().len()).filter(is_plain).collect();
        let passed = ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            allowed,
            &self.input,
        )?;
        Ok(FilterDescription::new().with_child(passed))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_all(result))
    }

    fn name(&self) -> &str {
        "BarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            names: self.names.clone(),
        }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
