//! DataFusion plans the elements of `[a, b]` apart from their query, so they can't read an outer
//! query, the left side of an UNNEST or a CTE. Those of `make_array(a, b)` can.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, visit_expressions};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::call;

pub const HOOKS: &[Hook] = &[Hook::SqlExpr(spell_as_call)];

fn spell_as_call(expr: &mut ast::Expr) {
    let ast::Expr::Array(list) = expr else {
        return;
    };
    let find_name = |part: &ast::Expr| match part {
        ast::Expr::Identifier(_)
        | ast::Expr::CompoundIdentifier(_)
        | ast::Expr::Subquery(_)
        | ast::Expr::InSubquery { .. }
        | ast::Expr::Exists { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    if visit_expressions(&list.elem, find_name).is_continue() {
        return;
    }
    *expr = call("make_array", std::mem::take(&mut list.elem));
}
