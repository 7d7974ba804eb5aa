//! DataFusion pushes a physical filter down by the names of its columns, so it can end up on another of the same name.
//!
//! That is so for both a WHERE and the filters that a join or a sort makes while it runs.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;

type Plan = Arc<dyn ExecutionPlan>;

/// DataFusion's rule, which runs with a barrier above each operator where a name is misleading.
#[derive(Debug)]
pub(super) struct ByPlainNames(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

fn name_of(expr: &Arc<dyn PhysicalExpr>) -> Option<&str> {
    expr.downcast_ref::<Column>().map(Column::name)
}

/// The names of an operator's columns that would lead to other values in or below it.
fn misleading_names(plan: &Plan) -> HashSet<String> {
    let schema = plan.schema();
    let mut names = schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .duplicates()
        .collect_vec();
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        // A filter on a semi join's key is given to both sides.
        let other_side = match join.join_type() {
            JoinType::LeftSemi => Some(join.right()),
            JoinType::RightSemi => Some(join.left()),
            _ => None,
        };
        let unlike = join
            .on()
            .iter()
            .map(|(left, right)| [name_of(left), name_of(right)])
            .filter(|[l, r]| l != r);
        let is_there =
            |name: &&str| other_side.is_some_and(|side| side.schema().index_of(name).is_ok());
        names.extend(unlike.flatten().flatten().filter(is_there));
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let computed = aggregate
            .group_expr()
            .expr()
            .iter()
            .filter(|(key, name)| name_of(key) != Some(name));
        names.extend(computed.map(|(_, name)| name.as_str()));
    }
    names.into_iter().map(String::from).collect()
}

impl PhysicalOptimizerRule for ByPlainNames {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let bar = |input: Plan| {
            Ok(match misleading_names(&input) {
                names if names.is_empty() => Transformed::no(input),
                names => Transformed::yes(Arc::new(BarrierExec { input, names }) as Plan),
            })
        };
        let unbar = |node: Plan| {
            Ok(match node.downcast_ref::<BarrierExec>() {
                Some(barrier) => Transformed::yes(Arc::clone(&barrier.input)),
                None => Transformed::no(node),
            })
        };
        self.0
            .optimize(plan.transform_up(bar)?.data, config)?
            .transform_up(unbar)
            .data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Lets no filter on these names pass.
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
