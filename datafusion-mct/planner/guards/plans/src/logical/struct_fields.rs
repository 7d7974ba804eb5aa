//! DataFusion moves the reading of a struct's field down to its scan, and breaks the plan at a join
//! or an UNNEST. On its way it undoes a column that reuses a name, and copies a volatile one.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::has_node;

pub const HOOKS: &[Hook] = &[
    Hook::AroundOptimizer {
        rule: "extract_leaf_expressions",
        around: AroundOptimizer::WholePlan(run_where_safe),
    },
    Hook::AroundOptimizer {
        rule: "push_down_leaf_projections",
        around: AroundOptimizer::WholePlan(run_where_safe),
    },
];

/// Runs DataFusion's rule on a plan that has none of those.
fn run_where_safe(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if has_node(&plan, |node| Ok(is_obstacle(node)))? {
        return Ok(Transformed::no(plan));
    }
    match stock.apply_order() {
        Some(_) => plan.transform_down_with_subqueries(|node| stock.rewrite(node, config)),
        None => stock.rewrite(plan, config),
    }
}

fn is_obstacle(node: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = node else {
        return matches!(node, LogicalPlan::Join(_) | LogicalPlan::Unnest(_));
    };
    let input = projection.input.schema();
    let reuses_name = |item: &Expr, name: &str| {
        let is_that_column =
            matches!(item.clone().unalias(), Expr::Column(column) if column.name == name);
        input.has_column_with_unqualified_name(name) && !is_that_column
    };
    let mut items = projection.expr.iter().zip(projection.schema.fields());
    items.any(|(item, field)| item.is_volatile() || reuses_name(item, field.name()))
}
