//! A Parquet file's footer and row groups.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::Fields;
use datafusion::parquet::arrow::FieldLevels;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, RowSelection, RowSelector,
};
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use mct_common::bounds::ColumnBounds;
use mct_common::error::Result;

use super::filtered_reader::FilteredRowGroupReader;
use super::flat_column::{FlatColumn, ValueDecoder};
use super::mapping::{Mapping, SchemaCache};
use super::metadata::Metadata;
use super::source::Group;
use super::statistics::ColumnStatistics;
use super::times::{Shift, WriterTimes, restore_all};
use crate::columnar::{Batches, Footer, Selection, Test};
use crate::decoder::ReadPlan;
use crate::fetched::Fetched;

/// In a smaller group, a dictionary is about as long as its column.
const MIN_ROWS_TO_SIFT: u64 = 2048;

pub(crate) struct ParquetFile {
    metadata: Arc<ParquetMetaData>,
    mapping: Arc<Mapping>,
    group_rows: Vec<u64>,
    times: WriterTimes,
    shared: Arc<Metadata>,
}

impl ParquetFile {
    pub fn new(plan: &ReadPlan, shared: Arc<Metadata>, cache: &mut SchemaCache) -> Result<Self> {
        let metadata = Arc::clone(&shared.footer);
        Ok(Self {
            times: if plan.rules.follows_arrow {
                WriterTimes::UNSHIFTED
            } else {
                WriterTimes::of(metadata.file_metadata())?
            },
            mapping: cache.mapping(plan, metadata.file_metadata())?,
            group_rows: metadata
                .row_groups()
                .iter()
                .map(|group| group.num_rows() as u64)
                .collect(),
            metadata,
            shared,
        })
    }

    /// Known once the page index has been read, and never empty.
    fn page_locations(&self, group: usize, leaf: usize) -> Option<&Vec<PageLocation>> {
        let offsets = self.shared.indexed()?.offset_index()?;
        Some(offsets.get(group)?.get(leaf)?.page_locations()).filter(|pages| !pages.is_empty())
    }

    /// With `is_sparse`, only some of the pages were fetched.
    fn page_reader(
        &self,
        group: usize,
        leaf: usize,
        bytes: &Arc<Fetched>,
        is_sparse: bool,
    ) -> ParquetResult<Box<dyn PageReader>> {
        let (column, rows) = (
            self.metadata.row_group(group).column(leaf),
            self.group_rows[group] as usize,
        );
        let locations = self
            .page_locations(group, leaf)
            .filter(|_| is_sparse)
            .cloned();
        Ok(Box::new(SerializedPageReader::new(
            Arc::clone(bytes),
            column,
            rows,
            locations,
        )?))
    }

    fn levels_to_sift(&self, group: usize) -> Option<&[Arc<FieldLevels>]> {
        (self.group_rows[group] >= MIN_ROWS_TO_SIFT)
            .then(|| self.mapping.dense_levels())?
            .filter(|levels| !levels.is_empty())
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
        if self.shift(leaf) != Shift::None {
            return None;
        }
        ColumnStatistics::trusted(
            &self.metadata,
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
        _: &Fetched,
    ) -> Result<Vec<Range<u64>>> {
        let of_leaf = |&leaf: &usize| {
            let (start, length) = self.metadata.row_group(group).column(leaf).byte_range();
            let (dictionary_end, pages) = match rows.zip(self.page_locations(group, leaf)) {
                Some((rows, pages)) => (pages[0].offset as u64, rows.scan_ranges(pages)),
                None => (start.saturating_add(length), Vec::new()),
            };
            std::iter::once(start..dictionary_end).chain(pages)
        };
        Ok(self.mapping.leaves.iter().flat_map(of_leaf).collect())
    }

    fn group_bytes(&self, group: usize) -> u64 {
        let columns = self.metadata.row_group(group).columns();
        self.mapping
            .leaves
            .iter()
            .filter_map(|&leaf| columns.get(leaf))
            .fold(0, |sum, column| {
                sum.saturating_add(column.compressed_size() as u64)
            })
    }

    fn decode(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        batch_size: usize,
    ) -> Result<Batches> {
        let (bytes, is_sparse) = (Arc::new(fetched.clone()), rows.is_some());
        let source = Group {
            metadata: &self.metadata,
            index: group,
            pages: &|leaf| self.page_reader(group, leaf, &bytes, is_sparse),
        };
        let reader = ParquetRecordBatchReader::try_new_with_row_groups(
            &self.mapping.levels,
            &source,
            batch_size,
            rows,
        )?;
        Ok(restore_all(
            self.shifts(),
            reader.map(|batch| Ok(batch.map(|batch| (batch.num_rows(), batch.into_parts().1))?)),
        ))
    }

    fn can_sift(&self, group: usize) -> bool {
        self.levels_to_sift(group).is_some()
    }

    fn sift(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        batch_size: usize,
        tests: Vec<(usize, Test)>,
    ) -> Result<Batches> {
        let bytes = Arc::new(fetched.clone());
        let total = self.group_rows[group] as usize;
        let shifts = self.shifts();
        let Mapping {
            schema,
            fields,
            leaves,
            ..
        } = &*self.mapping;
        let open = |(&leaf, levels): (&usize, &Arc<FieldLevels>)| {
            let data_type = fields[schema.get_column_root_idx(leaf)].data_type().clone();
            let decoder = ValueDecoder {
                metadata: Arc::clone(&self.metadata),
                group,
                levels: Arc::clone(levels),
                data_type,
            };
            let pages = self.page_reader(group, leaf, &bytes, rows.is_some())?;
            Ok(FlatColumn::new(
                pages,
                decoder,
                schema.column(leaf).max_def_level() > 0,
                total,
            ))
        };
        let columns = leaves
            .iter()
            .zip(self.levels_to_sift(group).unwrap_or_default())
            .map(open)
            .collect::<Result<_>>()?;
        let restoring = |(column, test): (usize, Test)| {
            let shift = shifts[column];
            (
                column,
                Box::new(move |values: &_| test(&shift.restore(values).ok()?)) as Test,
            )
        };
        let runs = rows.map_or_else(|| vec![RowSelector::select(total)], Vec::from);
        let mut sifter = FilteredRowGroupReader::new(
            columns,
            tests.into_iter().map(restoring).collect(),
            runs,
            batch_size,
        );
        Ok(restore_all(
            shifts,
            std::iter::from_fn(move || sifter.next().transpose()),
        ))
    }

    fn bounds(&self, column: usize, without_nan: bool) -> Option<(ColumnBounds, bool)> {
        let statistics = self.statistics(column, without_nan)?;
        Some((statistics.of_groups()?, statistics.is_exact))
    }

    fn page_index(&self) -> Option<Range<u64>> {
        if self.shared.indexed().is_some() {
            Some(0..0)
        } else {
            self.shared.page_index()
        }
    }

    fn pages(
        &self,
        group: usize,
        column: usize,
        without_nan: bool,
        tail: &Fetched,
    ) -> Option<(Int64Array, ColumnBounds)> {
        self.statistics(column, without_nan)?
            .of_pages(self.shared.read_index(tail)?, group)
    }
}
