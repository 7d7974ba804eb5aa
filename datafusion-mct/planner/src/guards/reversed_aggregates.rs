//! To save a sort, DataFusion gives an aggregate its rows backwards. `array_agg` and `string_agg`
//! then list a window's frame backwards, and so their DISTINCT values. Those are never reversed.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;

use super::aggregate_patch::{AggregatePatch, apply, functions_of, over_window};
use super::hooks::{ExprContext, ExprStage, Hook};

pub(super) const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::Aggregates(|| functions_of(&Forward)),
];

fn rewrite(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let changed = match &mut expr {
        Expr::AggregateFunction(call) => {
            let is_sorted_set = call.params.distinct && !call.params.order_by.is_empty();
            is_sorted_set && apply(&Forward, &mut call.func)
        }
        other => over_window(other).is_some_and(|(function, _)| apply(&Forward, function)),
    };
    Ok(Transformed::new_transformed(expr, changed))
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
