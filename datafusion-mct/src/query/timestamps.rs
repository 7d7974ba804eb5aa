//! Keeps timestamps out of nanoseconds, which end in the year 2262, unless they were declared so.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast;

/// Makes `TIMESTAMP '..'` and `CAST('..' AS TIMESTAMP)` microseconds, as a TIMESTAMP column is, if that loses no digit.
pub(crate) fn widen_literal(expr: &mut ast::Expr) {
    let (data_type, value) = match expr {
        ast::Expr::TypedString(typed) => (&mut typed.data_type, &typed.value.value),
        ast::Expr::Cast { data_type, expr, .. } => match &**expr {
            ast::Expr::Value(value) => (data_type, &value.value),
            _ => return,
        },
        _ => return,
    };
    if let (ast::DataType::Timestamp(precision @ None, _), ast::Value::SingleQuotedString(text)) = (data_type, value)
        && text.split_once('.').is_none_or(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6)
    {
        *precision = Some(6);
    }
}

/// Gives the strings, dates and constants that meet a timestamp its unit. Returns whether any changed.
pub(super) fn share_unit(operands: &mut [&mut Expr], schema: &DFSchema) -> Result<bool> {
    let types: Vec<_> = operands.iter().map(|operand| operand.get_type(schema).ok()).collect();
    let columns_first = (0..operands.len()).filter(|&at| operands[at].any_column_refs()).chain(0..operands.len());
    let mut timestamps = columns_first
        .filter_map(|at| Some((at, types[at].clone().filter(|found| matches!(found, DataType::Timestamp(..)))?)));
    let target = match timestamps.next() {
        Some((_, coarse @ DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None))) => coarse,
        // A date that meets now().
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
            Some(found) => found.is_string() || matches!(found, DataType::Date32 | DataType::Date64),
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
