//! Collects each file's row count and bounds: from its footer where that can be trusted, else from
//! its rows.
//!
//! A file's *ordinal* is its position among all the files that are being analyzed.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{sort_to_indices, take};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream_partitioned;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::buffer::in_parallel;
use mct_common::error::Result;
use mct_common::types::Column;
use mct_formats::ColumnarFile;
use mct_manifest::cache::Entries;
use mct_scan::dataset::Dataset;
use mct_scan::scan::{Failures, Output, Scan};
use mct_storage::FileList;

/// A smaller file costs one request either way, and its rows are always to be trusted.
const MIN_BYTES_FOR_FOOTER: i64 = 256 << 10;
/// How many footers are read at once.
const CONCURRENT_FOOTERS: usize = 64;

/// The bounds of parts of files, such as row groups.
struct Parts {
    /// The ordinal of each part's file.
    files: Vec<u32>,
    bounds: Bounds,
}

/// Fills in the entries' bounds of the data columns at `indices`. Returns the failures by ordinal.
pub(super) async fn collect_bounds(
    dataset: &Arc<Dataset>,
    indices: &[usize],
    entries: &mut [Entries],
    context: &Arc<TaskContext>,
) -> Result<Failures> {
    let columns: Arc<[Column]> = indices
        .iter()
        .map(|&index| dataset.definition.columns[index].clone())
        .collect();
    let total = entries.iter().map(Entries::len).sum();
    let mut parts = from_footers(dataset, &columns, entries).await?;
    let answered: HashSet<u32> = parts
        .iter()
        .filter_map(|parts| parts.files.first().copied())
        .collect();

    let to_scan = files_except(entries, &answered)?;
    let outputs = indices
        .iter()
        .map(|&index| Output::Column(index))
        .chain([Output::Ordinal])
        .collect();
    let options = context.session_config().options();
    let (scan, failures) = Scan::tolerant(dataset, to_scan, outputs, options);
    // The scan numbers only the files that it is given. This turns its numbers into ordinals.
    let ordinals = (0..total as u32)
        .filter(|file| !answered.contains(file))
        .collect_vec();
    for mut scanned in from_rows(scan, &columns, context).await? {
        for file in &mut scanned.files {
            *file = ordinals[*file as usize];
        }
        parts.push(scanned);
    }
    for (file, _) in failures.lock().iter_mut() {
        *file = ordinals[*file] as usize;
    }

    parts.push(empty_parts(&columns, total));
    let of_files = merge_by_file(parts)?;
    let mut first = 0;
    for entries in entries {
        entries.bounds = of_files.map(|array| Ok(array.slice(first, entries.len())))?;
        first += entries.len();
    }
    Ok(failures)
}

/// The entries' files, without those that have these ordinals.
fn files_except(entries: &[Entries], ordinals: &HashSet<u32>) -> Result<Vec<FileList>> {
    let mut lists = Vec::new();
    let mut first = 0;
    for Entries { files, .. } in entries {
        let keep: BooleanArray = (first..first + files.len())
            .map(|file| Some(!ordinals.contains(&(file as u32))))
            .collect();
        lists.push(files.filter(&keep)?);
        first += files.len();
    }
    Ok(lists)
}

/// An empty part for every file, which gives those with no rows their counts.
fn empty_parts(columns: &[Column], files: usize) -> Parts {
    let zeros = Int64Array::from_value(0, files);
    let empty = |column: &Column| {
        let bounds = ColumnBounds {
            nulls: zeros.clone(),
            ..ColumnBounds::unknown(&column.kind.arrow(), files)
        };
        (column.name.clone(), bounds)
    };
    Parts {
        files: (0..files as u32).collect(),
        bounds: Bounds {
            rows: zeros.clone(),
            columns: columns.iter().map(empty).collect(),
        },
    }
}

/// The bounds of each file, in the order of their ordinals.
fn merge_by_file(parts: Vec<Parts>) -> Result<Bounds> {
    let mut files = Vec::new();
    let mut bounds = Vec::new();
    for part in parts {
        files.extend(part.files);
        bounds.push(part.bounds);
    }
    let files = UInt32Array::from(files);
    let order = sort_to_indices(&files, None, None)?;
    let sorted_files = take(&files, &order, None)?;
    let runs = runs_of(sorted_files.as_primitive::<UInt32Type>().values());
    Bounds::concat(&bounds)?
        .map(|array| Ok(take(array, &order, None)?))?
        .merge_runs(&runs)
}

/// The ranges over which the file stays the same.
fn runs_of(files: &[u32]) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = 0;
    for run in files.chunk_by(|a, b| a == b) {
        runs.push(start..start + run.len());
        start += run.len();
    }
    runs
}

/// Runs the scan, and reduces each batch to its bounds as it comes.
async fn from_rows(
    scan: Scan,
    columns: &Arc<[Column]>,
    context: &Arc<TaskContext>,
) -> Result<Vec<Parts>> {
    let reduce = |stream: SendableRecordBatchStream| {
        let columns = Arc::clone(columns);
        stream
            .map(move |batch| of_batch(&batch?, &columns))
            .try_collect::<Vec<_>>()
    };
    let streams = execute_stream_partitioned(scan.into_plan(), Arc::clone(context))?;
    let reduced = in_parallel(streams.into_iter().map(reduce).collect_vec()).await?;
    Ok(reduced.into_iter().flatten().collect())
}

/// The bounds of each file's rows in a batch, whose last column tells the file.
fn of_batch(batch: &RecordBatch, columns: &[Column]) -> Result<Parts> {
    let files = batch
        .column(columns.len())
        .as_primitive::<UInt32Type>()
        .values();
    let runs = runs_of(files);
    Ok(Parts {
        files: runs.iter().map(|run| files[run.start]).collect(),
        bounds: Bounds::of_runs(columns, batch.columns(), &runs)?,
    })
}

/// The row groups of those files whose footers answer for every column.
async fn from_footers(
    dataset: &Dataset,
    columns: &[Column],
    entries: &[Entries],
) -> Result<Vec<Parts>> {
    // A footer's bounds leave out NaN.
    let has_floats = columns
        .iter()
        .any(|column| column.kind.arrow().is_floating());
    if !dataset.format.is_columnar() || has_floats {
        return Ok(Vec::new());
    }
    let plan = &Arc::new(dataset.definition.files().plan_without_columns()?);
    let folder = &dataset.folder()?;

    let mut large = Vec::new();
    let mut first = 0;
    for Entries { files, .. } in entries {
        for (row, &size) in files.sizes().iter().enumerate() {
            if size >= MIN_BYTES_FOR_FOOTER {
                large.push(((first + row) as u32, files.file(row)));
            }
        }
        first += files.len();
    }
    let read = |(ordinal, file)| async move {
        // If the footer can't be read, reading the file's rows will say what is wrong with it.
        let opened = ColumnarFile::open(plan, folder, &file, None).await.ok()?;
        let names = columns.iter().map(|column| column.name.as_str());
        let mut bounds = opened.bounds(names, true, false);
        bounds.columns = bounds
            .columns
            .into_iter()
            .map(|(name, column)| (name, column.shortened()))
            .collect();
        let is_complete = bounds.columns.len() == columns.len() && bounds.is_complete();
        is_complete.then(|| Parts {
            files: vec![ordinal; bounds.len()],
            bounds,
        })
    };
    Ok(stream::iter(large)
        .map(read)
        .buffer_unordered(CONCURRENT_FOOTERS)
        .filter_map(std::future::ready)
        .collect()
        .await)
}
