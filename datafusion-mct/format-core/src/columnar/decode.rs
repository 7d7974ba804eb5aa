//! Decodes the groups of columnar files into batches of the table's types.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use itertools::Itertools;
use mct_common::error::{Error, ErrorKind, Result, bail, error};
use mct_common::properties::keys;
use mct_common::types::Column;

use super::{Batch, Batches, ColumnTest, ColumnarFile, GroupRead};
use crate::value::arrow_types::contains_type;
use crate::value::conform;
use crate::{Fetched, FileDecoder, Input, ReadPlan, contain};

/// When no column is read, rows are only counted, in batches of this many.
const COUNTED_ROWS: usize = 1 << 16;

/// Tests of single columns, by name. A reader may drop any row that fails one.
pub trait ValueTests: Send + Sync {
    /// Whether there is a test of this column.
    fn covers(&self, column: &str) -> bool;

    /// Which of `values`, of the table's type, may be wanted. `None` if that can't be told.
    fn passes(&self, column: &str, values: ArrayRef) -> Option<BooleanBuffer>;
}

/// The decoder of any columnar format. `parse` opens a file that was fetched whole.
pub struct ColumnarDecoder<P> {
    plan: Arc<ReadPlan>,
    parse: P,
    /// A dictionary's keys may be too few for the values of two files, so batches are not joined.
    has_small_keys: bool,
    /// The rest of the current input.
    batches: Option<Batches>,
    /// The columns of each batch since the last flush.
    decoded: Vec<Vec<ArrayRef>>,
    rows: usize,
}

impl<P: FnMut(&Arc<ReadPlan>, Fetched) -> Result<ColumnarFile>> ColumnarDecoder<P> {
    pub fn new(plan: &Arc<ReadPlan>, parse: P) -> Self {
        let has_byte_keys = |inner: &DataType| match inner {
            DataType::Dictionary(keys, _) => keys.primitive_width() == Some(1),
            _ => false,
        };
        let has_small_keys = plan
            .projected()
            .any(|column| contains_type(&column.kind.arrow(), has_byte_keys));
        Self {
            plan: Arc::clone(plan),
            parse,
            has_small_keys,
            batches: None,
            decoded: Vec::new(),
            rows: 0,
        }
    }
}

impl<P: FnMut(&Arc<ReadPlan>, Fetched) -> Result<ColumnarFile> + Send> FileDecoder
    for ColumnarDecoder<P>
{
    fn open(
        &mut self,
        input: Input,
        _name: &str,
        tests: Option<&Arc<dyn ValueTests>>,
    ) -> Result<()> {
        self.batches = None;
        self.batches = Some(match input {
            Input::File(bytes) => {
                let fetched = Fetched::whole(bytes);
                let file = contain(|| (self.parse)(&self.plan, fetched.clone()))?;
                let groups = 0..file.group_count();
                file.decode(groups, None, fetched, tests.cloned())
            }
            Input::RowGroup(file, group, rows, fetched) => {
                file.decode(group..group + 1, rows, fetched, tests.cloned())
            }
            Input::Block(_) => bail!(Internal, "a columnar file has no blocks"),
        });
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        let Some(batches) = &mut self.batches else {
            return Ok(None);
        };
        let Some(batch) = contain(|| batches.next().transpose())? else {
            return Ok(None);
        };
        self.rows += batch.rows;
        self.decoded.push(batch.columns);
        Ok(Some(batch.rows))
    }

    fn is_full(&self) -> bool {
        // Joining batches copies them, which isn't worth it for one that is half full.
        2 * self.rows >= self.plan.batch_size || (self.has_small_keys && self.rows > 0)
    }

    fn flush(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        let mut decoded = std::mem::take(&mut self.decoded);
        if decoded.len() == 1 {
            return Ok(decoded.remove(0));
        }
        let join = |column: usize| {
            let pieces = decoded.iter().map(|columns| columns[column].as_ref());
            Ok(concat(&pieces.collect_vec())?)
        };
        (0..self.plan.projection.len()).map(join).collect()
    }
}

