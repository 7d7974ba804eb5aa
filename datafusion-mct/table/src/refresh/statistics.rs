//! Finds the files that lack statistics, and commits theirs to the manifest as they are collected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::Array;
use datafusion::execution::TaskContext;
use itertools::Itertools;
use mct_common::error::Result;
use mct_manifest::cache::{Candidates, Chunk, Entries, Notes, Wanted};
use mct_scan::dataset::Dataset;

use super::Unreadable;
use super::file_bounds::collect_bounds;

/// Finished work is committed this often, unless committing itself is slow.
const COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// After a slow commit, work goes on for this many times as long before the next.
const WORK_PER_COMMIT: u32 = 10;
/// The most values of bounds that wait for a commit.
const MAX_PENDING_CELLS: usize = 2 << 20;
/// The most files, and bytes of them, in one step. A commit can only come between steps.
const STEP_FILES: usize = 8192;
const STEP_BYTES: i64 = 1 << 30;

/// How many files got statistics, and how many could not.
#[derive(Debug, Default)]
pub(crate) struct Analyzed {
    pub files: u64,
    pub unreadable: Unreadable,
}

/// Collects the statistics that files lack, of the data columns at these positions.
pub(crate) async fn analyze(
    dataset: &Arc<Dataset>,
    indices: &[usize],
    context: &Arc<TaskContext>,
) -> Result<Analyzed> {
    let manifest = &dataset.cached()?.manifest;
    let names = indices
        .iter()
        .map(|&index| dataset.definition.columns[index].name.clone())
        .collect_vec();
    let base = dataset.latest_or_create().await?;
    let chunks = base
        .chunks
        .iter()
        .filter(|chunk| !(manifest.is_current(chunk) && has_statistics(chunk, &names)))
        .cloned()
        .collect_vec();
    let progress = dataset.host().progress(
        format!("Analyzing {}", dataset.name.short),
        Some(chunks.iter().map(|chunk| chunk.files).sum()),
    );
    let wanted =
        Wanted::listed(["etag", "last_modified"]).with_statistics(names.iter().map(String::as_str));
    let select = move |entries| lacking_statistics(&entries, &names);
    let mut candidates = Candidates::new(manifest, &base, chunks, wanted, select);

    let mut analyzed = Analyzed::default();
    let mut pending: Option<Notes> = None;
    let mut began = Instant::now();
    let mut interval = COMMIT_INTERVAL;
    loop {
        let step = async {
            let Some(mut notes) = candidates.next(STEP_FILES, STEP_BYTES).await? else {
                return Ok(false);
            };
            progress.advance(notes.files());
            let failures = collect_bounds(dataset, indices, &mut notes.entries, context).await?;
            analyzed.unreadable.take_from(&failures, &mut notes)?;
            match &mut pending {
                Some(pending) => {
                    pending.chunks.extend(notes.chunks);
                    pending.entries.extend(notes.entries);
                }
                None => pending = Some(notes),
            }
            Ok(true)
        };
        // What is pending is committed even if this step has failed.
        let found_files: Result<bool> = step.await;
        let is_last = !matches!(found_files, Ok(true));
        let is_due = |notes: &mut Notes| {
            let cells = notes.files() * (1 + indices.len());
            is_last || began.elapsed() >= interval || cells >= MAX_PENDING_CELLS
        };
        if let Some(notes) = pending.take_if(is_due)
            && notes.files() > 0
        {
            let commit_began = Instant::now();
            manifest.annotate(&notes, began).await?;
            analyzed.files += notes.files() as u64;
            began = Instant::now();
            interval = COMMIT_INTERVAL.max(WORK_PER_COMMIT * commit_began.elapsed());
        }
        if !found_files? {
            analyzed.unreadable.report(dataset, "statistics");
            return Ok(analyzed);
        }
    }
}

/// Whether every file of the chunk has a row count, and statistics of the named columns.
fn has_statistics(chunk: &Chunk, names: &[String]) -> bool {
    let has_null_count = |name| {
        let column = chunk.summary.columns.get(name);
        column.is_some_and(|(_, _, nulls)| nulls.is_some())
    };
    chunk.summary.rows.is_some() && names.iter().all(has_null_count)
}

/// The files that lack a row count, or the null count of one of the named columns.
fn lacking_statistics(entries: &Entries, names: &[String]) -> Result<Entries> {
    let bounds = &entries.bounds;
    let null_counts = names
        .iter()
        .map(|name| bounds.columns.get(name).map(|column| &column.nulls))
        .collect_vec();
    let is_lacking = |row| {
        bounds.rows.is_null(row)
            || null_counts
                .iter()
                .any(|counts| counts.is_none_or(|counts| counts.is_null(row)))
    };
    let keep = (0..entries.len()).map(is_lacking).map(Some).collect();
    Ok(Entries::from(entries.files.filter(&keep)?))
}
