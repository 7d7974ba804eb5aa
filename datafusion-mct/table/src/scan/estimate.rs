//! What a scan tells the optimizer about its rows.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use mct_common::bounds::{Bounds, is_whole_string};
use mct_common::error::Result;
use mct_common::types::Column;

use super::{Output, Scan};

#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Size {
    pub files: u64,
    pub bytes: u64,
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self {
            files: sum.files + size.files,
            bytes: sum.bytes + size.bytes,
        })
    }
}

fn width_in_memory(column: &Column) -> usize {
    column
        .kind
        .arrow()
        .primitive_width()
        .unwrap_or(if column.kind.is_nested() { 64 } else { 24 })
}

fn rows_from_size(scan: &Scan, size: Size) -> usize {
    let columns = &scan.dataset.definition.columns;
    let format = &scan.dataset.format;
    let stored = |column: &Column| format.stored_width(column, width_in_memory(column));
    let overhead = format.file_overhead(columns.len());
    (size.bytes.saturating_sub(size.files * overhead)
        / columns.iter().map(stored).sum::<usize>().max(1) as u64)
        .max(size.files) as usize
}

/// `known` holds one container: all of `size`. With `exact`, it is exactly what the scan returns.
pub fn estimate(scan: &Scan, size: Size, known: &Bounds, exact: bool) -> Result<Statistics> {
    let counted = if size.files == 0 {
        Some(0)
    } else {
        known.rows.iter().next().flatten().map(|rows| rows as usize)
    };
    let rows = counted.unwrap_or_else(|| rows_from_size(scan, size));
    let exact = exact && counted.is_some();
    let precise = |count: usize| {
        if exact {
            Precision::Exact(count)
        } else {
            Precision::Inexact(count)
        }
    };
    let bound = |bound: &ArrayRef| -> Result<Precision<ScalarValue>> {
        let value = ScalarValue::try_from_array(bound, 0)?;
        // DataFusion's range arithmetic can't take NaN or infinity, and its aggregates may pick either zero.
        let float = if bound.data_type().is_floating() {
            Some(value.cast_to(&datafusion::arrow::datatypes::DataType::Float64)?)
        } else {
            None
        };
        Ok(match float {
            _ if bound.is_null(0) => Precision::Absent,
            Some(ScalarValue::Float64(Some(number))) if !number.is_finite() || number == 0.0 => {
                Precision::Absent
            }
            _ if exact && value.try_as_str().flatten().is_none_or(is_whole_string) => {
                Precision::Exact(value)
            }
            _ => Precision::Inexact(value),
        })
    };
    let mut statistics = Statistics {
        num_rows: precise(rows),
        total_byte_size: Precision::Absent,
        column_statistics: Vec::new(),
    };
    let mut bytes = 0;
    for output in &scan.outputs {
        let mut found = ColumnStatistics::new_unknown();
        if let Some(column) = if let Output::Column(index) = output {
            scan.dataset.definition.all_columns().nth(*index)
        } else {
            None
        } {
            bytes += rows * width_in_memory(column);
            found.byte_size = Precision::Inexact(rows * width_in_memory(column));
            if let Some(bounds) = known
                .columns
                .get(&column.name)
                .filter(|_| column.kind.is_ordered())
            {
                (found.min_value, found.max_value) = (
                    bound(&bounds.comparable_min()?)?,
                    bound(&bounds.comparable_max()?)?,
                );
                found.null_count = bounds
                    .nulls
                    .iter()
                    .next()
                    .flatten()
                    .map_or(Precision::Absent, |nulls| precise(nulls as usize));
            }
        }
        statistics.column_statistics.push(found);
    }
    statistics.total_byte_size = Precision::Inexact(bytes);
    Ok(statistics)
}
