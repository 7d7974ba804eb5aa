//! DataFusion moves the reading of a struct's field down to its scan, and breaks the plan at a join
//! or an UNNEST.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::has_node;
use super::hooks::{AroundOptimizer, Hook, Rewritten};

pub(super) const HOOKS: &[Hook] = &[
    Hook::AroundOptimizer {
        rule: "extract_leaf_expressions",
        around: AroundOptimizer::WholePlan(run_where_safe),
    },
    Hook::AroundOptimizer {
        rule: "push_down_leaf_projections",
        around: AroundOptimizer::WholePlan(run_where_safe),
    },
];

/// Runs DataFusion's rule on a plan that has neither a join nor an UNNEST.
fn run_where_safe(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let is_obstacle = |node: &LogicalPlan| {
        Ok(matches!(
            node,
            LogicalPlan::Join(_) | LogicalPlan::Unnest(_)
        ))
    };
    if has_node(&plan, is_obstacle)? {
        return Ok(Transformed::no(plan));
    }
    match stock.apply_order() {
        Some(_) => plan.transform_down_with_subqueries(|node| stock.rewrite(node, config)),
        None => stock.rewrite(plan, config),
    }
}
