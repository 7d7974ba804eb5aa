//! DataFusion has no session time zone to speak of. It reads an instant on the clock of the zone in
//! its type, or of UTC, and fails on a local time that the clocks skipped or repeated.
//!
//! Here each cast, function and sum that needs a clock is given the right one. That is the session's
//! for an instant whose type names no zone of its own, such as a TIMESTAMP WITH TIME ZONE column.

mod clock;
mod functions;
mod output;

use std::sync::Arc;

pub(crate) use clock::{Repeated, on_local_clock};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, cast, lit, try_cast,
};
pub use functions::AT_TIME_ZONE;
use functions::{ADD, AT_ZONE, LOCAL_DATE, READ, TRY_READ};
use mct_common::zone::{INSTANT_ZONE, Zone};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::kernel::example;
pub use output::shown_in_session_zone;

use super::far_times;
use super::intervals::INTERVAL;

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, give_unix_time_a_zone),
    Hook::Expression(ExprStage::Coerced, rewrite),
    Hook::Functions(functions::all),
];

fn is_utc(name: &str) -> bool {
    Zone::named(name).is_ok_and(|zone| zone == Zone::UTC)
}

/// The session's zone, unless that is UTC.
fn session_zone(options: &ConfigOptions) -> Option<&str> {
    let name = options.execution.time_zone.as_deref();
    name.filter(|name| !is_utc(name))
}

/// The zone on whose clock a type's instants are read. `None` for UTC, and for other types.
fn clock_of<'a>(data_type: &'a DataType, options: &'a ConfigOptions) -> Option<&'a str> {
    let DataType::Timestamp(unit, Some(zone)) = data_type else {
        return None;
    };
    // Files mark any instant as UTC. Nanoseconds in UTC are DataFusion's own `AT TIME ZONE 'UTC'`.
    if &**zone == INSTANT_ZONE || (&**zone == "UTC" && *unit != TimeUnit::Nanosecond) {
        return session_zone(options);
    }
    Some(&**zone).filter(|zone| !is_utc(zone))
}

/// An instant, with the zone of its clock in its type. `None` if it needs no change.
fn with_clock_in_type(instant: &Expr, context: &ExprContext<'_>) -> Option<Expr> {
    let data_type = instant.get_type(context.schema).ok()?;
    let shown = output::with_clocks(&data_type, context.options);
    (shown != data_type).then(|| cast(instant.clone(), shown))
}

