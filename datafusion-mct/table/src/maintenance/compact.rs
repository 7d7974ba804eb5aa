//! Copies a table's small files into large ones in its cache. The source files stay as they are.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::take;
use datafusion::execution::TaskContext;
use mct_common::error::Result;
use mct_manifest::cache::{
    CHUNK_FILES, Candidates, Chunk, CopySet, Entries, Note, Notes, SMALL_FILE_BYTES, SortKey,
    Wanted,
};
use mct_manifest::layout::Layout;
use mct_scan::dataset::Dataset;
use mct_scan::scan::{FileFilter, Pruner, Scan};
use uuid::Uuid;

use super::copy_upkeep::{Urgency, tidy_copies};
use super::copy_writer::{copy_outputs, write_copies};
use crate::refresh::Unreadable;

/// The size of a copy, unless a procedure is told otherwise.
pub(crate) const TARGET_BYTES: u64 = 256 << 20;
/// One commit takes sources of this many times the target size, since sources shrink when copied.
const TARGETS_PER_COMMIT: u64 = 4;
/// The hexadecimal digits in a set's id. Ids are short because every copied file's entry holds one.
const SET_ID_DIGITS: usize = 16;

/// Which files to copy, and how.
pub(crate) struct Compaction {
    /// Only files that may hold matching rows are copied, each in whole.
    pub filter: FileFilter,
    /// The order of the rows in the copies. Empty for none.
    pub order: Vec<SortKey>,
    /// Large files too, and those that already have a copy.
    pub all: bool,
    /// Fewer files than this are not worth a copy.
    pub min_inputs: usize,
    /// The size at which a copy is closed and the next begun.
    pub target_bytes: u64,
}

/// What a compaction read and wrote.
#[derive(Debug, Default)]
pub(crate) struct Compacted {
    pub sources: u64,
    pub source_bytes: u64,
    pub copies: u64,
    pub unreadable: Unreadable,
}

/// Copies the files that `compaction` selects.
///
/// It commits after each group of files, so an interrupted run keeps what it finished.
pub(crate) async fn compact(
    dataset: &Arc<Dataset>,
    compaction: &Compaction,
    context: &Arc<TaskContext>,
) -> Result<Compacted> {
    let manifest = &dataset.cached()?.manifest;
    let base = dataset.latest_or_create().await?;
    let pruner = compaction.filter.pruner()?;
    let all = compaction.all;
    let files_to_copy = |chunk: &Chunk| {
        if all {
            chunk.files
        } else if manifest.is_current(chunk) {
            chunk.small_files.saturating_sub(chunk.copied_files())
        } else {
            chunk.small_files
        }
    };
    let may_match = pruner.keep_by_both(&pruner.chunk_bounds(dataset, manifest, &base.chunks)?);
    let mut chunks = Vec::new();
    let mut total_files = 0;
    for (chunk, may_match) in base.chunks.iter().zip(may_match) {
        if may_match && files_to_copy(chunk) > 0 {
            total_files += files_to_copy(chunk);
            chunks.push(Arc::clone(chunk));
        }
    }
    let progress = dataset.host().progress(
        format!("Compacting {}", dataset.name.short),
        Some(total_files),
    );
    let wanted = Wanted::listed(["etag", "last_modified"])
        .with_copies()
        .with_statistics(pruner.statistics_columns().iter().map(String::as_str));
    let layout = dataset.layout.clone();
    let select = move |entries| select_sources(&entries, &layout, &pruner, all);
    let mut candidates = Candidates::new(manifest, &base, chunks, wanted, select);

    let mut done = Compacted::default();
    let group_bytes = (TARGETS_PER_COMMIT * compaction.target_bytes).max(TARGET_BYTES) as i64;
    while let Some(mut notes) = candidates.next(CHUNK_FILES, group_bytes).await? {
        let began = Instant::now();
        let sources = notes.files();
        let is_too_little =
            sources < compaction.min_inputs && (source_bytes(&notes) as i64) < group_bytes;
        if is_too_little && !all && done.sources == 0 {
            break;
        }
        let files = notes
            .entries
            .iter()
            .map(|entries| entries.files.clone())
            .collect();
        let (scan, failures) = Scan::tolerant(
            dataset,
            files,
            copy_outputs(dataset),
            context.session_config().options(),
        );
        let files = write_copies(scan, &compaction.order, compaction.target_bytes, context).await?;
        let copies = Arc::new(CopySet {
            ids: vec![new_set_id()],
            sources: sources as u64,
            sort_order: compaction.order.clone(),
            written_at: dataset.host().now(),
            files,
        });
        // Rows of a file that failed midway are in the copy, but dead: nothing refers to them.
        done.unreadable.take_from(&failures, &mut notes)?;
        progress.advance(sources);
        if notes.files() == 0 {
            manifest.discard_copies(&copies).await;
            continue;
        }
        notes.note = Note::Copied(Arc::clone(&copies));
        manifest.annotate(&notes, began).await?;
        done.sources += notes.files() as u64;
        done.source_bytes += source_bytes(&notes);
        done.copies += copies.files.len() as u64;
    }
    done.unreadable.report(dataset, "copy");
    tidy_copies(dataset, Urgency::Now, context).await?;
    Ok(done)
}

/// The files among `entries` that may match the filter and, unless `all`, are small and uncopied.
fn select_sources(
    entries: &Entries,
    layout: &Layout,
    pruner: &Pruner,
    all: bool,
) -> Result<Entries> {
    let values = layout.values(&entries.files)?;
    let wanted_partitions = pruner.keep_partitions(&values.partitions)?;
    let in_partition = take(&wanted_partitions, &values.of_file, None)?;
    let in_partition = in_partition.as_boolean();
    let may_match = pruner.keep_by_statistics(&entries.bounds);
    let row_counts = &entries.bounds.rows;

    let is_selected = |row: usize| {
        // A file with no rows is taken too, or it would be left for every later run.
        let matches = may_match[row] || (row_counts.is_valid(row) && row_counts.value(row) == 0);
        let is_small = (entries.files.sizes()[row] as u64) < SMALL_FILE_BYTES;
        in_partition.value(row) && matches && (all || (entries.copies.is_null(row) && is_small))
    };
    let keep = (0..entries.len()).map(is_selected).map(Some).collect();
    Ok(Entries::from(entries.files.filter(&keep)?))
}

fn source_bytes(notes: &Notes) -> u64 {
    notes
        .entries
        .iter()
        .map(|entries| entries.files.bytes())
        .sum()
}

fn new_set_id() -> String {
    Uuid::new_v4().simple().to_string()[..SET_ID_DIGITS].to_owned()
}
