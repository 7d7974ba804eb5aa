//! DataFusion compares an interval's months, then its days, then the rest, so 49 hours are less
//! than a day. It also miscounts the parts of a duration, which is a difference of timestamps.
//!
//! Here an interval is compared by its length, with 30 days to a month. It still keeps its months
//! where it is returned, since they mean something else to a date.

mod groups;
mod length;
mod parts;
mod scale;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Cast, Expr, ExprSchemable, LogicalPlan, ScalarUDF, TryCast, WindowFrameBound, WindowFrameUnits,
    cast, lit, when,
};
use length::{BALANCE, FROM_DURATION, LENGTH, PACK, UNPACK, has_intervals};
use mct_common::zone::DAY_SECONDS;
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook, Rewritten};
use mct_guard_core::walk::{input_schema, rewrite_nodes};
pub(crate) use scale::{as_product, scaled};

use super::date_arithmetic::is_count_of_days;
use crate::numbers::floats::{compared, rewrite_keys};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, before_coercion),
    Hook::Expression(ExprStage::Coerced, convert_durations),
    // The optimizer compares constants, and then makes comparisons of its own.
    Hook::Expression(ExprStage::Coerced, compare_by_length),
    Hook::Expression(ExprStage::Optimized, compare_by_length),
    Hook::AfterOptimizer(|plan| rewrite_nodes(plan, rewrite_node)),
    Hook::Functions(functions),
];

pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(crate) const SECOND_NANOS: i64 = 1_000_000_000;
pub(crate) const DAY_NANOS: i64 = DAY_SECONDS * SECOND_NANOS;
const MONTH_DAYS: i64 = 30;

fn functions() -> Vec<Arc<ScalarUDF>> {
    let all = [
        &BALANCE,
        &FROM_DURATION,
        &LENGTH,
        &PACK,
        &UNPACK,
        &parts::PART,
        &scale::MULTIPLY,
        &scale::DIVIDE,
    ];
    all.map(|function| Arc::clone(function)).into()
}

/// Whether it is the type of an interval or a duration.
fn is_span(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

fn is_duration(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(expr.get_type(schema), Ok(DataType::Duration(_)))
}

fn is_interval(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|found| found == INTERVAL)
}

/// Mends what DataFusion's analyzer would refuse, or give too coarse a type.
fn before_coercion(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let schema = context.schema;
    let changed = match &mut expr {
        Expr::AggregateFunction(call) if call.func.name() == "avg" => {
            keep_fractions(&mut call.params.args, schema)
        }
        Expr::WindowFunction(call) => {
            let is_finer =
                call.fun.name() == "avg" && keep_fractions(&mut call.params.args, schema);
            order_by_length(&mut call.params, schema)? || is_finer
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, changed))
}

/// Gives an average of durations at least microseconds. Returns whether it had fewer.
fn keep_fractions(args: &mut [Expr], schema: &DFSchema) -> bool {
    if let [duration] = args
        && let Ok(DataType::Duration(TimeUnit::Second | TimeUnit::Millisecond)) =
            duration.get_type(schema)
    {
        let finer = DataType::Duration(TimeUnit::Microsecond);
        *duration = cast(std::mem::take(duration), finer);
        return true;
    }
    false
}

/// DataFusion has no RANGE frame over intervals, so the order and the frame's bounds become
/// numbers. Returns whether they did.
fn order_by_length(window: &mut WindowFunctionParams, schema: &DFSchema) -> Result<bool> {
    let frame = &mut window.window_frame;
    let Some(key) = window.order_by.first_mut().map(|sort| &mut sort.expr) else {
        return Ok(false);
    };
    if frame.units != WindowFrameUnits::Range
        || !key.get_type(schema).is_ok_and(|found| is_span(&found))
    {
        return Ok(false);
    }
    *key = LENGTH.call(vec![std::mem::take(key)]);
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let WindowFrameBound::Preceding(span) | WindowFrameBound::Following(span) = bound
            && !span.is_null()
        {
            *span = ScalarValue::try_from_array(&length::lengths(&span.to_array()?)?, 0)?;
        }
    }
    Ok(true)
}

/// Arrow's cast of a duration to an interval counts no days, and fails past 292 years.
fn convert_durations(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    match &mut expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if *field.data_type() == INTERVAL
                && is_duration(value, context.schema)
                && !is_count_of_days(value) =>
        {
            let interval = FROM_DURATION.call(vec![std::mem::take(value)]);
            Ok(Transformed::yes(interval))
        }
        Expr::ScalarFunction(call) if let Some(part) = parts::rewrite(call, context.schema)? => {
            Ok(Transformed::yes(part))
        }
        _ => Ok(Transformed::no(expr)),
    }
}

fn compare_by_length(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let schema = context.schema;
    if let Expr::ScalarFunction(call) = &expr
        && let Some(choice) = choose_by_length(call, schema)?
    {
        return Ok(Transformed::yes(choice));
    }
    // The argument of MIN or MAX, which comes first, is left to `groups`.
    let is_extreme = groups::argument_of_extreme(&mut expr, schema).is_some();
    let mut changed = false;
    for operand in compared(&mut expr).into_iter().skip(is_extreme.into()) {
        changed |= balance(operand, schema);
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Compares the keys of sorts, joins and groups by length.
fn rewrite_node(mut node: LogicalPlan) -> Rewritten {
    if matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Join(_)) {
        let schema = input_schema(&node)?;
        rewrite_keys(&mut node, |key| Ok(balance(key, &schema)))?;
    }
    groups::rewrite(node).map(Transformed::yes)
}

/// Rewrites a function that returns one of the intervals that it compares.
fn choose_by_length(call: &ScalarFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    Ok(match (call.name(), &call.args[..]) {
        ("greatest" | "least", [first, ..]) if is_interval(first, schema) => {
            let packed = call.args.iter().map(|arg| PACK.call(vec![arg.clone()]));
            Some(UNPACK.call(vec![call.func.call(packed.collect())]))
        }
        ("nullif", [value, other]) if is_interval(value, schema) => {
            let [left, right] = [value, other].map(|arg| BALANCE.call(vec![arg.clone()]));
            let null = lit(ScalarValue::IntervalMonthDayNano(None));
            Some(when(left.eq(right), null).otherwise(value.clone())?)
        }
        _ => None,
    })
}

/// Makes an operand's intervals compare by length. Returns whether it changed.
fn balance(operand: &mut Expr, schema: &DFSchema) -> bool {
    match operand {
        Expr::Alias(alias) => balance(&mut alias.expr, schema),
        Expr::ScalarFunction(call) if call.func == *BALANCE => false,
        // A list of literals is looked up by hash.
        Expr::Literal(value, _) if length::is_balanced(value) => false,
        _ if operand
            .get_type(schema)
            .is_ok_and(|found| has_intervals(&found)) =>
        {
            *operand = BALANCE.call(vec![std::mem::take(operand)]);
            true
        }
        _ => false,
    }
}
