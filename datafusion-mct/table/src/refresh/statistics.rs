//! Collects each file's row count and bounds: from its footer where that can be trusted, else from its rows.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{sort_to_indices, take};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::buffer::in_parallel;
use mct_common::error::{Error, Result};
use mct_common::types::Column;
use mct_formats::ColumnarFile;
use mct_manifest::cache::{Candidates, Chunk, Entries, Notes, Wanted};
use mct_storage::FileList;

use crate::dataset::Dataset;
use crate::scan::{Failures, Output, Scan};

/// Finished work is committed this often, unless committing itself is slow.
const COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// The most values of bounds that wait for a commit.
const MAX_PENDING_CELLS: usize = 2 << 20;
/// A smaller file costs one request either way, and its rows are always to be trusted.
const SMALLEST_FOR_FOOTER: i64 = 256 << 10;

/// Files that could not be read, and why the first could not.
#[derive(Debug, Default)]
pub struct Unreadable {
    pub count: u64,
    first: Option<Error>,
}

impl Unreadable {
    /// Counts a scan's failures, and drops their files from the notes.
    pub fn take_from(&mut self, failures: &Failures, notes: &mut Notes) -> Result<()> {
        let failures = std::mem::take(&mut *failures.lock());
        let ordinals: HashSet<usize> = failures.iter().map(|(ordinal, _)| *ordinal).collect();
        self.count += ordinals.len() as u64;
        self.first = self.first.take().or(failures
            .into_iter()
            .min_by_key(|(ordinal, _)| *ordinal)
            .map(|(_, error)| error));
        notes.drop_files(&ordinals)
    }

    pub fn report(&self, dataset: &Dataset, lacking: &str) {
        if let Some(first) = &self.first {
            dataset.host().notice(format!(
                "{} of the files of {} can't be read and got no {lacking}. The first is {first}",
                self.count, dataset.name
            ));
        }
    }
}

#[derive(Debug, Default)]
pub struct Analyzed {
    pub files: u64,
    pub unreadable: Unreadable,
}

/// Collects the statistics that files lack, of the data columns at these positions.
pub async fn analyze(
    dataset: &Arc<Dataset>,
    indices: &[usize],
    context: &Arc<TaskContext>,
) -> Result<Analyzed> {
    let manifest = &dataset.cached()?.manifest;
    let mut analyzed = Analyzed::default();
    let names = indices
        .iter()
        .map(|&index| dataset.definition.columns[index].name.clone())
        .collect_vec();
    let base = dataset.latest_or_create().await?;
    let is_done = |chunk: &&Arc<Chunk>| {
        let has = |name| {
            chunk
                .summary
                .columns
                .get(name)
                .is_some_and(|(_, _, nulls)| nulls.is_some())
        };
        manifest.is_current(chunk) && chunk.summary.rows.is_some() && names.iter().all(has)
    };
    let chunks = base
        .chunks
        .iter()
        .filter(|chunk| !is_done(chunk))
        .cloned()
        .collect_vec();
    let progress = dataset.host().progress(
        format!("Analyzing {}", dataset.name.short),
        Some(chunks.iter().map(|chunk| chunk.files).sum()),
    );
    let wanted =
        Wanted::listed(["etag", "last_modified"]).with_statistics(names.iter().map(String::as_str));
    let lacking = move |entries: Entries| {
        let counts = names
            .iter()
            .map(|name| entries.bounds.columns.get(name).map(|column| &column.nulls))
            .chain([Some(&entries.bounds.rows)])
            .collect_vec();
        let lacks = (0..entries.len())
            .map(|row| {
                Some(
                    counts
                        .iter()
                        .any(|counts| counts.is_none_or(|counts| counts.is_null(row))),
                )
            })
            .collect();
        Ok(Entries::from(entries.files.filter(&lacks)?))
    };
    let mut candidates = Candidates::new(manifest, &base, chunks, wanted, lacking);

    let (mut pending, mut began, mut interval): (Option<Notes>, _, _) =
        (None, Instant::now(), COMMIT_INTERVAL);
    loop {
        let step = async {
            let Some(mut notes) = candidates.next(8192, 1 << 30).await? else {
                return Ok(None);
            };
            progress.advance(notes.files());
            let failures = collect(dataset, indices, &mut notes.entries, context).await?;
            analyzed.unreadable.take_from(&failures, &mut notes)?;
            Ok::<_, Error>(Some(notes))
        };
        let step = step.await;
        let is_last = !matches!(step, Ok(Some(_)));
        let outcome = step.map(|notes| match (&mut pending, notes) {
            (Some(pending), Some(notes)) => {
                pending.chunks.extend(notes.chunks);
                pending.entries.extend(notes.entries);
            }
            (pending, notes) => *pending = pending.take().or(notes),
        });
        let is_due = |notes: &mut Notes| {
            is_last
                || began.elapsed() >= interval
                || notes.files() * (1 + indices.len()) >= MAX_PENDING_CELLS
        };
        if let Some(notes) = pending.take_if(is_due).filter(|notes| notes.files() > 0) {
            let committing = Instant::now();
            manifest.annotate(&notes, began).await?;
            analyzed.files += notes.files() as u64;
            (began, interval) = (
                Instant::now(),
                COMMIT_INTERVAL.max(10 * committing.elapsed()),
            );
        }
        outcome?;
        if is_last {
            analyzed.unreadable.report(dataset, "statistics");
            return Ok(analyzed);
        }
    }
}

