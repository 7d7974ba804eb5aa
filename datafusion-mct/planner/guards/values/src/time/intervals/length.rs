//! The forms of an interval that Arrow compares by length.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, i256,
};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarUDF;
use mct_common::nested::{has_scalar, map_scalars};
use mct_common::zone::DAY_SECONDS;
use mct_guard_core::kernel::{Kernel, like_first, strict_cast};

use super::{DAY_NANOS, INTERVAL, MONTH_DAYS, SECOND_NANOS};
use crate::time::time_units::{rate, ticks};

const NANOS: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);
const PACKED: DataType = DataType::Decimal256(DECIMAL256_MAX_PRECISION, 0);

/// The same value, in which each interval is whole days and less than a day, both of one sign.
pub(super) static BALANCE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_balance_interval", 1, like_first, |args, _| {
        balanced(&args[0])
    })
    .build()
});

/// A duration as such an interval.
pub(super) static FROM_DURATION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new(
        "mct_to_interval",
        1,
        |_| Ok(INTERVAL),
        |args, _| Ok(Arc::new(intervals(&args[0])?)),
    )
    .build()
});

/// The nanoseconds in an interval or a duration.
pub(super) static LENGTH: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new(
        "mct_interval_length",
        1,
        |_| Ok(NANOS),
        |args, _| lengths(&args[0]),
    )
    .build()
});

/// A number with an interval's length in its high half, and its months and days in the low one.
pub(super) static PACK: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new(
        "mct_pack_interval",
        1,
        |_| Ok(PACKED),
        |args, _| {
            let packed = intervals(&args[0])?.unary::<_, Decimal256Type>(pack);
            Ok(Arc::new(packed.with_data_type(PACKED)))
        },
    )
    .build()
});

/// The interval that such a number was made of.
pub(super) static UNPACK: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new(
        "mct_unpack_interval",
        1,
        |_| Ok(INTERVAL),
        |args, _| match args[0].as_primitive_opt::<Decimal256Type>() {
            Some(packed) => Ok(Arc::new(
                packed.unary::<_, IntervalMonthDayNanoType>(unpack),
            )),
            None => exec_err!("{} is no packed interval", args[0].data_type()),
        },
    )
    .build()
});

fn is_interval_type(data_type: &DataType) -> bool {
    *data_type == INTERVAL
}

/// Whether a type holds intervals, at any depth.
pub(super) fn has_intervals(data_type: &DataType) -> bool {
    has_scalar(data_type, is_interval_type)
}

pub(super) fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("an interval is out of range")
}

/// Durations, text or intervals of any unit, as intervals.
pub(super) fn intervals(spans: &ArrayRef) -> Result<IntervalMonthDayNanoArray> {
    if let DataType::Duration(_) = spans.data_type() {
        let rate = rate(spans.data_type())?;
        let day = DAY_SECONDS * rate;
        return ticks(spans)?.try_unary(|tick| {
            let days = i32::try_from(tick / day).map_err(|_| out_of_range())?;
            Ok(IntervalMonthDayNano::new(
                0,
                days,
                tick % day * (SECOND_NANOS / rate),
            ))
        });
    }
    Ok(strict_cast(spans, &INTERVAL)?.as_primitive().clone())
}

fn length(interval: IntervalMonthDayNano) -> i128 {
    let days = i64::from(interval.months) * MONTH_DAYS + i64::from(interval.days);
    i128::from(days) * i128::from(DAY_NANOS) + i128::from(interval.nanoseconds)
}

pub(super) fn lengths(spans: &ArrayRef) -> Result<ArrayRef> {
    let lengths = intervals(spans)?.unary::<_, Decimal128Type>(length);
    Ok(Arc::new(lengths.with_data_type(NANOS)))
}

fn balanced(values: &ArrayRef) -> Result<ArrayRef> {
    map_scalars(values, is_interval_type, |values| {
        let balanced: IntervalMonthDayNanoArray = intervals(values)?.try_unary(|interval| {
            let length = length(interval);
            let days = length / i128::from(DAY_NANOS);
            let rest = (length - days * i128::from(DAY_NANOS)) as i64;
            let days = i32::try_from(days).map_err(|_| out_of_range())?;
            Ok::<_, DataFusionError>(IntervalMonthDayNano::new(0, days, rest))
        })?;
        Ok(Arc::new(balanced))
    })
}

/// Whether it is an interval that balancing would not change.
pub(super) fn is_balanced(value: &ScalarValue) -> bool {
    let is_unchanged = |array: ArrayRef| balanced(&array).is_ok_and(|result| result == array);
    matches!(value, ScalarValue::IntervalMonthDayNano(_))
        && value.to_array().is_ok_and(is_unchanged)
}

fn pack(interval: IntervalMonthDayNano) -> i256 {
    let months = u128::from(interval.months.cast_unsigned());
    let days = u128::from(interval.days.cast_unsigned());
    i256::from_parts((months << u32::BITS) | days, length(interval))
}

fn unpack(packed: i256) -> IntervalMonthDayNano {
    let (low, whole_length) = packed.to_parts();
    let mut interval = IntervalMonthDayNano::new((low >> u32::BITS) as i32, low as i32, 0);
    interval.nanoseconds = whole_length.wrapping_sub(length(interval)) as i64;
    interval
}
