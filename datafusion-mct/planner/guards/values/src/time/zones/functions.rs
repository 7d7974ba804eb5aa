//! The functions that take a zone as an argument, so that a worker needs no setting.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric::add;
use datafusion::arrow::datatypes::{
    DataType, Date32Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::ScalarUDF;
use mct_common::zone::{DAY_SECONDS, INSTANT_ZONE, Zone};
use mct_guard_core::conversion::CastKind;
use mct_guard_core::kernel::{Kernel, like_first, like_last, strict_cast};

use super::clock::{Repeated, Zones};
use super::output::SHOW;
use crate::time::far_times::MICROS;
use crate::time::intervals::{INTERVAL, SECOND_NANOS};
use crate::time::time_units::{rate, ticks};

/// `mct_at_time_zone(time, zone)` is the local time of an instant, or the instant of a local time.
pub const AT_TIME_ZONE: &str = "mct_at_time_zone";

pub(super) static AT_ZONE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new(AT_TIME_ZONE, 2, type_at_zone, at_zone)
        .written_as("AT TIME ZONE")
        .with_preimage(times_at_zone)
        .build()
});

/// `mct_local_date(instant, zone)`.
pub(super) static LOCAL_DATE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_local_date", 2, |_| Ok(DataType::Date32), local_dates)
        .with_preimage(instants_of_day)
        .build()
});

/// `mct_read_instant(text, zone, example)` reads text that may be a local time.
pub(super) static READ: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_read_instant", 3, like_last, |args, target| {
        read(args, target, CastKind::Strict)
    })
    .build()
});
pub(super) static TRY_READ: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_try_read_instant", 3, like_last, |args, target| {
        read(args, target, CastKind::Lenient)
    })
    .making_nulls()
    .build()
});

/// `mct_add_in_zone(instant, interval, zone)`.
pub(super) static ADD: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Kernel::new("mct_add_in_zone", 3, like_first, add_in_zone).build());

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    let all = [&AT_ZONE, &LOCAL_DATE, &READ, &TRY_READ, &ADD, &SHOW];
    all.map(|function| Arc::clone(function)).into()
}

