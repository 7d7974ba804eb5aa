//! Walks over plans and their expressions.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::hooks::Rewritten;

/// The columns that a node's expressions can read.
pub fn input_schema(node: &LogicalPlan) -> Result<DFSchema> {
    match node {
        LogicalPlan::TableScan(scan) if !scan.filters.is_empty() => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
        }
        other => Ok(merge_schema(&other.inputs())),
    }
}

/// Rewrites a plan and its subqueries one node at a time, from the leaves up.
pub fn rewrite_nodes(
    plan: LogicalPlan,
    rewrite: impl FnMut(LogicalPlan) -> Rewritten,
) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// Whether any node of a plan or of its subqueries passes a test.
pub fn has_node(
    plan: &LogicalPlan,
    mut test: impl FnMut(&LogicalPlan) -> Result<bool>,
) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| test(node).map(stop_if))?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// Whether any part of any of a node's own expressions passes a test.
pub fn has_expr(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let search = plan.apply_expressions(|expr| expr.apply(|part| Ok(stop_if(test(part)))))?;
    Ok(search == TreeNodeRecursion::Stop)
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found {
        TreeNodeRecursion::Stop
    } else {
        TreeNodeRecursion::Continue
    }
}

/// Rewrites a node's expressions. Its columns keep their names.
pub fn rewrite_exprs(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Rewritten {
    let names = NamePreserver::new(&plan);
    let mut keeping_name = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
        other => keeping_name(other),
    })
}

/// Whether an expression reads no row: not its own, an outer query's or a subquery's.
pub fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        matches!(
            part,
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_)
        )
    };
    !expr.exists(|part| Ok(varies(part))).unwrap_or(true)
}
