//! DataFusion moves the reading of a struct's field down to its scan, and breaks the plan at a join
//! or an UNNEST. On its way it undoes a column that reuses a name, and copies a volatile one.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExpressionPlacement, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::{has_expr, has_node};

use super::volatile::is_random;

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
    if has_node(&plan, is_unsafe)? {
        return Ok(Transformed::no(plan));
    }
    match stock.apply_order() {
        Some(_) => plan.transform_down_with_subqueries(|node| stock.rewrite(node, config)),
        None => stock.rewrite(plan, config),
    }
}

fn is_unsafe(node: &LogicalPlan) -> Result<bool> {
    if matches!(node, LogicalPlan::Join(_) | LogicalPlan::Unnest(_)) {
        return Ok(true);
    }
    let moves_down = |expr: &Expr| expr.placement() == ExpressionPlacement::MoveTowardsLeafNodes;
    if !has_expr(node, moves_down)? {
        return Ok(false);
    }
    node.inputs()
        .first()
        .map_or(Ok(false), |input| input.exists(is_obstacle))
}

fn is_obstacle(node: &LogicalPlan) -> Result<bool> {
    let LogicalPlan::Projection(projection) = node else {
        return Ok(false);
    };
    let input = projection.input.schema();
    let reuses_name = |item: &Expr, name: &str| {
        let is_that_column =
            matches!(item.clone().unalias(), Expr::Column(column) if column.name == name);
        input.has_column_with_unqualified_name(name) && !is_that_column
    };
    let mut items = projection.expr.iter().zip(projection.schema.fields());
    Ok(items.any(|(item, field)| reuses_name(item, field.name())) || has_expr(node, is_random)?)
}
