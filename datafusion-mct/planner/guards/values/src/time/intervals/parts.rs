//! `date_part` of an interval or a duration, as in DuckDB. A duration counts as days and the rest.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, lit};
use mct_common::zone::DAY_SECONDS;
use mct_guard_core::kernel::{Kernel, example, like_last};

use super::length::intervals;
use super::{MONTH_DAYS, SECOND_NANOS, is_span};
use crate::time::zones::part_of;

const MINUTE_NANOS: i64 = 60 * SECOND_NANOS;
const HOUR_NANOS: i64 = 60 * MINUTE_NANOS;
const YEAR_MONTHS: i32 = 12;
/// Only `epoch` counts a year so, in DuckDB as in Postgres.
const YEAR_DAYS: f64 = 365.25;

/// `mct_interval_part(span, part, example)`.
pub(super) static PART: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Kernel::new("mct_interval_part", 3, like_last, parts).build());

/// Our function, if this is `date_part` of an interval or a duration.
pub(super) fn rewrite(call: &ScalarFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    if let ("date_part", [_, span]) = (call.name(), &call.args[..])
        && span.get_type(schema).is_ok_and(|found| is_span(&found))
        && let Some(part) = part_of(call)
    {
        let result = Expr::ScalarFunction(call.clone()).get_type(schema)?;
        return Ok(Some(PART.call(vec![
            span.clone(),
            lit(part),
            example(&result)?,
        ])));
    }
    Ok(None)
}

fn parts(args: &[ArrayRef], target: &DataType) -> Result<ArrayRef> {
    let spans = intervals(&args[0])?;
    let names = cast(&args[1].slice(0, spans.len().min(1)), &DataType::Utf8)?;
    let name = names.as_string::<i32>().iter().flatten().next();
    // Only a batch of no rows has no name.
    let part: fn(IntervalMonthDayNano) -> i64 = match name.unwrap_or("epoch") {
        "epoch" => {
            let seconds: Float64Array = spans.unary(epoch);
            return Ok(cast(&seconds, target)?);
        }
        "millennium" | "millennia" => |span| (span.months / YEAR_MONTHS / 1000).into(),
        "century" | "centuries" => |span| (span.months / YEAR_MONTHS / 100).into(),
        "decade" | "decades" => |span| (span.months / YEAR_MONTHS / 10).into(),
        "year" | "years" | "y" | "yr" | "yrs" => |span| (span.months / YEAR_MONTHS).into(),
        "quarter" | "qtr" => |span| (span.months % YEAR_MONTHS / 3 + 1).into(),
        "month" | "months" | "mon" | "mons" => |span| (span.months % YEAR_MONTHS).into(),
        "week" | "weeks" | "w" => |span| (span.days / 7).into(),
        "day" | "days" | "d" => |span| span.days.into(),
        "hour" | "hours" | "h" | "hr" | "hrs" => |span| span.nanoseconds / HOUR_NANOS,
        "minute" | "minutes" | "m" | "min" | "mins" => {
            |span| span.nanoseconds % HOUR_NANOS / MINUTE_NANOS
        }
        "second" | "seconds" | "s" | "sec" | "secs" => {
            |span| span.nanoseconds % MINUTE_NANOS / SECOND_NANOS
        }
        "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => {
            |span| span.nanoseconds % MINUTE_NANOS / 1_000_000
        }
        "microsecond" | "microseconds" | "us" | "usec" | "usecs" => {
            |span| span.nanoseconds % MINUTE_NANOS / 1000
        }
        "nanosecond" | "nanoseconds" => |span| span.nanoseconds % MINUTE_NANOS,
        other => return exec_err!("the part '{other}' of an interval is not supported"),
    };
    let parts: Int64Array = spans.unary(part);
    Ok(cast(&parts, target)?)
}

fn epoch(span: IntervalMonthDayNano) -> f64 {
    let days = i64::from(span.months % YEAR_MONTHS) * MONTH_DAYS + i64::from(span.days);
    let days = f64::from(span.months / YEAR_MONTHS) * YEAR_DAYS + days as f64;
    days * DAY_SECONDS as f64 + span.nanoseconds as f64 / SECOND_NANOS as f64
}
