//! DataFusion pushes a filter that reads no column below any aggregate.
//!
//! A total, which is an aggregate with no groups, has its row even with no input. So that row would
//! pass `WHERE n = 1 AND n = 2`, which becomes `false`.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};

pub const HOOKS: &[Hook] = &[Hook::AroundOptimizer {
    rule: "push_down_filter",
    around: AroundOptimizer::EachCall(stop_above_totals),
}];

/// Whether an aggregate may have a row for no input.
pub(crate) fn has_total(aggregate: &Aggregate) -> bool {
    aggregate
        .group_expr
        .iter()
        .all(|key| matches!(key, Expr::GroupingSet(_)))
}

fn stop_above_totals(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let mut below = &plan;
    while let LogicalPlan::Filter(filter) = below {
        below = &filter.input;
    }
    if matches!(below, LogicalPlan::Aggregate(aggregate) if has_total(aggregate)) {
        return Ok(Transformed::no(plan));
    }
    stock.rewrite(plan, config)
}
