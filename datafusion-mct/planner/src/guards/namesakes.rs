//! DataFusion pushes a physical filter down by the names of its columns, so it can end up on
//! another of the same name.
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
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;

use super::hooks::{Hook, Plan};

pub(super) const HOOKS: &[Hook] = &[Hook::AroundPhysical {
    prefix: "FilterPushdown",
    around: push_down_with_barriers,
}];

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
        if let Some(other_side) = other_side {
            for (left, right) in join.on() {
                if name_of(left) != name_of(right) {
                    let key_names = [name_of(left), name_of(right)].into_iter().flatten();
                    names.extend(
                        key_names.filter(|name| other_side.schema().index_of(name).is_ok()),
                    );
                }
            }
        }
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        // A computed key may have the name of a column that it reads.
        for (key, name) in aggregate.group_expr().expr() {
            if name_of(key) != Some(name) {
                names.push(name);
            }
        }
    }
    names.into_iter().map(String::from).collect()
}

/// Runs DataFusion's rule with a barrier above each operator where a name is misleading.
fn push_down_with_barriers(stock: &dyn Fn(Plan) -> Result<Plan>, plan: Plan) -> Result<Plan> {
    let add_barrier = |input: Plan| {
        let names = misleading_names(&input);
        if names.is_empty() {
            return Ok(Transformed::no(input));
        }
        Ok(Transformed::yes(
            Arc::new(BarrierExec { input, names }) as Plan
        ))
    };
    let remove_barrier = |node: Plan| match node.downcast_ref::<BarrierExec>() {
        Some(barrier) => Ok(Transformed::yes(Arc::clone(&barrier.input))),
        None => Ok(Transformed::no(node)),
    };
    let pushed = stock(plan.transform_up(add_barrier)?.data)?;
    pushed.transform_up(remove_barrier).data()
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
