//! Moves the FILTER of an aggregate over a window into its arguments.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::filter;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, Signature, Volatility, when};
use mct_guard_core::accumulators::Adapted;
use mct_guard_core::aggregate_patch::{AggregatePatch, aggregate_call, apply};
use mct_guard_core::hooks::ExprContext;

use crate::aggregates::needless_order::OF_SETS;

/// With those of sets, the aggregates that skip a row whose first argument is NULL.
const ALSO_SKIPPING_NULLS: &[&str] = &[
    "any_value",
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
    "percentile_cont",
    "string_agg",
];

fn skips_nulls(name: &str) -> bool {
    // So do those that other guards put in their place.
    OF_SETS.contains(&name) || ALSO_SKIPPING_NULLS.contains(&name) || name.starts_with("mct_")
}

/// `sum(v) FILTER (WHERE c)` becomes `sum(CASE WHEN c THEN v END)`. It waits for the optimizer,
/// which fails at two windows that differ only in their names.
pub(super) fn make_others_null(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some(call) = aggregate_call(&mut expr)
        && call.is_over_window
        && skips_nulls(call.function.name())
        && let Some(value) = call.args.first_mut()
        && let Some(condition) = call.filter.take()
    {
        *value = when(*condition, std::mem::take(value)).end()?;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// `array_agg` keeps NULLs, so it is given the condition as a second argument.
pub(super) fn pass_as_argument(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some(call) = aggregate_call(&mut expr)
        && call.is_over_window
        && call.filter.is_some()
        && apply(&Filtered, call.function)
    {
        call.args
            .extend(call.filter.take().map(|condition| *condition));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

#[derive(Debug)]
pub(super) struct Filtered;

impl AggregatePatch for Filtered {
    fn label(&self) -> &'static str {
        "filtered"
    }

    fn names(&self) -> &'static [&'static str] {
        &["array_agg"]
    }

    fn signature(&self, _: &AggregateUDF) -> Signature {
        Signature::any(2, Volatility::Immutable)
    }

    fn accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let of_passing_rows = Adapted::new(stock.accumulator(args)?)
            .with_arguments(|args| Ok(vec![filter(&args[0], args[1].as_boolean())?]));
        Ok(Box::new(of_passing_rows))
    }
}
