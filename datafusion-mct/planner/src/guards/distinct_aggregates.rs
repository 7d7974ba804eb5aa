//! Some of DataFusion's aggregates accept DISTINCT and ignore it.
//!
//! They are refused, but for `bit_xor`, which ignores it only in groups.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::aggregate_patch::{AggregatePatch, aggregate_call, apply_if, functions_of, is_stock};
use super::hooks::{ExprContext, ExprStage, Hook};

pub(super) const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, refuse),
    Hook::Expression(ExprStage::Optimized, |expr, _| {
        apply_if(&GroupByGroup, expr, |call| call.is_distinct)
    }),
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

fn refuse(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some(call) = aggregate_call(&mut expr)
        && call.is_distinct
        && is_stock(call.function, IGNORING_DISTINCT)
    {
        return not_impl_err!(
            "DISTINCT in {}. Select the distinct rows in a subquery",
            call.function.name()
        );
    }
    Ok(Transformed::no(expr))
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