/// The type that a dictionary's values have.
fn plain(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

fn type_at_zone(types: &[DataType]) -> Result<DataType> {
    use DataType::{Date32, Date64, Null, Timestamp};
    let zone = plain(&types[1]);
    if !zone.is_string() && !zone.is_null() {
        return plan_err!("AT TIME ZONE needs the name of a zone, not {zone}");
    }
    let instant = |unit| Ok(Timestamp(unit, Some(INSTANT_ZONE.into())));
    match plain(&types[0]) {
        Timestamp(unit, Some(_)) => Ok(Timestamp(*unit, None)),
        Timestamp(unit, None) => instant(*unit),
        Date32 | Date64 | Null => instant(TimeUnit::Microsecond),
        text if text.is_string() => instant(TimeUnit::Microsecond),
        other => plan_err!("AT TIME ZONE needs a timestamp, not {other}"),
    }
}

fn at_zone(args: &[ArrayRef], target: &DataType) -> Result<ArrayRef> {
    let times = cast(&args[0], plain(args[0].data_type()))?;
    match times.data_type() {
        DataType::Timestamp(_, Some(_)) => Zones::named(&args[1])?.local_times(&times),
        DataType::Timestamp(_, None) => Zones::named(&args[1])?.instants(&times, target),
        text if text.is_string() => read(args, target, CastKind::Strict),
        _ => {
            let midnights = strict_cast(&times, &MICROS)?;
            Zones::named(&args[1])?.instants(&midnights, target)
        }
    }
}

fn local_dates(args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let instants = cast(&args[0], plain(args[0].data_type()))?;
    let local = Zones::named(&args[1])?.local_times(&instants)?;
    let day = DAY_SECONDS * rate(local.data_type())?;
    let dates = ticks(&local)?.try_unary::<_, Date32Type, _>(|tick| {
        i32::try_from(tick.div_euclid(day))
            .map_err(|_| exec_datafusion_err!("a time is out of the range of DATE"))
    })?;
    Ok(Arc::new(dates))
}

fn read(args: &[ArrayRef], target: &DataType, kind: CastKind) -> Result<ArrayRef> {
    let texts = cast(&args[0], &DataType::Utf8View)?;
    let zones = Zones::named(&args[1])?;
    let rate = rate(target)?;
    let read_one = |text: &str, zone: Zone| -> Result<i64> {
        let time = zone.read_time(text)?;
        let fraction = i64::from(time.timestamp_subsec_nanos()) / (SECOND_NANOS / rate);
        let whole = time.timestamp().checked_mul(rate);
        whole
            .and_then(|whole| whole.checked_add(fraction))
            .ok_or_else(|| exec_datafusion_err!("'{text}' is out of the range of {target}"))
    };
    let mut instants = Int64Array::builder(texts.len());
    for (row, text) in texts.as_string_view().iter().enumerate() {
        let given = text.zip(zones.of_row(row));
        match given.map(|(text, zone)| read_one(text, zone)).transpose() {
            Err(_) if kind == CastKind::Lenient => instants.append_null(),
            instant => instants.append_option(instant?),
        }
    }
    Ok(cast(&instants.finish(), target)?)
}

/// Months and days move the local date, and the rest is time that passes. As in DuckDB, time that is
/// taken away goes first, so that subtracting an interval undoes adding it.
fn add_in_zone(args: &[ArrayRef], target: &DataType) -> Result<ArrayRef> {
    let intervals = cast(&args[1], &INTERVAL)?;
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let days = intervals.unary::<_, IntervalMonthDayNanoType>(|interval| {
        IntervalMonthDayNano::new(interval.months, interval.days, 0)
    });
    let tick_nanos = SECOND_NANOS / rate(target)?;
    let rest: Int64Array = intervals.unary(|interval| interval.nanoseconds.div_euclid(tick_nanos));
    let earlier: Int64Array = rest.unary(|ticks| ticks.min(0));
    let later: Int64Array = rest.unary(|ticks| ticks.max(0));
    let add_ticks = |instants: &ArrayRef, passed: &Int64Array| -> Result<ArrayRef> {
        Ok(cast(&add(&ticks(instants)?, passed)?, target)?)
    };
    let start = add_ticks(&args[0], &earlier)?;
    let moved = Zones::named(&args[2])?
        .change(&start, Repeated::Nearer, |local| Ok(add(&local, &days)?))?;
    add_ticks(&moved, &later)
}

fn zone_of(name: &ScalarValue) -> Option<Zone> {
    Zone::named(name.try_as_str()??).ok()
}

fn time_range(ticks: Range<i64>, data_type: &DataType) -> Option<Range<ScalarValue>> {
    let time = |tick| ScalarValue::Int64(Some(tick)).cast_to(data_type).ok();
    Some(time(ticks.start)?..time(ticks.end)?)
}

/// Near a change of the clocks, local times and instants are not in the same order.
fn times_at_zone(
    source: &DataType,
    zone: &ScalarValue,
    result: &ScalarValue,
) -> Option<Range<ScalarValue>> {
    let rate = rate(source).ok()?;
    let tick = ticks(&result.to_array().ok()?).ok()?.iter().next()??;
    let offset = zone_of(zone)?.steady_offset(tick.div_euclid(rate))? * rate;
    let start = match source {
        DataType::Timestamp(_, Some(_)) => tick.checked_sub(offset)?,
        _ => tick.checked_add(offset)?,
    };
    time_range(start..start.checked_add(1)?, source)
}

fn instants_of_day(
    source: &DataType,
    zone: &ScalarValue,
    date: &ScalarValue,
) -> Option<Range<ScalarValue>> {
    let &ScalarValue::Date32(Some(day)) = date else {
        return None;
    };
    let zone = zone_of(zone)?;
    let rate = rate(source).ok()?;
    let midnight = |day: i64| {
        let local = day * DAY_SECONDS;
        (local - zone.steady_offset(local)?).checked_mul(rate)
    };
    let day = i64::from(day);
    time_range(midnight(day)?..midnight(day + 1)?, source)
}
