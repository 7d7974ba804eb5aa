//! The bounds and NULL counts of a column's stripes, where they can be trusted.

use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use mct_common::bounds::ColumnBounds;
use mct_format_core::columnar::GroupBounds;
use orc_rust::proto::ColumnStatistics;
use orc_rust::proto::r#type::Kind;

use crate::tail::Tail;
use crate::{JAVA_WRITER, OUR_WRITER};

const CPP_WRITER: u32 = 1;
const PRESTO_WRITER: u32 = 2;
const TRINO_WRITER: u32 = 4;
const TRUSTED_WRITERS: [u32; 5] = [
    JAVA_WRITER,
    CPP_WRITER,
    PRESTO_WRITER,
    TRINO_WRITER,
    OUR_WRITER,
];
/// Before this version of the writer, stripes' statistics could be merged wrongly.
const FIRST_TRUSTED_VERSION: u32 = 1;

const DAY_MILLIS: i64 = 86_400_000;
/// A day in 1586. Earlier ones may be counted in the other calendar.
const EARLIEST_DAY: i64 = -140_000;

/// The bounds in each stripe of the column with this id, which is decoded to `data_type`.
pub(crate) fn bounds(tail: &Tail, id: usize, data_type: &DataType) -> Option<GroupBounds> {
    let is_trusted = TRUSTED_WRITERS.contains(&tail.footer.writer())
        && tail.postscript.writer_version() >= FIRST_TRUSTED_VERSION;
    if !is_trusted {
        return None;
    }
    let stripes = tail.stripe_statistics()?;
    if stripes.len() != tail.footer.stripes.len() {
        return None;
    }
    // `None` for a stripe with no values, whose bounds mean nothing.
    let mut filled = Vec::new();
    let mut nulls = Vec::new();
    for (stripe, information) in stripes.iter().zip(&tail.footer.stripes) {
        let found = stripe.col_stats.get(id)?;
        filled.push((found.number_of_values() > 0).then_some(found));
        nulls.push(null_count(found, information.number_of_rows()));
    }
    let nulls = Int64Array::from(nulls);
    let kind = tail.footer.types[id].kind();
    let millis = DataType::Timestamp(TimeUnit::Millisecond, None);
    let bounds = match kind {
        Kind::Byte | Kind::Short | Kind::Int | Kind::Long => {
            number_bounds(&filled, integer_range, data_type, nulls)?
        }
        Kind::Date => number_bounds(&filled, day_range, data_type, nulls)?,
        Kind::Timestamp | Kind::TimestampInstant => {
            number_bounds(&filled, widened_millis, &millis, nulls)?
        }
        // A CHAR's bounds are padded, and don't hold for its values.
        Kind::String | Kind::Varchar => string_bounds(&filled, nulls),
        _ => return None,
    };
    // Times are widened, and some writers cut long strings without saying so.
    let is_exact = matches!(
        kind,
        Kind::Byte | Kind::Short | Kind::Int | Kind::Long | Kind::Date
    );
    Some(GroupBounds { bounds, is_exact })
}

/// `range` gives a stripe's minimum and maximum, as numbers that stand for values of `data_type`.
fn number_bounds(
    stripes: &[Option<&ColumnStatistics>],
    range: fn(&ColumnStatistics) -> Option<(i64, i64)>,
    data_type: &DataType,
    nulls: Int64Array,
) -> Option<ColumnBounds> {
    let ranges = || stripes.iter().map(|found| found.and_then(range));
    let min: Int64Array = ranges().map(|range| range.map(|(min, _)| min)).collect();
    let max: Int64Array = ranges().map(|range| range.map(|(_, max)| max)).collect();
    Some(ColumnBounds {
        min: cast(&min, data_type).ok()?,
        max: cast(&max, data_type).ok()?,
        nulls,
    })
}

fn string_bounds(stripes: &[Option<&ColumnStatistics>], nulls: Int64Array) -> ColumnBounds {
    let ranges = || {
        stripes
            .iter()
            .map(|&found| found?.string_statistics.as_ref())
    };
    let min: StringArray = ranges().map(|range| range?.minimum.as_deref()).collect();
    let max: StringArray = ranges().map(|range| range?.maximum.as_deref()).collect();
    ColumnBounds {
        min: Arc::new(min),
        max: Arc::new(max),
        nulls,
    }
}

/// `None` if the statistics contradict themselves.
fn null_count(found: &ColumnStatistics, rows: u64) -> Option<i64> {
    let nulls = rows.checked_sub(found.number_of_values?)?;
    let is_consistent = found
        .has_null
        .is_none_or(|has_null| has_null == (nulls > 0));
    is_consistent.then_some(nulls as i64)
}

fn integer_range(found: &ColumnStatistics) -> Option<(i64, i64)> {
    let range = found.int_statistics.as_ref()?;
    range.minimum.zip(range.maximum)
}

fn day_range(found: &ColumnStatistics) -> Option<(i64, i64)> {
    let range = found.date_statistics.as_ref()?;
    let min = i64::from(range.minimum?);
    let max = i64::from(range.maximum?);
    (min > EARLIEST_DAY).then_some((min, max))
}

/// Writers round these and disagree on their zone, so they are widened by a day.
fn widened_millis(found: &ColumnStatistics) -> Option<(i64, i64)> {
    let range = found.timestamp_statistics.as_ref()?;
    let min = range.minimum_utc?;
    let max = range.maximum_utc?;
    (min > EARLIEST_DAY * DAY_MILLIS).then(|| (min - DAY_MILLIS, max.saturating_add(DAY_MILLIS)))
}
