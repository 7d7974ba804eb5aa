//! What a scan tells the optimizer about its rows.

use std::iter::Sum;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use mct_common::bounds::{Bounds, is_whole_string};
use mct_common::error::Result;
use mct_common::types::Column;
use serde::{Deserialize, Serialize};

use super::{Output, Scan};

/// The guessed size in memory of a string, and of an array, a map or a struct.
const STRING_BYTES: usize = 24;
const NESTED_BYTES: usize = 64;

/// An amount of stored data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub files: u64,
    pub bytes: u64,
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self {
            files: sum.files + size.files,
            bytes: sum.bytes + size.bytes,
        })
    }
}

fn width_in_memory(column: &Column) -> usize {
    match column.kind.arrow().primitive_width() {
        Some(width) => width,
        None if column.kind.is_nested() => NESTED_BYTES,
        None => STRING_BYTES,
    }
}

/// Guesses how many rows files of this size hold. Each is taken to have at least one.
fn rows_from_size(scan: &Scan, size: Size) -> usize {
    let columns = &scan.dataset.definition.columns;
    let format = &scan.dataset.format;
    let stored = |column: &Column| format.stored_width(column, width_in_memory(column));
    let overhead = format.file_overhead(columns.len());
    let data_bytes = size.bytes.saturating_sub(size.files * overhead);
    let row_bytes = columns.iter().map(stored).sum::<usize>().max(1) as u64;
    (data_bytes / row_bytes).max(size.files) as usize
}

/// The statistics of a scan of files of this size.
///
/// `known` holds one container: all of those files. With `is_exact`, their rows are exactly what
/// the scan returns.
pub fn estimate(scan: &Scan, size: Size, known: &Bounds, is_exact: bool) -> Result<Statistics> {
    let counted = if size.files == 0 {
        Some(0)
    } else {
        known.rows.iter().next().flatten().map(|rows| rows as usize)
    };
    let rows = counted.unwrap_or_else(|| rows_from_size(scan, size));
    let is_exact = is_exact && counted.is_some();

    let mut column_statistics = Vec::new();
    let mut total_bytes = 0;
    for output in &scan.outputs {
        let mut statistics = ColumnStatistics::new_unknown();
        if let Output::Column(index) = output
            && let Some(column) = scan.dataset.definition.all_columns().nth(*index)
        {
            let bytes = rows * width_in_memory(column);
            total_bytes += bytes;
            statistics.byte_size = Precision::Inexact(bytes);
            if column.kind.is_ordered()
                && let Some(bounds) = known.columns.get(&column.name)
            {
                statistics.min_value = bound_statistic(&bounds.comparable_min()?, is_exact)?;
                statistics.max_value = bound_statistic(&bounds.comparable_max()?, is_exact)?;
                if let Some(nulls) = bounds.nulls.iter().next().flatten() {
                    statistics.null_count = count_statistic(nulls as usize, is_exact);
                }
            }
        }
        column_statistics.push(statistics);
    }
    Ok(Statistics {
        num_rows: count_statistic(rows, is_exact),
        total_byte_size: Precision::Inexact(total_bytes),
        column_statistics,
    })
}

fn count_statistic(count: usize, is_exact: bool) -> Precision<usize> {
    if is_exact {
        Precision::Exact(count)
    } else {
        Precision::Inexact(count)
    }
}

/// An array's one bound, as far as DataFusion may rely on it.
fn bound_statistic(bound: &ArrayRef, is_exact: bool) -> Result<Precision<ScalarValue>> {
    let value = ScalarValue::try_from_array(bound, 0)?;
    if bound.is_null(0) {
        return Ok(Precision::Absent);
    }
    // DataFusion's range arithmetic can't take NaN or infinity, and its aggregates may pick either
    // zero.
    if bound.data_type().is_floating()
        && let ScalarValue::Float64(Some(number)) = value.cast_to(&DataType::Float64)?
        && (!number.is_finite() || number == 0.0)
    {
        return Ok(Precision::Absent);
    }
    let is_whole = value.try_as_str().flatten().is_none_or(is_whole_string);
    if is_exact && is_whole {
        Ok(Precision::Exact(value))
    } else {
        Ok(Precision::Inexact(value))
    }
}
