//! Moves the FILTER of an aggregate over a window into its arguments.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::filter;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, Signature, Volatility, when};

use crate::guards::aggregate_patch::{AggregatePatch, apply, over_window};
use crate::guards::hooks::ExprContext;
use crate::guards::needless_order::OF_SETS;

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
    if let Some((function, params)) = over_window(&mut expr)
        && skips_nulls(function.name())
        && let Some(value) = params.args.first_mut()
        && let Some(condition) = params.filter.take()
    {
        *value = when(*condition, std::mem::take(value)).end()?;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// `array_agg` keeps NULLs, so it is given the condition as a second argument.
pub(super) fn pass_as_argument(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some((function, params)) = over_window(&mut expr)
        && params.filter.is_some()
        && apply(&Filtered, function)
    {
        params
            .args
            .extend(params.filter.take().map(|condition| *condition));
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
        Ok(Box::new(OfPassingRows(stock.accumulator(args)?)))
    }
}

#[derive(Debug)]
struct OfPassingRows(Box<dyn Accumulator>);

fn passing(args: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
    Ok([filter(&args[0], args[1].as_boolean())?])
}

impl Accumulator for OfPassingRows {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&passing(args)?)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&passing(args)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