/// Bounds of parts of files, with each part's file.
type Parts = (Vec<u32>, Bounds);

/// Fills in the entries' bounds, and returns the failures by position among all of them.
async fn collect(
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
    let settled: HashSet<u32> = parts
        .iter()
        .flat_map(|(files, _)| files.first().copied())
        .collect();

    let (mut to_scan, mut first) = (Vec::new(), 0);
    for Entries { files, .. } in entries.iter() {
        to_scan.push(
            files.filter(
                &(first..first + files.len())
                    .map(|file| Some(!settled.contains(&(file as u32))))
                    .collect::<BooleanArray>(),
            )?,
        );
        first += files.len();
    }
    let scanned = (0..total as u32)
        .filter(|file| !settled.contains(file))
        .collect_vec();
    let outputs = indices
        .iter()
        .map(|&index| Output::Column(index))
        .chain([Output::Ordinal])
        .collect();
    let (scan, failures) = Scan::tolerant(
        dataset,
        to_scan,
        outputs,
        context.session_config().options(),
    );
    let reduce = |stream: datafusion::execution::SendableRecordBatchStream| {
        let columns = Arc::clone(&columns);
        stream
            .map(move |batch| of_batch(&batch?, &columns))
            .try_collect::<Vec<_>>()
    };
    let reducing = execute_stream_partitioned(scan.into_plan(), Arc::clone(context))?
        .into_iter()
        .map(reduce)
        .collect_vec();
    for (files, bounds) in in_parallel(reducing).await?.into_iter().flatten() {
        parts.push((
            files
                .into_iter()
                .map(|file| scanned[file as usize])
                .collect(),
            bounds,
        ));
    }
    failures
        .lock()
        .iter_mut()
        .for_each(|(file, _)| *file = scanned[*file] as usize);

    // An empty part for every file gives those with no rows their counts.
    let zeros = Int64Array::from_value(0, total);
    let empty = |column: &Column| {
        (
            column.name.clone(),
            ColumnBounds {
                nulls: zeros.clone(),
                ..ColumnBounds::unknown(&column.kind.arrow(), total)
            },
        )
    };
    parts.push((
        (0..total as u32).collect(),
        Bounds {
            rows: zeros.clone(),
            columns: columns.iter().map(empty).collect(),
        },
    ));
    let (files, parts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let files = UInt32Array::from(files.concat());
    let order = sort_to_indices(&files, None, None)?;
    let runs = runs_of(
        take(&files, &order, None)?
            .as_primitive::<UInt32Type>()
            .values(),
    );
    let of_file = Bounds::concat(&parts)?
        .map(|array| Ok(take(array, &order, None)?))?
        .merge_runs(&runs)?;
    let mut first = 0;
    for entries in entries {
        entries.bounds = of_file.map(|array| Ok(array.slice(first, entries.len())))?;
        first += entries.len();
    }
    Ok(failures)
}

fn runs_of(files: &[u32]) -> Vec<Range<usize>> {
    let mut end = 0;
    let run = |run: &[u32]| {
        end += run.len();
        end - run.len()..end
    };
    files.chunk_by(|a, b| a == b).map(run).collect()
}

fn of_batch(batch: &RecordBatch, columns: &[Column]) -> Result<Parts> {
    let files = batch
        .column(columns.len())
        .as_primitive::<UInt32Type>()
        .values();
    let runs = runs_of(files);
    Ok((
        runs.iter().map(|run| files[run.start]).collect(),
        Bounds::of_runs(columns, batch.columns(), &runs)?,
    ))
}

/// The row groups of those files whose footers answer for every column.
async fn from_footers(
    dataset: &Dataset,
    columns: &[Column],
    entries: &[Entries],
) -> Result<Vec<Parts>> {
    if !dataset.format.is_columnar()
        || columns
            .iter()
            .any(|column| column.kind.arrow().is_floating())
    {
        return Ok(Vec::new());
    }
    let (plan, folder) = (
        &Arc::new(dataset.definition.files().plan_without_columns()?),
        &dataset.folder()?,
    );
    let all = entries
        .iter()
        .flat_map(|entries| (0..entries.len()).map(move |row| (&entries.files, row)));
    let large = all
        .enumerate()
        .filter(|(_, (files, row)): &(_, (&FileList, _))| {
            files.sizes()[*row] >= SMALLEST_FOR_FOOTER
        });
    let large = large
        .map(|(ordinal, (files, row))| (ordinal as u32, files.file(row)))
        .collect_vec();
    let read = |(ordinal, file)| async move {
        // Reading its rows will say what is wrong with it.
        let bounds = ColumnarFile::open(plan, folder, &file, None)
            .await
            .ok()?
            .bounds(
                columns.iter().map(|column| column.name.as_str()),
                true,
                false,
            );
        let columns_known = bounds
            .columns
            .into_iter()
            .map(|(name, column)| (name, column.shortened()))
            .collect();
        let bounds = Bounds {
            columns: columns_known,
            ..bounds
        };
        (bounds.columns.len() == columns.len() && bounds.is_complete())
            .then(|| (vec![ordinal; bounds.len()], bounds))
    };
    Ok(stream::iter(large)
        .map(read)
        .buffer_unordered(64)
        .filter_map(std::future::ready)
        .collect()
        .await)
}
