//! DataFusion turns a timestamp and what it meets into nanoseconds, which end in the year 2262.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, cast, lit};

use super::casts::cast_like;

pub(super) fn is_coarse_timestamp(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None)
    )
}

/// Where one operand is a date and the other a timestamp, gives the date its unit. Returns whether it did.
pub(super) fn share_unit_with_date(left: &mut Expr, right: &mut Expr, schema: &DFSchema) -> bool {
    let (date, target) = match (left.get_type(schema), right.get_type(schema)) {
        (Ok(DataType::Date32), Ok(target)) if is_coarse_timestamp(&target) => (left, target),
        (Ok(target), Ok(DataType::Date32)) if is_coarse_timestamp(&target) => (right, target),
        _ => return false,
    };
    *date = cast(std::mem::take(date), target);
    true
}

/// Gives a DATETIME that is compared with a finer literal the literal's unit. Returns whether any changed.
///
/// A plain cast won't do, because DataFusion moves it to the literal and drops those digits.
pub(super) fn see_finer_digits(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    const MILLISECOND_DIGITS: usize = 3;
    let is_finer = |operand: &Expr| {
        let literal = if let Expr::Cast(cast) = operand {
            &cast.expr
        } else {
            operand
        };
        let text = literal
            .as_literal()
            .and_then(|value| value.try_as_str().flatten());
        let fraction = text
            .and_then(|text| text.split_once('.'))
            .map_or("", |(_, fraction)| fraction);
        fraction
            .bytes()
            .take_while(u8::is_ascii_digit)
            .skip(MILLISECOND_DIGITS)
            .any(|digit| digit != b'0')
    };
    if !operands.iter().any(|operand| is_finer(operand)) {
        return false;
    }
    let mut changed = false;
    for operand in operands {
        if operand
            .get_type(schema)
            .is_ok_and(|found| found == DataType::Timestamp(TimeUnit::Millisecond, None))
        {
            **operand = cast_like(
                std::mem::take(operand),
                lit(ScalarValue::TimestampMicrosecond(None, None)),
            );
            changed = true;
        }
    }
    changed
}

/// Gives the strings, dates and constants that meet a timestamp its unit. Returns whether any changed.
pub(super) fn share_unit(operands: &mut [&mut Expr], schema: &DFSchema) -> Result<bool> {
    let types: Vec<_> = operands
        .iter()
        .map(|operand| operand.get_type(schema).ok())
        .collect();
    let columns_first = (0..operands.len())
        .filter(|&at| operands[at].any_column_refs())
        .chain(0..operands.len());
    let mut timestamps = columns_first.filter_map(|at| {
        Some((
            at,
            types[at]
                .clone()
                .filter(|found| matches!(found, DataType::Timestamp(..)))?,
        ))
    });
    let target = match timestamps.next() {
        Some((_, coarse)) if is_coarse_timestamp(&coarse) => coarse,
        // A date that meets a constant.
        Some((at, DataType::Timestamp(TimeUnit::Nanosecond, None)))
            if !operands[at].any_column_refs() && types.contains(&Some(DataType::Date32)) =>
        {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        _ => return Ok(false),
    };
    let mut changed = false;
    for (operand, found) in operands.iter_mut().zip(types) {
        let follows = match found {
            Some(DataType::Timestamp(TimeUnit::Nanosecond, None)) => !operand.any_column_refs(),
            Some(found) => {
                found.is_string() || matches!(found, DataType::Date32 | DataType::Date64)
            }
            None => false,
        };
        if follows {
            // Text goes straight to the unit, not by way of nanoseconds.
            let inner = match std::mem::take(&mut **operand) {
                Expr::Cast(cast)
                    if matches!(cast.field.data_type(), DataType::Timestamp(..))
                        && cast.expr.get_type(schema)?.is_string() =>
                {
                    cast.expr
                }
                other => Box::new(other),
            };
            (**operand, changed) = (Expr::Cast(Cast::new(inner, target.clone())), true);
        }
    }
    Ok(changed)
}
