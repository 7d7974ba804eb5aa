//! Asked for a group of the nth match, DataFusion's `regexp_instr` looks in the first match.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{Expr, lit};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

// This comes before constants are folded.
pub const HOOKS: &[Hook] = &[Hook::Expression(ExprStage::Written, refuse_later_groups)];

fn refuse_later_groups(expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &expr
        && call.name() == "regexp_instr"
        && let [_text, _pattern, _start, nth, _flags, group] = call.args.as_slice()
        && *nth != lit(1_i64)
        && *group != lit(0_i64)
    {
        return not_impl_err!("regexp_instr of a group in any match but the first");
    }
    Ok(Transformed::no(expr))
}
