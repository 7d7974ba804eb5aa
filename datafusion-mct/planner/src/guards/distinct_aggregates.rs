//! Some of DataFusion's aggregates accept DISTINCT and ignore it.
//!
//! Where a call can be answered by grouping its one argument first, the optimizer has done so, and
//! DISTINCT is gone. What is left is refused, but for `bit_xor`, which ignores it only in groups.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::aggregate_patch::{AggregatePatch, apply, functions_of, is_stock, over_window};
use super::hooks::{ExprContext, ExprStage, Hook};

pub(super) const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::Aggregates(|| functions_of(&GroupByGroup)),
];

const IGNORING_DISTINCT: &[&str] = &[
    "approx_percentile_cont",
    "corr",
    "covar_pop",
    "covar_samp",
    "nth_value",
    "regr_avgx",
    "regr_avgy",
    "regr_count",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
];

fn rewrite(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let function = match &mut expr {
        Expr::AggregateFunction(call) => call.params.distinct.then_some(&mut call.func),
        other => {
            over_window(other).and_then(|(function, params)| params.distinct.then_some(function))
        }
    };
    let Some(function) = function else {
        return Ok(Transformed::no(expr));
    };
    if is_stock(function, IGNORING_DISTINCT) {
        return not_impl_err!(
            "DISTINCT in {}. Select the distinct rows in a subquery",
            function.name()
        );
    }
    let changed = apply(&GroupByGroup, function);
    Ok(Transformed::new_transformed(expr, changed))
}

#[derive(Debug)]
struct GroupByGroup;

impl AggregatePatch for GroupByGroup {
    fn label(&self) -> &'static str {
        "distinct"
    }

    fn names(&self) -> &'static [&'static str] {
        &["bit_xor"]
    }

    fn has_groups_accumulator(&self, _: &AggregateUDF, _: AccumulatorArgs<'_>) -> bool {
        false
    }
}
