//! The bounds and NULL counts of a column's stripes, where they can be trusted.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use mct_common::bounds::ColumnBounds;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{ColumnStatistics, Footer, PostScript};

use super::{JAVA_WRITER, OUR_WRITER};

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

pub(super) fn are_trusted(postscript: &PostScript, footer: &Footer) -> bool {
    TRUSTED_WRITERS.contains(&footer.writer())
        && postscript.writer_version() >= FIRST_TRUSTED_VERSION
}

/// A column's bounds in each stripe, and whether they are values of the column.
pub(super) fn bounds(
    stripes: &[&ColumnStatistics],
    rows: &[u64],
    kind: Kind,
    data_type: &DataType,
) -> Option<(ColumnBounds, bool)> {
    if stripes.len() != rows.len() {
        return None;
    }
    let filled = || {
        stripes
            .iter()
            .map(|found| (found.number_of_values() > 0).then_some(*found))
    };
    let numbers = |pick: fn(&ColumnStatistics) -> Option<(i64, i64)>, stored: &DataType| {
        let (min, max): (Vec<_>, Vec<_>) =
            filled().map(|found| found.and_then(pick).unzip()).unzip();
        Some((
            cast(&Int64Array::from(min), stored).ok()?,
            cast(&Int64Array::from(max), stored).ok()?,
        ))
    };
    let ((min, max), is_exact): ((ArrayRef, ArrayRef), _) = match kind {
        Kind::Byte | Kind::Short | Kind::Int | Kind::Long => (numbers(integers, data_type)?, true),
        Kind::Date => (numbers(days, data_type)?, true),
        Kind::Timestamp | Kind::TimestampInstant => (
            numbers(
                widened_millis,
                &DataType::Timestamp(TimeUnit::Millisecond, None),
            )?,
            false,
        ),
        // Some writers cut long strings without saying so. A CHAR's bounds are padded, and don't hold for its values.
        Kind::String | Kind::Varchar => {
            let texts = || filled().map(|found| found?.string_statistics.as_ref());
            let min: StringArray = texts().map(|found| found?.minimum.as_deref()).collect();
            let max: StringArray = texts().map(|found| found?.maximum.as_deref()).collect();
            ((Arc::new(min), Arc::new(max)), false)
        }
        _ => return None,
    };
    let nulls = stripes
        .iter()
        .zip(rows)
        .map(|(found, &rows)| null_count(found, rows))
        .collect();
    Some((ColumnBounds { min, max, nulls }, is_exact))
}

fn null_count(found: &ColumnStatistics, rows: u64) -> Option<i64> {
    let nulls = rows.checked_sub(found.number_of_values?)?;
    found
        .has_null
        .is_none_or(|has_null| has_null == (nulls > 0))
        .then_some(nulls as i64)
}

fn integers(found: &ColumnStatistics) -> Option<(i64, i64)> {
    let range = found.int_statistics.as_ref()?;
    range.minimum.zip(range.maximum)
}

fn days(found: &ColumnStatistics) -> Option<(i64, i64)> {
    let range = found.date_statistics.as_ref()?;
    Some((range.minimum?.into(), range.maximum?.into())).filter(|&(min, _)| min > EARLIEST_DAY)
}

/// Writers round these and disagree on their zone, so they are widened by a day.
fn widened_millis(found: &ColumnStatistics) -> Option<(i64, i64)> {
    let range = found.timestamp_statistics.as_ref()?;
    let (min, max) = range.minimum_utc.zip(range.maximum_utc)?;
    (min > EARLIEST_DAY * DAY_MILLIS).then(|| (min - DAY_MILLIS, max.saturating_add(DAY_MILLIS)))
}
