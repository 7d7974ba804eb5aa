//! DataFusion drops the hours of an interval that is added to a DATE. It also refuses to add a
//! difference of timestamps to one, or to multiply an interval by a number.
//!
//! Its bounds for a difference of dates are a duration's, though the value is a number.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

use super::far_times::MICROS;
use super::intervals::{self, DAY_NANOS, INTERVAL};
use super::time_operands::is_coarse_timestamp;

pub const HOOKS: &[Hook] = &[
    Hook::Arithmetic(rewrite),
    Hook::Expression(ExprStage::Optimized, subtract_days),
];

fn rewrite(mut binary: BinaryExpr, schema: &DFSchema) -> Transformed<Expr> {
    if let Some(scaled) = intervals::scaled(&binary.left, binary.op, &binary.right, schema) {
        return Transformed::yes(scaled);
    }
    let changed = widen_operands(&mut binary.left, binary.op, &mut binary.right, schema);
    Transformed::new_transformed(Expr::BinaryExpr(binary), changed)
}

/// Makes a difference of dates one of their numbers.
fn subtract_days(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let is_date = |operand: &Expr| matches!(operand.get_type(context.schema), Ok(DataType::Date32));
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Minus,
            right,
        }) if is_date(&right) && is_date(&left) => {
            Transformed::yes(cast(*left, DataType::Int64) - cast(*right, DataType::Int64))
        }
        other => Transformed::no(other),
    })
}

/// Gives the time in a sum or a difference a type that holds the result. Returns whether it did.
fn widen_operands(
    left: &mut Expr,
    operator: Operator,
    right: &mut Expr,
    schema: &DFSchema,
) -> bool {
    if !matches!(operator, Operator::Plus | Operator::Minus) {
        return false;
    }
    // A long chain leans left, so the type of that side is asked for only if it matters.
    let Some(right_type) = right.get_type(schema).ok().filter(DataType::is_temporal) else {
        return false;
    };
    let Ok(left_type) = left.get_type(schema) else {
        return false;
    };
    let (time, wider) = if let Some(wider) = wider_type(&left_type, right, &right_type, schema) {
        (left, wider)
    } else if let Some(wider) = wider_type(&right_type, left, &left_type, schema) {
        (right, wider)
    } else {
        return false;
    };
    *time = cast(std::mem::take(time), wider);
    true
}

/// The type that a time needs, if not its own, to meet another operand.
fn wider_type(
    time: &DataType,
    other: &Expr,
    other_type: &DataType,
    schema: &DFSchema,
) -> Option<DataType> {
    use DataType::{Date32, Duration, Interval, Timestamp};
    match (time, other_type) {
        (Date32, Interval(_)) if !is_whole_days(other, schema) => Some(MICROS),
        (Date32, _) if is_coarse_timestamp(other_type) => Some(other_type.clone()),
        (Date32, Duration(unit)) => Some(Timestamp(TimeUnit::Microsecond.max(*unit), None)),
        (Timestamp(unit, zone), Duration(finer)) if finer > unit => {
            Some(Timestamp(*finer, zone.clone()))
        }
        // Arrow would subtract a local time from an instant as if it were in UTC.
        (Timestamp(unit, None), Timestamp(_, Some(zone))) => {
            Some(Timestamp(*unit, Some(Arc::clone(zone))))
        }
        // DataFusion finds no common type for two units and two zones.
        (Timestamp(unit, Some(_)), Timestamp(finer, Some(_))) if finer > unit => {
            Some(other_type.clone())
        }
        _ => None,
    }
}

/// Whether an interval can be seen to have only whole days, months and years.
fn is_whole_days(interval: &Expr, schema: &DFSchema) -> bool {
    let is_whole = |part: &Expr| is_whole_days(part, schema);
    match interval {
        Expr::Literal(value, _) => match value.cast_to(&INTERVAL) {
            Ok(ScalarValue::IntervalMonthDayNano(value)) => {
                value.is_none_or(|value| value.nanoseconds % DAY_NANOS == 0)
            }
            _ => false,
        },
        Expr::Alias(alias) => is_whole(&alias.expr),
        Expr::Negative(inner) => is_whole(inner),
        Expr::Cast(cast) => is_count_of_days(&cast.expr) || is_whole(&cast.expr),
        Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus) => {
            is_whole(&sum.left) && is_whole(&sum.right)
        }
        Expr::Case(case) => {
            let thens = case.when_then_expr.iter().map(|(_, then)| then);
            thens.chain(&case.else_expr).all(|value| is_whole(value))
        }
        Expr::ScalarFunction(call) if let Some((span, factor)) = intervals::as_product(call) => {
            is_whole(span)
                && factor
                    .get_type(schema)
                    .is_ok_and(|found| found.is_integer())
        }
        other => matches!(
            other.get_type(schema),
            Ok(DataType::Interval(IntervalUnit::YearMonth))
        ),
    }
}

/// Whether it is the duration that DataFusion's analyzer makes of the number in `date + 1`.
pub(crate) fn is_count_of_days(duration: &Expr) -> bool {
    matches!(duration, Expr::Cast(cast) if *cast.field.data_type() == DataType::Duration(TimeUnit::Second))
}
