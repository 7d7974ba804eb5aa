//! DataFusion's parser takes all that follows IS DISTINCT FROM as its operand, AND and OR included.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::SqlExpr(bind_tighter),
    Hook::SqlExpr(keep_parentheses),
    Hook::Expression(ExprStage::Written, refuse_unmended),
];

/// How tightly an expression binds its operands, if it is one of those that get misplaced.
#[derive(PartialEq, PartialOrd)]
enum Binding {
    Or,
    And,
    Not,
    DistinctFrom,
}

/// An expression's binding, and its last operand.
fn last_operand(expr: &mut ast::Expr) -> Option<(Binding, &mut ast::Expr)> {
    use ast::Expr::{BinaryOp, IsDistinctFrom, IsNotDistinctFrom, UnaryOp};
    match expr {
        BinaryOp {
            op: BinaryOperator::Or,
            right,
            ..
        } => Some((Binding::Or, right)),
        BinaryOp {
            op: BinaryOperator::And,
            right,
            ..
        } => Some((Binding::And, right)),
        UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => Some((Binding::Not, expr)),
        IsDistinctFrom(_, right) | IsNotDistinctFrom(_, right) => {
            Some((Binding::DistinctFrom, right))
        }
        _ => None,
    }
}

/// Turns `a IS DISTINCT FROM {b AND c}` into `{a IS DISTINCT FROM b} AND c`. That AND may then be
/// the operand of a NOT, which is turned likewise. Parentheses are nodes, so they keep their meaning.
fn bind_tighter(expr: &mut ast::Expr) {
    let Some((binding, operand)) = last_operand(expr) else {
        return;
    };
    let is_looser =
        last_operand(operand).is_some_and(|(inner, _)| inner < binding && inner != Binding::Not);
    if !is_looser {
        return;
    }
    let null = || ast::Expr::value(ast::Value::Null);
    let mut logic = std::mem::replace(operand, null());
    if let ast::Expr::BinaryOp { left: first, .. } = &mut logic {
        std::mem::swap(operand, first);
        std::mem::swap(expr, first);
        bind_tighter(first);
        keep_parentheses(first);
    }
    *expr = logic;
}

/// A plan has no parentheses, so a cast shows that the user wrote them.
fn keep_parentheses(expr: &mut ast::Expr) {
    if let Some((Binding::DistinctFrom, operand)) = last_operand(expr)
        && is_logic(operand)
    {
        *operand = ast::Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: Box::new(operand.clone()),
            data_type: ast::DataType::Boolean,
            array: false,
            format: None,
        };
    }
}

fn is_logic(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Nested(inner) => is_logic(inner),
        ast::Expr::BinaryOp { op, .. } => matches!(op, BinaryOperator::And | BinaryOperator::Or),
        _ => false,
    }
}

/// Where DataFusion has parsed the statement itself, either reading may have been meant.
fn refuse_unmended(expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::BinaryExpr(test) = &expr
        && matches!(
            test.op,
            Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
        )
        && matches!(&*test.right, Expr::BinaryExpr(operand) if operand.op.is_logic_operator())
    {
        return not_impl_err!(
            "AND or OR after IS DISTINCT FROM is not supported through SessionContext::sql. Put the test in \
             parentheses, or cast its operand to BOOLEAN"
        );
    }
    Ok(Transformed::no(expr))
}
