//! One opened Parquet file: where its row groups and pages are, and which reader decodes them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::parquet::arrow::FieldLevels;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, RowSelection, RowSelector,
};
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use mct_common::error::Result;
use mct_format_core::columnar::{
    Batch, Batches, ColumnTest, Footer, GroupBounds, GroupRead, Matching, PageBounds, Selection,
};
use mct_format_core::{Fetched, ReadPlan};

use super::filtered_reader::FilteredRowGroupReader;
use super::flat_column::FlatColumn;
use super::mapping::{Mapping, MappingCache};
use super::metadata::Metadata;
use super::source::RowGroupSource;
use super::statistics::ColumnStatistics;
use super::times::{Shift, WriterTimes, restore_all};
use super::value_decoder::ValueDecoder;

/// In a smaller group, a dictionary is about as long as its column, so testing it saves nothing.
const MIN_ROWS_TO_FILTER: u64 = 2048;

/// A "leaf" here is one of Parquet's own columns, of which a nested column of Arrow's has several.
pub(super) struct ParquetFile {
    metadata: Arc<Metadata>,
    mapping: Arc<Mapping>,
    group_rows: Vec<u64>,
    times: WriterTimes,
}

impl ParquetFile {
    pub fn new(
        plan: &ReadPlan,
        matching: Matching,
        metadata: Arc<Metadata>,
        mappings: &mut MappingCache,
    ) -> Result<Self> {
        let file = metadata.footer.file_metadata();
        let times = if plan.rules.follows_arrow {
            WriterTimes::UNSHIFTED
        } else {
            WriterTimes::of(file)?
        };
        let mapping = mappings.mapping(plan, matching, file)?;
        let group_rows = metadata
            .footer
            .row_groups()
            .iter()
            .map(|group| group.num_rows() as u64)
            .collect();
        Ok(Self {
            metadata,
            mapping,
            group_rows,
            times,
        })
    }

    /// How to decode each leaf's pages, if [`FilteredRowGroupReader`] is to read the group.
    ///
    /// This is the one place that chooses between our reader and Arrow's.
    fn filtered_reader_levels(&self, group: usize) -> Option<&[Arc<FieldLevels>]> {
        if self.group_rows[group] < MIN_ROWS_TO_FILTER || self.mapping.leaves.is_empty() {
            return None;
        }
        self.mapping.page_levels()
    }

