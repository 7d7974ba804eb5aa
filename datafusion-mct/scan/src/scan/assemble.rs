//! Builds a scan's output from decoded columns, and from what the files' names say.

use std::iter::repeat_n;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::DataType;
use mct_common::error::{Result, error};

use super::slices::Slice;
use super::{Output, Scan};

/// The columns of one batch of output. There may be none, so the number of rows is kept too.
pub(super) struct OutputColumns {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

/// Consecutive rows that come from one file.
#[derive(Clone, Copy)]
pub(super) struct FileRows {
    /// The file's position in its slice.
    pub file: usize,
    pub rows: usize,
}

/// The output for some runs of rows. `decoded` holds their data columns, in the output's order.
pub(super) fn assemble(
    scan: &Scan,
    slice: &Slice,
    decoded: Vec<ArrayRef>,
    runs: &[FileRows],
) -> Result<OutputColumns> {
    let data_columns = scan.dataset.definition.columns.len();
    let rows = runs.iter().map(|run| run.rows).sum();
    // Each row's file as text: its key, after a prefix.
    let file_names = |prefix: &str, data_type: &DataType| -> Result<ArrayRef> {
        let files = &slice.entries.files;
        let names = runs
            .iter()
            .map(|run| [prefix, files.key(run.file)].concat());
        let of_runs = cast(&StringArray::from_iter_values(names), data_type)?;
        Ok(take(&of_runs, &repeat_by_run(runs, rows, 0..), None)?)
    };

    let mut decoded = decoded.into_iter();
    let mut columns = Vec::with_capacity(scan.outputs.len());
    for output in &scan.outputs {
        columns.push(match *output {
            Output::Column(index) if index < data_columns => decoded
                .next()
                .ok_or_else(|| error!(Internal, "a column was not decoded"))?,
            Output::Column(index) => {
                let values = &slice.partitions;
                let partitions = runs.iter().map(|run| values.of_file.value(run.file));
                let key = values.partitions.column(index - data_columns);
                take(key, &repeat_by_run(runs, rows, partitions), None)?
            }
            Output::FileName => file_names(&scan.dataset.location.file(""), &DataType::Utf8)?,
            Output::Key => file_names("", &DataType::Utf8View)?,
            Output::Ordinal => {
                let ordinals = runs
                    .iter()
                    .map(|run| (slice.first_ordinal + run.file) as u32);
                Arc::new(repeat_by_run(runs, rows, ordinals))
            }
        });
    }
    Ok(OutputColumns { columns, rows })
}

/// Repeats one value for each run over that run's rows, of which there are `rows` in all.
fn repeat_by_run(runs: &[FileRows], rows: usize, values: impl Iterator<Item = u32>) -> UInt32Array {
    let mut repeated = Vec::with_capacity(rows);
    for (run, value) in runs.iter().zip(values) {
        repeated.extend(repeat_n(value, run.rows));
    }
    UInt32Array::from(repeated)
}
