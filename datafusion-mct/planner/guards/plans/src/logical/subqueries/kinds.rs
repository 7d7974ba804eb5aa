//! Tells the kinds of subquery apart.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Subquery};

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::ScalarSubquery(scalar) => Some(scalar),
        _ => None,
    }
}

pub(super) fn is_subquery(expr: &Expr) -> bool {
    subquery_of(expr).is_some()
}

pub(super) fn is_reference(expr: &Expr) -> bool {
    matches!(expr, Expr::OuterReferenceColumn(..))
}

pub(super) fn is_scalar(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_))
}

pub(super) fn is_correlated_scalar(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(scalar) if !scalar.outer_ref_columns.is_empty())
}

/// Whether an expression is an EXISTS, or an IN, ANY or ALL of a subquery.
pub(super) fn is_test(expr: &Expr) -> bool {
    is_subquery(expr) && !is_scalar(expr)
}

pub(super) fn has_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    has_part(expr, is_subquery)
}