    fn decode_with_arrow(&self, read: GroupRead<'_>) -> Result<Batches> {
        let bytes = Arc::new(read.fetched.clone());
        let pages = |leaf| self.page_reader(read.group, leaf, read.rows.as_ref(), &bytes);
        let source = RowGroupSource {
            metadata: &self.metadata.footer,
            group: read.group,
            pages: &pages,
        };
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            &self.mapping.levels,
            &source,
            read.batch_size,
            read.rows.clone(),
        )?;
        let batches = reader.map(|batch| {
            let (_, columns, rows) = batch?.into_parts();
            Ok(Batch { rows, columns })
        });
        Ok(restore_all(self.shifts(), batches))
    }

    fn decode_filtered(&self, read: GroupRead<'_>, levels: &[Arc<FieldLevels>]) -> Result<Batches> {
        let bytes = Arc::new(read.fetched.clone());
        let group_rows = self.group_rows[read.group] as usize;
        let mut columns = Vec::new();
        for (&leaf, levels) in self.mapping.leaves.iter().zip(levels) {
            let decoder = ValueDecoder {
                metadata: Arc::clone(&self.metadata.footer),
                group: read.group,
                levels: Arc::clone(levels),
                data_type: self.mapping.field_of(leaf).data_type().clone(),
            };
            let pages = self.page_reader(read.group, leaf, read.rows.as_ref(), &bytes)?;
            columns.push(FlatColumn::new(
                pages,
                decoder,
                &self.mapping.schema.column(leaf),
                group_rows,
            ));
        }
        let shifts = self.shifts();
        let on_restored_values = |ColumnTest { column, passes }| {
            let shift = shifts[column];
            ColumnTest {
                column,
                passes: Box::new(move |values| passes(&shift.restore(values).ok()?)),
            }
        };
        let tests = read.tests.into_iter().map(on_restored_values).collect();
        let runs = match read.rows {
            Some(rows) => rows.into(),
            None => vec![RowSelector::select(group_rows)],
        };
        let mut reader = FilteredRowGroupReader::new(columns, tests, runs, read.batch_size);
        Ok(restore_all(
            shifts,
            std::iter::from_fn(move || reader.next_batch().transpose()),
        ))
    }

    fn chunk(&self, group: usize, leaf: usize) -> &ColumnChunkMetaData {
        self.metadata.footer.row_group(group).column(leaf)
    }

    /// Known once the page index has been read, and never empty.
    fn page_locations(&self, group: usize, leaf: usize) -> Option<&Vec<PageLocation>> {
        let offsets = self.metadata.indexed()?.offset_index()?;
        let pages = offsets.get(group)?.get(leaf)?.page_locations();
        (!pages.is_empty()).then_some(pages)
    }

    fn page_reader(
        &self,
        group: usize,
        leaf: usize,
        rows: Option<&RowSelection>,
        bytes: &Arc<Fetched>,
    ) -> ParquetResult<Box<dyn PageReader>> {
        // For some of the rows, only their pages were fetched, so the reader needs to know where
        // those are.
        let locations = rows.and(self.page_locations(group, leaf)).cloned();
        let group_rows = self.group_rows[group] as usize;
        Ok(Box::new(SerializedPageReader::new(
            Arc::clone(bytes),
            self.chunk(group, leaf),
            group_rows,
            locations,
        )?))
    }

    fn shift(&self, leaf: usize) -> Shift {
        self.times.shift(&self.mapping.schema.columns()[leaf])
    }

    /// One for each leaf that is read.
    fn shifts(&self) -> Vec<Shift> {
        self.mapping
            .leaves
            .iter()
            .map(|&leaf| self.shift(leaf))
            .collect()
    }

    fn statistics(&self, column: usize, without_nan: bool) -> Option<ColumnStatistics<'_>> {
        let schema = &self.mapping.schema;
        let leaf =
            (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column)?;
        // The bounds are of the shifted values.
        if self.shift(leaf) != Shift::None {
            return None;
        }
        ColumnStatistics::trusted(
            &self.metadata.footer,
            leaf,
            &self.mapping.fields[column],
            without_nan,
        )
    }
}

impl Footer for ParquetFile {
    fn fields(&self) -> &Fields {
        &self.mapping.fields
    }

    fn group_rows(&self) -> &[u64] {
        &self.group_rows
    }

    fn selection(&self) -> &Selection {
        &self.mapping.selection
    }

    fn ranges(
        &self,
        group: usize,
        rows: Option<&RowSelection>,
        _fetched: &Fetched,
    ) -> Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        for &leaf in &self.mapping.leaves {
            let (start, length) = self.chunk(group, leaf).byte_range();
            if let Some(rows) = rows
                && let Some(pages) = self.page_locations(group, leaf)
            {
                // A dictionary comes before the first data page.
                ranges.push(start..pages[0].offset as u64);
                ranges.extend(rows.scan_ranges(pages));
            } else {
                ranges.push(start..start.saturating_add(length));
            }
        }
        Ok(ranges)
    }

    fn group_bytes(&self, group: usize) -> u64 {
        let chunks = self.metadata.footer.row_group(group).columns();
        let read = self
            .mapping
            .leaves
            .iter()
            .filter_map(|&leaf| chunks.get(leaf));
        read.map(|chunk| chunk.compressed_size() as u64)
            .fold(0, u64::saturating_add)
    }

    fn decode(&self, read: GroupRead<'_>) -> Result<Batches> {
        match self.filtered_reader_levels(read.group) {
            Some(levels) => self.decode_filtered(read, levels),
            None => self.decode_with_arrow(read),
        }
    }

    fn can_filter(&self, group: usize) -> bool {
        self.filtered_reader_levels(group).is_some()
    }

    fn bounds(&self, column: usize, without_nan: bool) -> Option<GroupBounds> {
        self.statistics(column, without_nan)?.of_groups()
    }

    fn page_index(&self) -> Option<Range<u64>> {
        match self.metadata.indexed() {
            // An earlier query has read it, so nothing is left to read.
            Some(_) => Some(0..0),
            None => self.metadata.page_index(),
        }
    }

    fn page_bounds(
        &self,
        group: usize,
        column: usize,
        without_nan: bool,
        tail: &Fetched,
    ) -> Option<PageBounds> {
        self.statistics(column, without_nan)?
            .of_pages(self.metadata.read_index(tail)?, group)
    }
}
