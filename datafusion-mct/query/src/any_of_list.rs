//! DataFusion plans `x = ANY([..])` as `array_has`, which is false where a NULL element should make
//! the comparison NULL. A plan no longer shows which of the two was written.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};

/// Turns `x = ANY([a, b])` into `x IN (a, b)`.
pub(super) fn rewrite_as_in(expr: &mut Expr) {
    if let Expr::AnyOp {
        left,
        compare_op: BinaryOperator::Eq,
        right,
        ..
    } = expr
        && let Expr::Array(written) = &mut **right
        && !written.elem.is_empty()
    {
        *expr = Expr::InList {
            expr: left.clone(),
            list: std::mem::take(&mut written.elem),
            negated: false,
        };
    }
}
