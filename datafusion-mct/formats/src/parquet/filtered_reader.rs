//! Reads a row group of flat columns, and builds only the rows that pass the tests of their dictionary values.

use std::collections::VecDeque;

use datafusion::arrow::array::{Array, ArrayRef, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::parquet::arrow::arrow_reader::RowSelector;
use itertools::Itertools;
use mct_common::error::Result;

use super::flat_column::FlatColumn;
use super::page_slice::{PageSlice, Verdicts};
use crate::columnar::Test;

/// The batches that go untested after one of which a test dropped hardly anything.
const REST: usize = 7;

struct Check {
    column: usize,
    test: Test,
    verdicts: Option<Verdicts>,
    /// The share of rows that passed last time.
    passed: f32,
    rest: usize,
}

impl Check {
    /// Tests the dictionary, once that costs less than testing `rows` values would.
    fn verdicts(&mut self, column: &FlatColumn, rows: usize) -> Option<&Verdicts> {
        if self.verdicts.is_none() {
            let dictionary = column.typed(
                column
                    .dictionary
                    .clone()
                    .filter(|dictionary| 2 * dictionary.len() <= rows)?,
            );
            let found = (self.test)(&dictionary)
                .zip((self.test)(&new_null_array(dictionary.data_type(), 1)));
            self.verdicts = found.map(|(values, null)| Verdicts {
                of_values: values.iter().collect(),
                of_null: null.value(0),
            });
            if self.verdicts.is_none() {
                self.rest = usize::MAX;
            }
        }
        self.verdicts.as_ref()
    }
}

pub(super) struct FilteredRowGroupReader {
    columns: Vec<FlatColumn>,
    checks: Vec<Check>,
    runs: VecDeque<RowSelector>,
    /// The rows that the runs still select.
    left: usize,
    batch_size: usize,
}

impl FilteredRowGroupReader {
    /// Each test comes with its position in `columns`.
    pub fn new(
        columns: Vec<FlatColumn>,
        tests: Vec<(usize, Test)>,
        runs: Vec<RowSelector>,
        batch_size: usize,
    ) -> Self {
        let check = |(column, test)| Check {
            column,
            test,
            verdicts: None,
            passed: 0.0,
            rest: 0,
        };
        let left = runs
            .iter()
            .filter(|run| !run.skip)
            .map(|run| run.row_count)
            .sum();
        Self {
            columns,
            checks: tests.into_iter().map(check).collect(),
            runs: runs.into(),
            left,
            batch_size,
        }
    }

    /// The row count and columns of the next batch, which is never empty.
    pub fn next(&mut self) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        while let Some(run) = self.runs.pop_front() {
            if run.skip {
                self.columns
                    .iter_mut()
                    .for_each(|column| column.skip(run.row_count));
                continue;
            }
            let rows = run.row_count.min(self.batch_size);
            if rows < run.row_count {
                self.runs
                    .push_front(RowSelector::select(run.row_count - rows));
            }
            let batch = self.batch(rows)?;
            self.left -= rows;
            if batch.is_some() {
                return Ok(batch);
            }
        }
        self.columns
            .drain(..)
            .try_for_each(|mut column| column.finish())
            .map(|()| None)
    }

    fn batch(&mut self, rows: usize) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        let mut read: Vec<Option<Vec<PageSlice>>> = self.columns.iter().map(|_| None).collect();
        let wanted = self.sift(rows, &mut read)?;
        let count = wanted.as_ref().map_or(rows, Vec::len);
        if count == 0 {
            self.columns
                .iter_mut()
                .zip(read)
                .filter(|(_, read)| read.is_none())
                .for_each(|(column, _)| column.skip(rows));
            return Ok(None);
        }
        let build = |(column, read): (&mut FlatColumn, Option<Vec<PageSlice>>)| {
            let stretches = read.map_or_else(|| column.read(rows), Ok)?;
            let parts: Vec<ArrayRef> = stretches
                .iter()
                .map(|stretch| {
                    stretch
                        .build(wanted.as_deref())
                        .map(|values| column.typed(values))
                })
                .try_collect()?;
            match &parts[..] {
                [only] => Ok(only.clone()),
                _ => Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?),
            }
        };
        Ok(Some((
            count,
            self.columns
                .iter_mut()
                .zip(read)
                .map(build)
                .collect::<Result<_>>()?,
        )))
    }

    /// The rows of the next batch that may be wanted, or `None` for all. What it reads for that goes to `read`.
    fn sift(
        &mut self,
        rows: usize,
        read: &mut [Option<Vec<PageSlice>>],
    ) -> Result<Option<Vec<u32>>> {
        let mut wanted: Option<Vec<u32>> = None;
        for check in &mut self.checks {
            let offered = wanted.as_ref().map_or(rows, Vec::len);
            if offered == 0 || check.rest > 0 {
                check.rest = check.rest.saturating_sub(1);
                continue;
            }
            let column = &mut self.columns[check.column];
            let stretches = read[check.column].insert(column.read(rows)?);
            let Some(verdicts) = check.verdicts(column, self.left / rows * offered) else {
                continue;
            };
            let mut passing = Vec::new();
            stretches
                .iter()
                .for_each(|stretch| stretch.sift(wanted.as_deref(), verdicts, &mut passing));
            check.passed = passing.len() as f32 / offered as f32;
            if check.passed > 0.875 {
                check.rest = REST;
            } else {
                wanted = Some(passing);
            }
        }
        // The strictest go first, so that the others see few rows.
        self.checks.sort_by(|a, b| a.passed.total_cmp(&b.passed));
        Ok(wanted)
    }
}
