//! A reference to an outer column keeps the type that the column had when the SQL was planned. That
//! of a CASE or a UNION changes later, and a scalar subquery's becomes nullable.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use mct_guard_core::hooks::Rewritten;
use mct_guard_core::walk::{has_expr, input_schema, rewrite_exprs};

use super::correlation::free_references;
use super::kinds::is_subquery;
use super::lateral::subquery_in;

/// Gives each reference its column's type, and brings the operands around it to common types again.
pub(super) fn refresh_types(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let refreshed = plan.transform_up_with_subqueries(refresh_node)?;
    if !refreshed.transformed {
        return Ok(refreshed.data);
    }
    TypeCoercion::new().analyze(refreshed.data, options)
}

fn refresh_node(node: LogicalPlan) -> Rewritten {
    let node = match node {
        LogicalPlan::Join(mut join) if subquery_in(&join.right).is_some() => {
            let right = refresh(Arc::unwrap_or_clone(join.right), join.left.schema())?;
            join.right = Arc::new(right.data);
            Transformed::new_transformed(LogicalPlan::Join(join), right.transformed)
        }
        other => Transformed::no(other),
    };
    if !has_expr(&node.data, is_subquery)? {
        return Ok(node);
    }
    let outer = input_schema(&node.data)?;
    node.transform_data(|node| node.map_subqueries(|rows| refresh(rows, &outer)))
}

fn refresh(rows: LogicalPlan, outer: &DFSchema) -> Rewritten {
    let current = |reference: &Expr| {
        let Expr::OuterReferenceColumn(planned, column) = reference else {
            return None;
        };
        let field = outer.field_from_column(column).ok()?;
        let is_stale = field.data_type() != planned.data_type()
            || (field.is_nullable() && !planned.is_nullable());
        is_stale.then(|| Expr::OuterReferenceColumn(Arc::clone(field), column.clone()))
    };
    let mut stale = free_references(&rows);
    stale.retain(|reference| current(reference).is_some());
    if stale.is_empty() {
        return Ok(Transformed::no(rows));
    }
    let replace = |part: Expr| {
        let fresh = current(&part).filter(|_| stale.contains(&part));
        Ok(fresh.map_or(Transformed::no(part), Transformed::yes))
    };
    rows.transform_up(|node| rewrite_exprs(node, |expr| expr.transform_up(replace)))
}
