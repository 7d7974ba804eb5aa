//! Reads a row group of flat columns, and builds only the rows that pass the tests of their
//! dictionary values.
//!
//! Each test is run once on its column's dictionary. After that a row is tested by looking up its
//! key, and no value is built for a row that fails. Rows that can't be tested that way are let
//! through, since the scan tests again.

use std::collections::VecDeque;

use datafusion::arrow::array::{Array, ArrayRef, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::parquet::arrow::arrow_reader::RowSelector;
use itertools::Itertools;
use mct_common::error::Result;
use mct_format_core::columnar::{Batch, ColumnTest};

use super::flat_column::FlatColumn;
use super::page_slice::{DictionaryMatches, PageSlice};

/// If a larger share of rows passes a test, picking them out costs more than it saves.
const MAX_USEFUL_PASS_RATE: f32 = 0.875;
/// Such a test is left out for this many batches, and then tried again.
const PAUSE_BATCHES: usize = 7;
/// A dictionary is tested only if that spares testing this many rows for each of its values.
const MIN_ROWS_PER_VALUE: usize = 2;

/// A test, and how it has fared.
struct Filter {
    test: ColumnTest,
    matches: Option<DictionaryMatches>,
    /// The share of rows that passed last time.
    pass_rate: f32,
    /// For how many more batches it is left out.
    pause: usize,
}

impl Filter {
    /// Tests the dictionary, once that costs less than testing `rows` values would.
    fn matches(&mut self, column: &FlatColumn, rows: usize) -> Option<&DictionaryMatches> {
        if self.matches.is_none() {
            let dictionary = column.dictionary.clone()?;
            if MIN_ROWS_PER_VALUE * dictionary.len() > rows {
                return None;
            }
            self.matches = self.test_dictionary(&column.decoder.to_column_type(dictionary));
            if self.matches.is_none() {
                // The test can't tell, so it is never tried again.
                self.pause = usize::MAX;
            }
        }
        self.matches.as_ref()
    }

    fn test_dictionary(&self, dictionary: &ArrayRef) -> Option<DictionaryMatches> {
        let values = (self.test.passes)(dictionary)?;
        let null = (self.test.passes)(&new_null_array(dictionary.data_type(), 1))?;
        Some(DictionaryMatches {
            values: values.iter().collect(),
            null: null.value(0),
        })
    }
}

/// Reads one row group.
pub(super) struct FilteredRowGroupReader {
    columns: Vec<FlatColumn>,
    filters: Vec<Filter>,
    /// The runs of rows that are yet to be read or skipped.
    runs: VecDeque<RowSelector>,
    /// The rows that those select.
    rows_left: usize,
    batch_size: usize,
}

/// For each column, the slices of the current batch, if they have been read.
type BatchSlices = Vec<Option<Vec<PageSlice>>>;

impl FilteredRowGroupReader {
    pub fn new(
        columns: Vec<FlatColumn>,
        tests: Vec<ColumnTest>,
        runs: Vec<RowSelector>,
        batch_size: usize,
    ) -> Self {
        let filter = |test| Filter {
            test,
            matches: None,
            pass_rate: 0.0,
            pause: 0,
        };
        let rows_left = runs
            .iter()
            .filter(|run| !run.skip)
            .map(|run| run.row_count)
            .sum();
        Self {
            columns,
            filters: tests.into_iter().map(filter).collect(),
            runs: runs.into(),
            rows_left,
            batch_size,
        }
    }

    /// The next batch, which is never empty.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        while let Some(run) = self.runs.pop_front() {
            if run.skip {
                for column in &mut self.columns {
                    column.skip(run.row_count);
                }
                continue;
            }
            let rows = run.row_count.min(self.batch_size);
            if rows < run.row_count {
                self.runs
                    .push_front(RowSelector::select(run.row_count - rows));
            }
            let batch = self.read(rows)?;
            self.rows_left -= rows;
            if batch.is_some() {
                return Ok(batch);
            }
        }
        for mut column in self.columns.drain(..) {
            column.finish()?;
        }
        Ok(None)
    }

    /// Those of the next `rows` that may be wanted, if there are any.
    fn read(&mut self, rows: usize) -> Result<Option<Batch>> {
        let mut slices: BatchSlices = self.columns.iter().map(|_| None).collect();
        let wanted = self.apply_filters(rows, &mut slices)?;
        let count = wanted.as_ref().map_or(rows, Vec::len);
        if count == 0 {
            for (column, slices) in self.columns.iter_mut().zip(slices) {
                if slices.is_none() {
                    column.skip(rows);
                }
            }
            return Ok(None);
        }
        let mut columns = Vec::with_capacity(self.columns.len());
        for (column, slices) in self.columns.iter_mut().zip(slices) {
            let slices = match slices {
                Some(slices) => slices,
                None => column.read(rows)?,
            };
            columns.push(build_column(column, &slices, wanted.as_deref())?);
        }
        Ok(Some(Batch {
            rows: count,
            columns,
        }))
    }

    /// Which of the next `rows` may be wanted, or `None` for all. What it reads for that is left in
    /// `slices`.
    fn apply_filters(&mut self, rows: usize, slices: &mut BatchSlices) -> Result<Option<Vec<u32>>> {
        let mut wanted: Option<Vec<u32>> = None;
        for filter in &mut self.filters {
            let offered = wanted.as_ref().map_or(rows, Vec::len);
            if offered == 0 || filter.pause > 0 {
                filter.pause = filter.pause.saturating_sub(1);
                continue;
            }
            let column = &mut self.columns[filter.test.column];
            let slices = slices[filter.test.column].insert(column.read(rows)?);
            let rows_to_test = self.rows_left / rows * offered;
            let Some(matches) = filter.matches(column, rows_to_test) else {
                continue;
            };
            let mut passing = Vec::new();
            for slice in slices {
                slice.filter(wanted.as_deref(), matches, &mut passing);
            }
            filter.pass_rate = passing.len() as f32 / offered as f32;
            if filter.pass_rate > MAX_USEFUL_PASS_RATE {
                filter.pause = PAUSE_BATCHES;
            } else {
                wanted = Some(passing);
            }
        }
        // The strictest go first, so that the others see few rows.
        self.filters
            .sort_by(|a, b| a.pass_rate.total_cmp(&b.pass_rate));
        Ok(wanted)
    }
}

/// The values of the wanted rows of a batch, or of all.
fn build_column(
    column: &FlatColumn,
    slices: &[PageSlice],
    wanted: Option<&[u32]>,
) -> Result<ArrayRef> {
    let build = |slice: &PageSlice| Ok(column.decoder.to_column_type(slice.build(wanted)?));
    if let [only] = slices {
        return build(only);
    }
    let parts = slices.iter().map(build).collect::<Result<Vec<_>>>()?;
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
}
