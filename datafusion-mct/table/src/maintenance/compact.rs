//! Copies small files into large ones in the warehouse, and keeps those copies free of dead rows.

use std::sync::Arc;
use std::time::Instant;

use chrono::TimeDelta;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::take;
use datafusion::execution::TaskContext;
use itertools::Itertools;
use mct_common::error::Result;
use mct_manifest::cache::{
    CHUNK_FILES, Candidates, Chunk, CopySet, Edit, Entries, Note, Operation, SMALL_FILE_BYTES,
    Snapshot, SortKey, Wanted,
};

use super::copy_writer::{copy_outputs, write_copies};
use super::tier;
use crate::dataset::Dataset;
use crate::refresh::Unreadable;
use crate::scan::{CopyRead, FileFilter, Inventory, Scan, Size};

pub(crate) const TARGET_BYTES: u64 = 256 << 20;

pub struct Compaction {
    /// Only files that may hold matching rows are copied, each in whole.
    pub filter: FileFilter,
    pub order: Vec<SortKey>,
    /// Large files too, and those that already have a copy.
    pub all: bool,
    pub min_inputs: usize,
    pub target_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Compacted {
    pub sources: u64,
    pub source_bytes: u64,
    pub copies: u64,
    pub unreadable: Unreadable,
}

/// Commits after each group of files, so an interrupted run keeps what it finished.
pub async fn compact(
    dataset: &Arc<Dataset>,
    compaction: &Compaction,
    context: &Arc<TaskContext>,
) -> Result<Compacted> {
    let manifest = &dataset.cached()?.manifest;
    let (base, pruner, all) = (
        dataset.latest_or_create().await?,
        compaction.filter.pruner()?,
        compaction.all,
    );
    let to_do = |chunk: &Chunk| {
        if all {
            chunk.files
        } else {
            chunk
                .small_files
                .saturating_sub(if manifest.is_current(chunk) {
                    chunk.copied_files()
                } else {
                    0
                })
        }
    };
    let may_match = pruner.keep_by_both(&pruner.chunk_bounds(dataset, manifest, &base.chunks)?);
    let chunks = base
        .chunks
        .iter()
        .zip(may_match)
        .filter(|(chunk, may_match)| *may_match && to_do(chunk) > 0)
        .map(|(chunk, _)| Arc::clone(chunk))
        .collect_vec();
    let progress = dataset.host().progress(
        format!("Compacting {}", dataset.name.short),
        Some(chunks.iter().map(|chunk| to_do(chunk)).sum()),
    );
    let wanted = Wanted::listed(["etag", "last_modified"])
        .with_copies()
        .with_statistics(pruner.statistics_columns().iter().map(String::as_str));
    let layout = dataset.layout.clone();
    let select = move |entries: Entries| {
        let values = layout.values(&entries.files)?;
        let in_partition = take(
            &pruner.keep_partitions(&values.partitions)?,
            &values.of_file,
            None,
        )?;
        let (in_partition, may_match) = (
            in_partition.as_boolean(),
            pruner.keep_by_statistics(&entries.bounds),
        );
        let is_due = |row: usize| {
            all || (entries.copies.is_null(row)
                && (entries.files.sizes()[row] as u64) < SMALL_FILE_BYTES)
        };
        // A file with no rows is taken too, or it would be left for every later run.
        let matches = |row: usize| {
            may_match[row]
                || (entries.bounds.rows.is_valid(row) && entries.bounds.rows.value(row) == 0)
        };
        let keep = (0..entries.len())
            .map(|row| Some(in_partition.value(row) && matches(row) && is_due(row)))
            .collect();
        Ok(Entries::from(entries.files.filter(&keep)?))
    };
    let (mut candidates, mut done) = (
        Candidates::new(manifest, &base, chunks, wanted, select),
        Compacted::default(),
    );
    let group_bytes = (4 * compaction.target_bytes).max(TARGET_BYTES) as i64;
    while let Some(mut notes) = candidates.next(CHUNK_FILES, group_bytes).await? {
        let (began, sources) = (Instant::now(), notes.files());
        let bytes = |notes: &mct_manifest::cache::Notes| {
            notes
                .entries
                .iter()
                .map(|entries| entries.files.bytes())
                .sum::<u64>()
        };
        if sources < compaction.min_inputs
            && !all
            && done.sources == 0
            && (bytes(&notes) as i64) < group_bytes
        {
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
        // Rows of a file that failed midway are in the copy, but dead: nothing refers to them.
        let ids = vec![uuid::Uuid::new_v4().simple().to_string()[..16].to_owned()];
        let copies = Arc::new(CopySet {
            ids,
            sources: sources as u64,
            sort_order: compaction.order.clone(),
            written_at: dataset.host().now(),
            files,
        });
        done.unreadable.take_from(&failures, &mut notes)?;
        progress.advance(sources);
        if notes.files() == 0 {
            manifest.discard_copies(&copies).await;
            continue;
        }
        notes.note = Note::Copied(Arc::clone(&copies));
        manifest.annotate(&notes, began).await?;
        done.sources += notes.files() as u64;
        done.source_bytes += bytes(&notes);
        done.copies += copies.files.len() as u64;
    }
    done.unreadable.report(dataset, "copy");
    tend_copies(dataset, true, context).await?;
    Ok(done)
}

/// Rewrites copies that hold dead rows, and merges small ones. Unless `eager`, a large copy
/// with few dead rows waits until it is a day old, so that busy sources don't rewrite it at every refresh.
pub(super) async fn tend_copies(
    dataset: &Arc<Dataset>,
    eager: bool,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let manifest = &dataset.cached()?.manifest;
    let base = manifest.latest_existing().await?;
    let is_worth_it = |set: &CopySet| {
        let live = base.total(|chunk| chunk.files_in(set));
        set.size() < 4 << 20
            || 5 * live <= 4 * set.sources
            || dataset.host().now() >= set.written_at + TimeDelta::days(1)
    };
    let (dead, whole): (Vec<_>, Vec<_>) = base
        .copies
        .iter()
        .cloned()
        .partition(|set| base.has_dead_rows(set) && (eager || is_worth_it(set)));
    let mut groups = dead.into_iter().map(|set| vec![set]).collect_vec();
    let small = whole
        .into_iter()
        .filter(|set| set.size() < TARGET_BYTES / 16)
        .collect_vec();
    if let Some(newest) = small.last() {
        groups.push(tier(
            small
                .iter()
                .filter(|set| set.sort_order == newest.sort_order)
                .cloned()
                .collect(),
            |set| set.size(),
        ));
    }
    for sets in groups.into_iter().filter(|sets| !sets.is_empty()) {
        rewrite_copies(dataset, &base, sets, context).await?;
    }
    Ok(())
}

/// The new copies answer to the old ones' ids, so no chunk changes.
async fn rewrite_copies(
    dataset: &Arc<Dataset>,
    base: &Arc<Snapshot>,
    sets: Vec<Arc<CopySet>>,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let manifest = &dataset.cached()?.manifest;
    // Copies made under other settings can't be read, and go with the next refresh.
    if base.chunks.iter().any(|chunk| !manifest.is_current(chunk)) {
        return Ok(());
    }
    let mut edit = Edit::new(manifest, Operation::RewriteDataFiles, base);
    let copies = sets
        .iter()
        .filter_map(|set| CopyRead::new(manifest, base, set))
        .collect_vec();
    let sources = copies.iter().map(|copies| copies.live_sources).sum();
    let size = Size {
        files: sets.len() as u64,
        bytes: sets.iter().map(|set| set.size()).sum(),
    };
    let scan = Scan::new(
        dataset,
        Inventory::Cached {
            chunks: Vec::new(),
            copies,
        },
        copy_outputs(dataset),
        size,
        context.session_config().options(),
    );
    let sort_order = sets[0].sort_order.clone();
    let files = write_copies(scan, &sort_order, TARGET_BYTES, context).await?;
    let ids = sets
        .iter()
        .flat_map(|set| &set.ids)
        .filter(|id| {
            base.chunks
                .iter()
                .any(|chunk| chunk.copied.contains_key(*id))
        })
        .cloned()
        .collect();
    let rewritten = Arc::new(CopySet {
        ids,
        sources,
        sort_order,
        written_at: dataset.host().now(),
        files,
    });
    (edit.removed_copies, edit.added_copies) = (sets, Some(Arc::clone(&rewritten)));
    if manifest.commit(&edit).await?.is_none() {
        manifest.discard_copies(&rewritten).await;
    }
    Ok(())
}
