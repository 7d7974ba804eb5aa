//! Converts an array of scalars to another scalar type, and refuses any value that would change.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use mct_common::error::Result;
use mct_common::types::{ColumnType, ticks_per_second};

use super::arrow_types::is_binary;
use super::conform::Target;
use super::spelling::Spelling;
use super::{BadValue, ColumnBuilder};

pub(super) fn conform_scalar(array: &ArrayRef, target: Target<'_>) -> Result<ArrayRef> {
    if matches!(target.kind, ColumnType::Varchar(_) | ColumnType::Char(_)) {
        return through_text(array, target);
    }
    if let DataType::FixedSizeBinary(_) = array.data_type() {
        return target.conform(&cast(array, &DataType::Binary)?);
    }
    let Some(converted) = cast_or_null(array, target)? else {
        return through_text(array, target);
    };
    if converted.null_count() > array.null_count() && !target.rules.bad_is_null {
        let is_lost = |&row: &usize| converted.is_null(row) && array.is_valid(row);
        let row = (0..array.len()).find(is_lost).unwrap_or(0);
        let mut text = Vec::new();
        Spelling::new(array)?.write(row, &mut text)?;
        return Err(BadValue::new(text, target.kind).into());
    }
    Ok(converted)
}

/// Converts with NULL for each value that doesn't fit. `None` if no cast does so for these types.
fn cast_or_null(array: &ArrayRef, target: Target<'_>) -> Result<Option<ArrayRef>> {
    use DataType as A;
    let from = array.data_type();
    let to = target.data_type;
    let is_bytes = |data_type: &A| data_type.is_string() || is_binary(data_type);
    // Arrow takes an integer for a count of a time's unit, where Hive would read its digits.
    let takes_counts = target.rules.follows_arrow || matches!(target.kind, ColumnType::Arrow(_));
    let by_way_of = |between: &A| cast(&cast(array, between)?, to);
    Ok(Some(match (from, to) {
        (A::Timestamp(..) | A::Date32, A::Timestamp(unit, _)) => to_timestamps(array, *unit, to)?,
        (A::Date32, A::Date64) | (A::Duration(_), A::Duration(_)) => cast(array, to)?,
        (_, A::Date32 | A::Time32(_)) if from.is_integer() && takes_counts => by_way_of(&A::Int32)?,
        (_, A::Date64 | A::Time64(_) | A::Timestamp(..) | A::Duration(_))
            if from.is_integer() && takes_counts =>
        {
            by_way_of(&A::Int64)?
        }
        (_, A::FixedSizeBinary(_)) if is_bytes(from) => by_way_of(&A::Binary)?,
        _ if is_bytes(from) && is_bytes(to) => cast(array, to)?,
        _ if from.is_integer() && to.is_integer() => cast(array, to)?,
        _ if keeps_every_fraction(from, to) => cast(array, to)?,
        (A::Float16 | A::Float32, A::Float32 | A::Float64) => cast(array, to)?,
        _ if target.rules.is_insert && from.is_numeric() && to.is_floating() => cast(array, to)?,
        _ if (from.is_integer() || from.is_floating()) && to.is_floating() => {
            let rounded = cast(array, to)?;
            let is_changed = distinct(&cast(&rounded, from)?, array)?;
            nullif(&rounded, &is_changed)?
        }
        _ => return Ok(None),
    }))
}

/// Whether `to` is a decimal with as many digits after the point as the exact number `from` has.
fn keeps_every_fraction(from: &DataType, to: &DataType) -> bool {
    use DataType as A;
    let scale = |data_type: &A| match *data_type {
        A::Decimal32(_, scale)
        | A::Decimal64(_, scale)
        | A::Decimal128(_, scale)
        | A::Decimal256(_, scale) => Some(scale),
        _ => data_type.is_integer().then_some(0),
    };
    to.is_decimal() && scale(from).is_some_and(|digits| Some(digits) <= scale(to))
}

/// Digits finer than `unit` are dropped toward the past.
///
/// A zoned time keeps its instant, and is in UTC if `to` has no zone. A time with no zone is taken
/// for a local time in the zone of `to`, as in Arrow's cast.
fn to_timestamps(array: &ArrayRef, unit: TimeUnit, to: &DataType) -> Result<ArrayRef> {
    let DataType::Timestamp(from_unit, from_zone) = array.data_type() else {
        let midnights = cast(array, &DataType::Timestamp(TimeUnit::Second, None))?;
        return to_timestamps(&midnights, unit, to);
    };
    let from_rate = ticks_per_second(*from_unit);
    let to_rate = ticks_per_second(unit);
    let ticks = cast(array, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let ticks = match from_rate.cmp(&to_rate) {
        Ordering::Equal => ticks.clone(),
        Ordering::Less => ticks.unary_opt(|tick| tick.checked_mul(to_rate / from_rate)),
        Ordering::Greater => ticks.unary(|tick| tick.div_euclid(from_rate / to_rate)),
    };
    let times = cast(&ticks, &DataType::Timestamp(unit, from_zone.clone()))?;
    Ok(cast(&times, to)?)
}

/// Spells each value and parses it again, so that the rules for text files apply.
fn through_text(array: &ArrayRef, target: Target<'_>) -> Result<ArrayRef> {
    let array = if is_binary(array.data_type()) {
        let text = Target {
            kind: &ColumnType::String,
            data_type: &DataType::Utf8,
            ..target
        };
        conform_scalar(array, text)?
    } else {
        Arc::clone(array)
    };
    let spelling = Spelling::new(&array)?;
    let nulls = array.logical_nulls();
    let mut builder = match target.kind {
        // The declared type may be a dictionary of the one that is wanted here.
        ColumnType::Arrow(_) => {
            ColumnBuilder::new(&ColumnType::Arrow(target.data_type.clone()), target.rules)
        }
        kind => ColumnBuilder::new(kind, target.rules),
    };
    let mut text = Vec::new();
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.push_null();
        } else {
            text.clear();
            spelling.write(row, &mut text)?;
            builder.push_text(&text)?;
        }
    }
    Ok(cast(&builder.finish_nested()?, target.data_type)?)
}