impl ColumnarFile {
    /// The projected columns of some groups, in the table's types.
    fn decode(
        self,
        groups: Range<usize>,
        rows: Option<RowSelection>,
        fetched: Fetched,
        tests: Option<Arc<dyn ValueTests>>,
    ) -> Batches {
        let file = self.clone();
        let batches = groups.flat_map(move |group| {
            match file.decode_group(group, rows.clone(), &fetched, tests.as_ref()) {
                Ok(batches) => batches,
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        Box::new(batches.map(move |batch| {
            self.conform_batch(&batch.map_err(|error| error.with_kind(ErrorKind::BadData))?)
        }))
    }

    /// The selected columns of one group, in the file's types.
    fn decode_group(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        tests: Option<&Arc<dyn ValueTests>>,
    ) -> Result<Batches> {
        let mut read = GroupRead {
            group,
            rows,
            fetched,
            batch_size: self.plan.batch_size,
            tests: Vec::new(),
        };
        if self.footer.can_filter(group) {
            if let Some(tests) = tests {
                read.tests = self.column_tests(tests);
            }
            return self.footer.decode(read);
        }
        let expected = match &read.rows {
            Some(rows) => rows.row_count(),
            None => self.footer.group_rows()[group] as usize,
        };
        if expected == 0 || self.footer.selection().read.is_empty() {
            // Columns that the file lacks still get arrays of NULLs, so those batches keep the
            // usual size.
            let batch_size = if self.plan.projection.is_empty() {
                COUNTED_ROWS
            } else {
                self.plan.batch_size
            };
            return Ok(batches_without_columns(expected, batch_size));
        }
        read.batch_size = read.batch_size.min(expected);
        Ok(expect_rows(self.footer.decode(read)?, expected))
    }

    /// A test for each decoded column that `tests` covers, which takes values in the file's type.
    fn column_tests(&self, tests: &Arc<dyn ValueTests>) -> Vec<ColumnTest> {
        let mut found = Vec::new();
        for &index in self.plan.projection.iter().unique() {
            let Some(column) = self.footer.selection().position(index) else {
                continue;
            };
            if !tests.covers(&self.plan.columns[index].name) {
                continue;
            }
            let plan = Arc::clone(&self.plan);
            let tests = Arc::clone(tests);
            let passes = Box::new(move |values: &ArrayRef| {
                let Column { name, kind, .. } = &plan.columns[index];
                tests.passes(name, conform(values, kind, &plan.rules).ok()?)
            });
            found.push(ColumnTest { column, passes });
        }
        found
    }

    fn conform_batch(&self, decoded: &Batch) -> Result<Batch> {
        let mut columns = Vec::with_capacity(self.plan.projection.len());
        for &index in &self.plan.projection {
            let column = &self.plan.columns[index];
            columns.push(match self.footer.selection().position(index) {
                Some(position) => {
                    conform(&decoded.columns[position], &column.kind, &self.plan.rules)
                        .map_err(|error| conversion_error(error, column))?
                }
                None => new_null_array(&column.kind.arrow(), decoded.rows),
            });
        }
        Ok(Batch {
            rows: decoded.rows,
            columns,
        })
    }
}

fn batches_without_columns(rows: usize, batch_size: usize) -> Batches {
    let batch = move |start: usize| {
        Ok(Batch {
            rows: batch_size.min(rows - start),
            columns: Vec::new(),
        })
    };
    Box::new((0..rows).step_by(batch_size).map(batch))
}

/// Ends `batches` with an error unless they hold just so many rows.
fn expect_rows(mut batches: Batches, mut rows_left: usize) -> Batches {
    Box::new(std::iter::from_fn(move || match batches.next() {
        None if rows_left == 0 => None,
        Some(Ok(batch)) if batch.rows <= rows_left => {
            rows_left -= batch.rows;
            Some(Ok(batch))
        }
        Some(Err(error)) => Some(Err(error)),
        _ => Some(Err(miscounted())),
    }))
}

fn conversion_error(error: Error, column: &Column) -> Error {
    let advice = format!(
        "Declare another type, or set '{}' = 'null' to read such values as NULL",
        keys::BAD_VALUE
    );
    error
        .about(format!("column {}", column.name))
        .with_kind(ErrorKind::BadData)
        .advise(advice)
}

/// The error for a group with more or fewer rows than the footer says.
pub fn miscounted() -> Error {
    error!(
        BadData,
        "the file is corrupt: its columns don't hold the rows that its footer counts"
    )
}
