//! Tells the correlated subqueries that DataFusion joins as they are from the others.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use super::kinds::has_subquery;
use super::lateral;

/// Whether a subquery refers to its outer query.
pub(super) fn is_correlated(rows: &LogicalPlan) -> Result<bool> {
    rows.exists(|node| Ok(node.contains_outer_reference()))
}

/// Refuses a subquery that would need an engine which can run it for each row.
pub(super) fn refuse<T>(place: &str) -> Result<T> {
    not_impl_err!("a subquery that refers to its outer query {place}. Write it as a join")
}

/// Refuses a subquery that refers to more than the rows that it would be joined with.
pub(super) fn check_reach(rows: &LogicalPlan, outer: &DFSchema) -> Result<()> {
    let is_further_out = |reference: &Expr| matches!(reference, Expr::OuterReferenceColumn(_, column) if !outer.has_column(column));
    if free_references(rows).iter().any(is_further_out) {
        return refuse("from inside another subquery");
    }
    Ok(())
}

/// A subquery's references to outer queries. Those of a LATERAL to its own left side are not.
pub(super) fn free_references(rows: &LogicalPlan) -> Vec<Expr> {
    let mut references = rows.all_out_ref_exprs();
    if !references.is_empty() {
        references.retain(|reference| lateral::is_free(reference, rows));
    }
    references
}

/// A condition that compares a value of the inner row with one of the outer row. The rows that
/// pass it for one outer row are those with one value of the key.
pub(super) struct Key<'a> {
    pub inner: &'a Expr,
    pub operator: Operator,
    pub outer: &'a Expr,
}

impl<'a> Key<'a> {
    pub fn of(condition: &'a Expr) -> Option<Self> {
        let Expr::BinaryExpr(test) = condition else {
            return None;
        };
        let operator = test.op;
        if !matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom) {
            return None;
        }
        let is_outer = |side: &Expr| !side.any_column_refs() && !has_subquery(side);
        [(&*test.left, &*test.right), (&*test.right, &*test.left)]
            .into_iter()
            .find(|(inner, outer)| !inner.contains_outer() && is_outer(outer))
            .filter(|_| !condition.is_volatile())
            .map(|(inner, outer)| Self {
                inner,
                operator,
                outer,
            })
    }
}

/// Whether the only correlation is in the WHERE of a SELECT that has no other clause, and that
/// either aggregates nothing or is a total correlated by `column = outer value`.
pub(super) fn is_simple(rows: &LogicalPlan) -> Result<bool> {
    let mut below = rows;
    if let LogicalPlan::Projection(projection) = below
        && !below.contains_outer_reference()
    {
        below = &projection.input;
    }
    let mut is_total = false;
    if let LogicalPlan::Aggregate(total) = below
        && total.group_expr.is_empty()
        && !below.contains_outer_reference()
    {
        is_total = true;
        below = &total.input;
    }
    let LogicalPlan::Filter(filter) = below else {
        return Ok(false);
    };
    let mut conditions = split_conjunction(&filter.predicate);
    conditions.retain(|condition| condition.contains_outer());
    let is_joinable = |condition: &&Expr| {
        let is_column_key = Key::of(condition)
            .is_some_and(|key| key.operator == Operator::Eq && key.inner.try_as_col().is_some());
        is_column_key || (!is_total && !has_subquery(condition))
    };
    let compared: Vec<_> = conditions
        .iter()
        .flat_map(|condition| condition.column_refs())
        .collect();
    Ok(!compared.is_empty()
        && conditions.iter().all(is_joinable)
        && !has_namesakes(rows, &compared)
        && !is_correlated(&filter.input)?)
}

/// DataFusion adds the compared columns to the subquery's own, and then finds them by bare name.
fn has_namesakes(rows: &LogicalPlan, compared: &[&Column]) -> bool {
    let is_namesake = |at: usize, output: &Column, column: &Column| {
        let is_itself = match rows {
            LogicalPlan::Projection(projection) => projection.expr[at].try_as_col() == Some(column),
            _ => output == column,
        };
        // A cast of a column has that column's whole name as its own.
        !is_itself && (output.name == column.name || output.name == column.flat_name())
    };
    let outputs = rows.schema().columns();
    compared.iter().any(|column| {
        let mut outputs = outputs.iter().enumerate();
        outputs.any(|(at, output)| is_namesake(at, output, column))
            || compared
                .iter()
                .any(|other| other.name == column.name && other != column)
    })
}
