//! DataFusion turns a timestamp and what it meets into nanoseconds, which end in the year 2262.
//! This is part of the guard in `operands`.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, cast, lit};

use super::far_times::MICROS;
use crate::scalars::casts::cast_like;

/// Whether it is a timestamp whose unit reaches past 2262, as those of our tables do.
pub(crate) fn is_coarse_timestamp(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, _)
    )
}

/// Where one operand is a date and the other a timestamp, gives the date its unit. Returns whether
/// it did.
pub(crate) fn share_unit_with_date(left: &mut Expr, right: &mut Expr, schema: &DFSchema) -> bool {
    let (date, target) = match (left.get_type(schema), right.get_type(schema)) {
        (Ok(DataType::Date32), Ok(target)) if is_coarse_timestamp(&target) => (left, target),
        (Ok(target), Ok(DataType::Date32)) if is_coarse_timestamp(&target) => (right, target),
        _ => return false,
    };
    *date = cast(std::mem::take(date), target);
    true
}

/// Gives a DATETIME that is compared with a finer literal the literal's unit. Returns whether any
/// changed.
///
/// A plain cast won't do, because DataFusion moves it to the literal and drops those digits.
pub(crate) fn see_finer_digits(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    if !operands.iter().any(|operand| is_finer_than_millis(operand)) {
        return false;
    }
    let mut changed = false;
    for operand in operands {
        if let Ok(DataType::Timestamp(TimeUnit::Millisecond, None)) = operand.get_type(schema) {
            let example = lit(ScalarValue::TimestampMicrosecond(None, None));
            **operand = cast_like(std::mem::take(operand), example);
            changed = true;
        }
    }
    changed
}

/// Whether it is the text of a time, cast or not, with digits that milliseconds would lose.
fn is_finer_than_millis(operand: &Expr) -> bool {
    const MILLISECOND_DIGITS: usize = 3;
    let literal = match operand {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    };
    let Some(Some(text)) = literal.as_literal().and_then(ScalarValue::try_as_str) else {
        return false;
    };
    let (_, fraction) = text.split_once('.').unwrap_or_default();
    let digits = fraction.bytes().take_while(u8::is_ascii_digit);
    digits.skip(MILLISECOND_DIGITS).any(|digit| digit != b'0')
}

/// Gives the strings, dates and constants that meet a timestamp its unit. Returns whether any
/// changed.
pub(crate) fn share_unit(operands: &mut [&mut Expr], schema: &DFSchema) -> Result<bool> {
    let types: Vec<_> = operands
        .iter()
        .map(|operand| operand.get_type(schema).ok())
        .collect();
    let Some(target) = common_timestamp(operands, &types) else {
        return Ok(false);
    };
    let mut changed = false;
    for (operand, found) in operands.iter_mut().zip(types) {
        let follows = match found {
            Some(DataType::Timestamp(TimeUnit::Nanosecond, None)) => !operand.any_column_refs(),
            Some(DataType::Date32 | DataType::Date64) => true,
            other => other.is_some_and(|found| found.is_string()),
        };
        if follows {
            let value = without_cast_of_text(std::mem::take(operand), schema)?;
            **operand = cast(value, target.clone());
            changed = true;
        }
    }
    Ok(changed)
}

/// The type that the operands should share. A column's counts before a constant's.
fn common_timestamp(operands: &[&mut Expr], types: &[Option<DataType>]) -> Option<DataType> {
    let is_timestamp = |at: &usize| matches!(types[*at], Some(DataType::Timestamp(..)));
    let mut timestamps = (0..operands.len()).filter(is_timestamp);
    let column = timestamps
        .clone()
        .find(|&at| operands[at].any_column_refs());
    match types[column.or(timestamps.next())?].clone()? {
        coarse if is_coarse_timestamp(&coarse) => Some(coarse),
        // A date that meets a constant.
        DataType::Timestamp(TimeUnit::Nanosecond, None)
            if column.is_none() && types.contains(&Some(DataType::Date32)) =>
        {
            Some(MICROS)
        }
        _ => None,
    }
}

/// Text must go straight to its unit, and not by way of nanoseconds.
fn without_cast_of_text(operand: Expr, schema: &DFSchema) -> Result<Expr> {
    match operand {
        Expr::Cast(Cast { expr, field })
            if matches!(field.data_type(), DataType::Timestamp(..))
                && expr.get_type(schema)?.is_string() =>
        {
            Ok(*expr)
        }
        other => Ok(other),
    }
}
