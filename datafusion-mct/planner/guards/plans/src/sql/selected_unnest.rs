//! Beside an `unnest` in a select list, DataFusion loses the columns that only ORDER BY reads, and
//! doesn't plan DISTINCT ON.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, not_impl_err};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Projection};
use mct_guard_core::hooks::{Hook, Rewritten};
use mct_guard_core::walk::{has_expr, rewrite_nodes};

pub const HOOKS: &[Hook] = &[Hook::BeforeCoercion {
    name: "mct_selected_unnest",
    rewrite: |plan, _| rewrite_nodes(plan, mend_clause),
}];

fn mend_clause(node: LogicalPlan) -> Rewritten {
    match &node {
        LogicalPlan::Sort(sort) => {
            let keys = sort.expr.iter().flat_map(|key| key.expr.column_refs());
            let is_missing = |key: &&Column| !sort.input.schema().has_column(key);
            let mut missing: Vec<_> = keys.filter(is_missing).cloned().collect();
            if missing.is_empty() {
                return Ok(Transformed::no(node));
            }
            missing.sort();
            missing.dedup();
            node.map_children(|input| pass_up(input, &missing))
        }
        LogicalPlan::Distinct(Distinct::On(_))
            if has_expr(&node, |expr| matches!(expr, Expr::Unnest(_)))? =>
        {
            not_impl_err!(
                "unnest beside DISTINCT ON. Unnest in a subquery, or with CROSS JOIN UNNEST"
            )
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// DataFusion has added the columns below the lowest unnesting, but not to the projections above.
fn pass_up(plan: LogicalPlan, columns: &[Column]) -> Rewritten {
    let has_all = columns
        .iter()
        .all(|column| plan.schema().has_column(column));
    if has_all || !matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Unnest(_)) {
        return Ok(Transformed::no(plan));
    }
    let wider = match plan.map_children(|input| pass_up(input, columns))?.data {
        LogicalPlan::Projection(Projection {
            mut expr,
            input,
            schema,
            ..
        }) => {
            let missing = columns.iter().filter(|column| !schema.has_column(column));
            expr.extend(missing.cloned().map(Expr::Column));
            LogicalPlan::Projection(Projection::try_new(expr, input)?)
        }
        unnest => unnest.recompute_schema()?,
    };
    Ok(Transformed::yes(wider))
}
