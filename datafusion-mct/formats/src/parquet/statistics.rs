//! The bounds and NULL counts of a column's row groups and pages, where they can be trusted.

use datafusion::arrow::array::{Array, Int64Array, UInt64Array};
use datafusion::arrow::datatypes::Field;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::{ColumnOrder, Type as PhysicalType};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::statistics::Statistics;
use mct_common::bounds::ColumnBounds;
use mct_format_core::columnar::{GroupBounds, PageBounds};

use super::trusted_writers::Writer;

/// The statistics of one leaf column.
pub(super) struct ColumnStatistics<'a> {
    footer: &'a ParquetMetaData,
    converter: StatisticsConverter<'a>,
    leaf: usize,
    /// Whether the row groups' bounds are values of the column.
    is_exact: bool,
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
        let data_type = field.data_type();
        let physical = file.schema_descr().column(leaf).physical_type();
        let has_no_order =
            physical == PhysicalType::INT96 || file.column_order(leaf) == ColumnOrder::UNKNOWN;
        if has_no_order || (data_type.is_floating() && !without_nan) {
            return None;
        }

        let of_groups = || {
            let all = footer
                .row_groups()
                .iter()
                .filter_map(|group| group.column(leaf).statistics());
            all.filter(|found| found.min_bytes_opt().is_some() || found.max_bytes_opt().is_some())
        };
        let writer = Writer::parse(file.created_by())?;
        let is_unsigned = data_type.is_unsigned_integer()
            || matches!(
                physical,
                PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY
            );
        let is_trusted = if is_unsigned {
            // The deprecated fields are always in signed order.
            writer.orders_unsigned() && !of_groups().any(Statistics::is_min_max_deprecated)
        } else {
            writer.orders_signed()
        };
        if !is_trusted {
            return None;
        }

        let is_exact = if data_type.is_string() {
            writer.marks_exact_strings()
                && of_groups().all(|found| found.min_is_exact() && found.max_is_exact())
        } else {
            // A float's bound may be either zero.
            !data_type.is_floating()
        };
        let converter = StatisticsConverter::from_column_index(leaf, field, file.schema_descr())
            .ok()?
            .with_missing_null_counts_as_zero(false);
        Some(Self {
            footer,
            converter,
            leaf,
            is_exact,
        })
    }

    pub fn of_groups(&self) -> Option<GroupBounds> {
        let groups = self.footer.row_groups();
        let bounds = ColumnBounds {
            min: self.converter.row_group_mins(groups).ok()?,
            max: self.converter.row_group_maxes(groups).ok()?,
            nulls: signed(&self.converter.row_group_null_counts(groups).ok()?),
        };
        Some(GroupBounds {
            bounds,
            is_exact: self.is_exact,
        })
    }

    /// `indexed` is the footer with its page index. `None` if that contradicts itself.
    pub fn of_pages(&self, indexed: &ParquetMetaData, group: usize) -> Option<PageBounds> {
        let index = indexed.column_index()?;
        let offsets = indexed.offset_index()?;
        let pages = offsets.get(group)?.get(self.leaf)?.page_locations();
        // The first row of each page, and then the end of the last.
        let mut edges: Vec<i64> = pages.iter().map(|page| page.first_row_index).collect();
        edges.push(indexed.row_group(group).num_rows());
        if edges[0] != 0 || !edges.is_sorted() {
            return None;
        }
        let converter = &self.converter;
        let min = converter.data_page_mins(index, offsets, [&group]).ok()?;
        let max = converter.data_page_maxes(index, offsets, [&group]).ok()?;
        let nulls = signed(
            &converter
                .data_page_null_counts(index, offsets, [&group])
                .ok()?,
        );
        if [min.len(), max.len(), nulls.len()]
            .iter()
            .any(|&count| count != pages.len())
        {
            return None;
        }
        Some(PageBounds {
            rows: edges.windows(2).map(|pair| pair[1] - pair[0]).collect(),
            bounds: ColumnBounds { min, max, nulls },
        })
    }
}

fn signed(counts: &UInt64Array) -> Int64Array {
    counts.unary(|count| count as i64)
}
