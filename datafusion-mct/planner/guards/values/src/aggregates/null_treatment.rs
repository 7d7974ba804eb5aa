//! In `last_value(abs(x) IGNORE NULLS)` the parser gives IGNORE NULLS to `abs`. DataFusion then
//! overlooks it, or fails if the inner function is an aggregate. It is given back to the outer one.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::is_call_of;

pub const HOOKS: &[Hook] = &[Hook::SqlExpr(rewrite)];

const TREATING_NULLS: &[&str] = &[
    "array_agg",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
];

fn rewrite(expr: &mut Expr) {
    if let Expr::Function(outer) = expr
        && is_call_of(outer, TREATING_NULLS)
        && outer.null_treatment.is_none()
        && let FunctionArguments::List(list) = &mut outer.args
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(last))) = list.args.last_mut()
        && let Some(inner) = call_at_end(last)
        && !is_call_of(inner, TREATING_NULLS)
    {
        outer.null_treatment = inner.null_treatment.take();
    }
}

/// The call with which an expression's text ends. Another guard may have put it in a cast.
fn call_at_end(mut expr: &mut Expr) -> Option<&mut Function> {
    loop {
        expr = match expr {
            Expr::Function(call) => return Some(call),
            Expr::BinaryOp { right: last, .. }
            | Expr::UnaryOp { expr: last, .. }
            | Expr::Cast { expr: last, .. }
            | Expr::Between { high: last, .. }
            | Expr::Like { pattern: last, .. }
            | Expr::ILike { pattern: last, .. }
            | Expr::IsDistinctFrom(_, last)
            | Expr::IsNotDistinctFrom(_, last) => last,
            _ => return None,
        };
    }
}
