//! The bounds and NULL counts of a column's row groups and pages, where they can be trusted.

use datafusion::arrow::array::{Array, Int64Array, UInt64Array};
use datafusion::arrow::datatypes::Field;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::{ColumnOrder, Type as PhysicalType};
use datafusion::parquet::file::metadata::ParquetMetaData;
use mct_common::bounds::ColumnBounds;

use super::writers::Writer;

pub(super) struct ColumnStatistics<'a> {
    footer: &'a ParquetMetaData,
    converter: StatisticsConverter<'a>,
    leaf: usize,
    /// Whether the row groups' bounds are values of the column.
    pub is_exact: bool,
}

impl<'a> ColumnStatistics<'a> {
    /// Footers leave NaN out, so floats count only in a file known to be `without_nan`.
    pub fn trusted(
        footer: &'a ParquetMetaData,
        leaf: usize,
        field: &'a Field,
        without_nan: bool,
    ) -> Option<Self> {
        let file = footer.file_metadata();
        let physical = file.schema_descr().column(leaf).physical_type();
        // Older writers, and the deprecated fields, compare these as signed.
        let is_unsigned = field.data_type().is_unsigned_integer()
            || matches!(
                physical,
                PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY
            );
        let writer = Writer::parse(file.created_by())?;
        // INT96 has no defined order.
        if physical == PhysicalType::INT96 || !writer.is_trusted(is_unsigned) {
            return None;
        }
        let is_float = field.data_type().is_floating();
        if (is_float && !without_nan) || file.column_order(leaf) == ColumnOrder::UNKNOWN {
            return None;
        }
        let all = footer
            .row_groups()
            .iter()
            .filter_map(|group| group.column(leaf).statistics());
        let mut all =
            all.filter(|found| found.min_bytes_opt().is_some() || found.max_bytes_opt().is_some());
        if is_unsigned && all.clone().any(|found| found.is_min_max_deprecated()) {
            return None;
        }
        let is_whole = !field.data_type().is_string()
            || (writer.marks_exact_strings()
                && all.all(|found| found.min_is_exact() && found.max_is_exact()));
        let converter =
            StatisticsConverter::from_column_index(leaf, field, file.schema_descr()).ok()?;
        let converter = converter.with_missing_null_counts_as_zero(false);
        Some(Self {
            footer,
            converter,
            leaf,
            is_exact: is_whole && !is_float,
        })
    }

    pub fn of_groups(&self) -> Option<ColumnBounds> {
        let groups = self.footer.row_groups();
        Some(ColumnBounds {
            min: self.converter.row_group_mins(groups).ok()?,
            max: self.converter.row_group_maxes(groups).ok()?,
            nulls: signed(&self.converter.row_group_null_counts(groups).ok()?),
        })
    }

    /// The rows and bounds of each page of a group. `indexed` is the footer with its page index.
    pub fn of_pages(
        &self,
        indexed: &ParquetMetaData,
        group: usize,
    ) -> Option<(Int64Array, ColumnBounds)> {
        let bounds = indexed.column_index()?;
        let offsets = indexed.offset_index()?;
        let pages = offsets.get(group)?.get(self.leaf)?.page_locations();
        let starts = pages.iter().map(|page| page.first_row_index);
        let edges: Vec<i64> = starts
            .chain([indexed.row_group(group).num_rows()])
            .collect();
        let min = self
            .converter
            .data_page_mins(bounds, offsets, [&group])
            .ok()?;
        let max = self
            .converter
            .data_page_maxes(bounds, offsets, [&group])
            .ok()?;
        let nulls = signed(
            &self
                .converter
                .data_page_null_counts(bounds, offsets, [&group])
                .ok()?,
        );
        let is_sound = edges[0] == 0
            && edges.is_sorted()
            && [min.len(), max.len(), nulls.len()] == [pages.len(); 3];
        is_sound.then(|| {
            (
                edges.windows(2).map(|pair| pair[1] - pair[0]).collect(),
                ColumnBounds { min, max, nulls },
            )
        })
    }
}

fn signed(counts: &UInt64Array) -> Int64Array {
    counts.unary(|count| count as i64)
}
