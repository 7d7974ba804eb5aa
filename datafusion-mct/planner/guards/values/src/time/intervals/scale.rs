//! Multiplies and divides intervals and durations by numbers.
//!
//! As in Postgres, a fraction of a month becomes days and a fraction of a day becomes time, which is
//! rounded to the microsecond.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{cast, nullif, try_binary};
use datafusion::arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNano, TimeUnit};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF};
use mct_guard_core::kernel::{Kernel, strict_cast};

use super::length::intervals;
use super::{DAY_NANOS, INTERVAL, MONTH_DAYS, is_span};
use crate::time::time_units::ticks;

const MICRO_NANOS: i64 = 1000;
const DAY_MICROS: f64 = (DAY_NANOS / MICRO_NANOS) as f64;

pub(super) static MULTIPLY: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_multiply_interval", 2, result_type, |args, target| {
        scale(&args[0], &args[1], target, |value, factor| value * factor)
    })
    .written_as("*")
    .build()
});

/// Division by zero gives NULL, as in DuckDB and Hive.
pub(super) static DIVIDE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_divide_interval", 2, result_type, |args, target| {
        let divisors = cast(&args[1], &DataType::Float64)?;
        let zero = ScalarValue::from(0.0).to_scalar()?;
        let divisors = nullif(&divisors, &eq(&divisors, &zero)?)?;
        scale(&args[0], &divisors, target, |value, divisor| {
            value / divisor
        })
    })
    .written_as("/")
    .making_nulls()
    .build()
});

/// Our function, if these are the product or the quotient of an interval and a number.
pub(crate) fn scaled(
    left: &Expr,
    operator: Operator,
    right: &Expr,
    schema: &DFSchema,
) -> Option<Expr> {
    let function = match operator {
        Operator::Multiply => &MULTIPLY,
        Operator::Divide => &DIVIDE,
        _ => return None,
    };
    // A product that was left alone is a number, and its type is slow to find in a long chain.
    let left_type = match left {
        Expr::BinaryExpr(product)
            if matches!(product.op, Operator::Multiply | Operator::Divide) =>
        {
            DataType::Float64
        }
        _ => left.get_type(schema).ok()?,
    };
    let right_type = right.get_type(schema).ok()?;
    let is_number = |found: &DataType| found.is_numeric() || found.is_null();
    if is_span(&left_type) && is_number(&right_type) {
        Some(function.call(vec![left.clone(), right.clone()]))
    } else if operator == Operator::Multiply && is_number(&left_type) && is_span(&right_type) {
        Some(function.call(vec![right.clone(), left.clone()]))
    } else {
        None
    }
}

/// The interval and the factor, if a call is their product.
pub(crate) fn as_product(call: &ScalarFunction) -> Option<(&Expr, &Expr)> {
    match &call.args[..] {
        [span, factor] if call.func == *MULTIPLY => Some((span, factor)),
        _ => None,
    }
}

fn result_type(types: &[DataType]) -> Result<DataType> {
    Ok(match types[0] {
        DataType::Duration(unit) => DataType::Duration(unit.max(TimeUnit::Microsecond)),
        _ => INTERVAL,
    })
}

fn scale(
    spans: &ArrayRef,
    numbers: &ArrayRef,
    target: &DataType,
    apply: fn(f64, f64) -> f64,
) -> Result<ArrayRef> {
    let numbers = cast(numbers, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    let out_of_range = || ArrowError::ArithmeticOverflow("an interval is out of range".into());
    if *target == INTERVAL {
        let scaled: IntervalMonthDayNanoArray =
            try_binary(&intervals(spans)?, numbers, |span, number| {
                scale_interval(span, |value| apply(value, number)).ok_or_else(out_of_range)
            })?;
        return Ok(Arc::new(scaled));
    }
    let durations = ticks(&strict_cast(spans, target)?)?;
    let scaled: Int64Array = try_binary(&durations, numbers, |duration, number| {
        scale_count(duration, |value| apply(value, number)).ok_or_else(out_of_range)
    })?;
    Ok(cast(&scaled, target)?)
}

/// The nearest integer, if one of 64 bits is near.
fn nearest(value: f64) -> Option<i64> {
    (value.abs() < i64::MAX as f64).then(|| value.round_ties_even() as i64)
}

/// A whole factor gives the exact product, which a float may have too few digits for.
fn scale_count(count: i64, scale: impl Fn(f64) -> f64) -> Option<i64> {
    let factor = scale(1.0);
    if factor.fract() == 0.0 {
        return count.checked_mul(nearest(factor)?);
    }
    nearest(scale(count as f64))
}

fn scale_interval(
    span: IntervalMonthDayNano,
    scale: impl Fn(f64) -> f64,
) -> Option<IntervalMonthDayNano> {
    let months = scale(span.months.into());
    let days = scale(span.days.into()) + months.fract() * MONTH_DAYS as f64;
    // Rounding may complete a day, as when a third of a month comes to 9.999.. days.
    let fraction_micros = nearest(days.fract() * DAY_MICROS)?;
    let fraction_nanos = fraction_micros * MICRO_NANOS;
    let days = nearest(days.trunc())? + fraction_nanos / DAY_NANOS;
    let nanos = if span.nanoseconds % MICRO_NANOS == 0 {
        scale_count(span.nanoseconds / MICRO_NANOS, &scale)?.checked_mul(MICRO_NANOS)?
    } else {
        scale_count(span.nanoseconds, &scale)?
    };
    Some(IntervalMonthDayNano::new(
        nearest(months.trunc())?.try_into().ok()?,
        days.try_into().ok()?,
        nanos.checked_add(fraction_nanos % DAY_NANOS)?,
    ))
}