/// `from_unixtime` ignores the session's zone, unless it is given it.
fn give_unix_time_a_zone(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && call.name() == "from_unixtime"
        && call.args.len() == 1
        && let Some(zone) = session_zone(context.options)
    {
        call.args.push(lit(zone));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

fn rewrite(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    Ok(match on_right_clock(&expr, context)? {
        Some(rewritten) => Transformed::yes(rewritten),
        None => Transformed::no(expr),
    })
}

fn on_right_clock(expr: &Expr, context: &ExprContext<'_>) -> Result<Option<Expr>> {
    match expr {
        Expr::Cast(_) | Expr::TryCast(_) => rewrite_cast(expr, context),
        Expr::BinaryExpr(sum) => Ok(rewrite_sum(sum, context)),
        Expr::ScalarFunction(call) => match far_times::as_cast(call, context.schema) {
            Some(cast) => rewrite_cast(&cast, context),
            None if call.name().starts_with("to_timestamp") => rewrite_to_timestamp(call, context),
            None => Ok(rewrite_call(call, context)),
        },
        _ => Ok(None),
    }
}

fn rewrite_cast(expr: &Expr, context: &ExprContext<'_>) -> Result<Option<Expr>> {
    use DataType::{Date32, Date64, Timestamp};
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) =
        expr
    else {
        return Ok(None);
    };
    let is_lenient = matches!(expr, Expr::TryCast(_));
    let convert = if is_lenient { try_cast } else { cast };
    let target = field.data_type();
    if target.is_string() {
        return Ok(with_clock_in_type(value, context).map(|shown| convert(shown, target.clone())));
    }
    if !target.is_temporal() {
        return Ok(None);
    }
    let Ok(source) = value.get_type(context.schema) else {
        return Ok(None);
    };
    let in_zone = |zone: &str| vec![Expr::clone(value), lit(zone)];
    let source_clock = clock_of(&source, context.options);
    let target_clock = clock_of(target, context.options);
    let converted = match (&source, target, &**value) {
        (Timestamp(_, Some(_)), Timestamp(_, Some(_)), _) => None,
        (Timestamp(_, Some(_)), Date32, _) => {
            source_clock.map(|zone| LOCAL_DATE.call(in_zone(zone)))
        }
        (Timestamp(_, Some(_)), ..) => source_clock.map(|zone| AT_ZONE.call(in_zone(zone))),
        (Timestamp(_, None), Date32, Expr::ScalarFunction(call)) if call.name() == AT_TIME_ZONE => {
            Some(LOCAL_DATE.call(call.args.clone()))
        }
        (Timestamp(_, None) | Date32 | Date64, Timestamp(_, Some(_)), _) => {
            target_clock.map(|zone| AT_ZONE.call(in_zone(zone)))
        }
        (text, Timestamp(_, Some(_)), _) if text.is_string() => {
            let mut args = in_zone(target_clock.unwrap_or(INSTANT_ZONE));
            args.push(example(target)?);
            Some(if is_lenient { &TRY_READ } else { &READ }.call(args))
        }
        _ => None,
    };
    let Some(converted) = converted else {
        return Ok(None);
    };
    if converted.get_type(context.schema)? == *target {
        return Ok(Some(converted));
    }
    Ok(Some(convert(converted, target.clone())))
}

/// An interval's days and months are those of the local calendar.
fn rewrite_sum(sum: &BinaryExpr, context: &ExprContext<'_>) -> Option<Expr> {
    if !matches!(sum.op, Operator::Plus | Operator::Minus) {
        return None;
    }
    let type_of = |operand: &Expr| operand.get_type(context.schema).ok();
    let is_interval = |operand: &Expr| matches!(type_of(operand), Some(DataType::Interval(_)));
    let (instant, interval) = match type_of(&sum.right)? {
        DataType::Interval(_) => (&sum.left, &sum.right),
        DataType::Timestamp(_, Some(_)) if is_interval(&sum.left) => (&sum.right, &sum.left),
        _ => return None,
    };
    let zone = lit(clock_of(&type_of(instant)?, context.options)?);
    let mut interval = cast(Expr::clone(interval), INTERVAL);
    if sum.op == Operator::Minus {
        interval = -interval;
    }
    Some(ADD.call(vec![Expr::clone(instant), interval, zone]))
}

fn rewrite_call(call: &ScalarFunction, context: &ExprContext<'_>) -> Option<Expr> {
    if let ("to_unixtime", [text]) = (call.name(), &call.args[..])
        && text.get_type(context.schema).ok()?.is_string()
    {
        let instant = AT_ZONE.call(vec![text.clone(), lit(session_zone(context.options)?)]);
        return Some(call.func.call(vec![instant]));
    }
    let position = match call.name() {
        "date_part" | "date_trunc" => 1,
        "to_char" | "to_date" | "to_time" | "to_local_time" => 0,
        _ => return None,
    };
    let instant = call.args.get(position)?;
    let data_type = instant.get_type(context.schema).ok()?;
    let zone = clock_of(&data_type, context.options)?;
    let with_argument = |argument: Expr| {
        let mut args = call.args.clone();
        args[position] = argument;
        call.func.call(args)
    };
    match call.name() {
        "date_trunc" => Some(cast(
            with_argument(with_clock_in_type(instant, context)?),
            data_type,
        )),
        "to_char" => Some(with_argument(with_clock_in_type(instant, context)?)),
        "date_part" if part_of(call).is_some_and(|part| part == "epoch") => None,
        _ => Some(with_argument(
            AT_ZONE.call(vec![instant.clone(), lit(zone)]),
        )),
    }
}

/// The part that a call of `date_part` asks for, in lower case.
pub(crate) fn part_of(call: &ScalarFunction) -> Option<String> {
    let part = text_of(call.args.first()?)?;
    Some(part.trim_matches(['\'', '"']).to_lowercase())
}

fn text_of(constant: &Expr) -> Option<&str> {
    match constant {
        Expr::Cast(cast) => text_of(&cast.expr),
        other => other.as_literal().and_then(ScalarValue::try_as_str)?,
    }
}

/// These functions hold the session's zone, which a worker's don't know. So the zone is taken out
/// of them, and applied to their result.
fn rewrite_to_timestamp(call: &ScalarFunction, context: &ExprContext<'_>) -> Result<Option<Expr>> {
    let target = Expr::ScalarFunction(call.clone()).get_type(context.schema)?;
    let (DataType::Timestamp(_, Some(zone)), [value, formats @ ..]) = (&target, &call.args[..])
    else {
        return Ok(None);
    };
    let source = value.get_type(context.schema)?;
    if formats.is_empty() && (source.is_string() || source.is_temporal()) {
        let cast = cast(value.clone(), target);
        return Ok(rewrite_cast(&cast, context)?.or(Some(cast)));
    }
    let Some(in_utc) = call.func.inner().with_updated_config(&ConfigOptions::new()) else {
        return Ok(None);
    };
    let zone = if source.is_string() && read_local_times(formats)? {
        zone
    } else {
        INSTANT_ZONE
    };
    let time = Arc::new(in_utc).call(call.args.clone());
    Ok(Some(cast(
        AT_ZONE.call(vec![time, lit(zone)]),
        target.clone(),
    )))
}

/// Whether these formats of `to_timestamp` read local times, and not instants.
fn read_local_times(formats: &[Expr]) -> Result<bool> {
    const OF_INSTANTS: [&str; 8] = ["%z", "%:z", "%::z", "%:::z", "%#z", "%Z", "%+", "%s"];
    let is_local = |format: &str| !OF_INSTANTS.iter().any(|field| format.contains(field));
    let kinds: Vec<_> = formats
        .iter()
        .map(|format| text_of(format).map(is_local))
        .collect();
    match kinds.first() {
        Some(&Some(is_local)) if kinds.iter().all(|kind| *kind == Some(is_local)) => Ok(is_local),
        _ => not_impl_err!(
            "to_timestamp in a session with a time zone, unless its formats are literals that all have an offset or all lack one"
        ),
    }
}
