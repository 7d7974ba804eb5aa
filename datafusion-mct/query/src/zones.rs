//! `AT TIME ZONE` and `TIMESTAMP WITH TIME ZONE`, as calls of the planner's functions.
//!
//! DataFusion takes the first for a cast, and the second for a plain TIMESTAMP while the session
//! has no zone.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, TimezoneInfo, Value, visit_expressions_mut,
};
use mct_planner::guards::{AT_TIME_ZONE, TO_INSTANT, call};

use super::numbers::cast_of;
use super::parsed::Tree;
use super::timestamps::MICROSECOND_DIGITS;

pub(super) fn rewrite(tree: &mut Tree<'_>) {
    let mut names_zone = false;
    _ = visit_expressions_mut(tree, |expr| {
        names_zone |= matches!(expr, Expr::AtTimeZone { .. });
        if let Some(call) = as_call(expr) {
            *expr = call;
        }
        ControlFlow::<()>::Continue(())
    });
    if !names_zone {
        return;
    }
    // Until a zone is set, `now()` is a plain TIMESTAMP. AT TIME ZONE would move that the wrong way.
    _ = visit_expressions_mut(tree, |expr| {
        if is_now(expr) {
            *expr = to_instant(expr.clone(), false);
        }
        ControlFlow::<()>::Continue(())
    });
}

fn is_now(expr: &Expr) -> bool {
    let Expr::Function(function) = expr else {
        return false;
    };
    let name = function.name.to_string().to_lowercase();
    matches!(name.as_str(), "now" | "current_timestamp")
}

fn as_call(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::AtTimeZone {
            timestamp,
            time_zone,
        } => Some(call(
            AT_TIME_ZONE,
            [Expr::clone(timestamp), Expr::clone(time_zone)],
        )),
        Expr::TypedString(typed) if is_zoned(&typed.data_type) => {
            let cast = cast_of(Expr::Value(typed.value.clone()), typed.data_type.clone());
            as_call(&cast)
        }
        Expr::Cast {
            kind,
            expr: value,
            data_type: data_type @ DataType::Timestamp(precision, _),
            format: None,
            ..
        } if is_zoned(data_type) => {
            let is_parameter = matches!(&**value, Expr::Value(value) if matches!(value.value, Value::Placeholder(_)));
            // DataFusion's own cast gives a parameter its type, and a value its precision.
            let value = match precision {
                Some(_) => expr.clone(),
                None if is_parameter => {
                    let micros = DataType::Timestamp(Some(MICROSECOND_DIGITS), TimezoneInfo::Tz);
                    cast_of(Expr::clone(value), micros)
                }
                None => Expr::clone(value),
            };
            let is_lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
            Some(to_instant(value, is_lenient))
        }
        _ => None,
    }
}

fn is_zoned(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone)
    )
}

fn to_instant(value: Expr, is_lenient: bool) -> Expr {
    call(TO_INSTANT, [value, Expr::value(Value::Boolean(is_lenient))])
}
