//! DataFusion parses `~x`, and doesn't plan it. It becomes an XOR with -1, which has every bit set.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::number;

pub const HOOKS: &[Hook] = &[Hook::SqlExpr(rewrite)];

/// The parser reads a sign as an operator, so this literal is never one that was written.
fn all_bits() -> Expr {
    number("-1")
}

fn complement(operand: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(operand),
        op: BinaryOperator::BitwiseXor,
        right: Box::new(all_bits()),
    }
}

fn rewrite(expr: &mut Expr) {
    match expr {
        Expr::UnaryOp {
            op: UnaryOperator::BitwiseNot,
            expr: operand,
        } => *expr = complement(Expr::clone(operand)),
        // As in PostgreSQL and DuckDB, `~a + b` is `~(a + b)`.
        Expr::BinaryOp {
            left: first,
            op: BinaryOperator::Plus | BinaryOperator::Minus,
            ..
        } => {
            if let Expr::BinaryOp {
                left: operand,
                op: BinaryOperator::BitwiseXor,
                right,
            } = &**first
                && **right == all_bits()
            {
                *first = operand.clone();
                *expr = complement(expr.clone());
            }
        }
        _ => {}
    }
}
