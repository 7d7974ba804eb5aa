//! To save a sort, DataFusion gives an aggregate its rows backwards. `array_agg` and `string_agg`
//! then list a window's frame backwards, and so their DISTINCT values. Those are never reversed.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::Aggregates(|| functions_of(&Forward)),
];

fn rewrite(expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    apply_if(&Forward, expr, |call| {
        call.is_over_window || (call.is_distinct && !call.order_by.is_empty())
    })
}

/// It changes nothing, since no patched aggregate that depends on order can be reversed.
#[derive(Debug)]
struct Forward;

impl AggregatePatch for Forward {
    fn label(&self) -> &'static str {
        "forward"
    }

    fn names(&self) -> &'static [&'static str] {
        &["array_agg", "string_agg"]
    }
}
