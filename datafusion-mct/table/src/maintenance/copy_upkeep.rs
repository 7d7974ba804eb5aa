//! Keeps compacted copies large, and free of dead rows.
//!
//! A row of a copy is dead once its source file has changed or gone. Scans filter such rows out,
//! which costs time until the copy is rewritten.

use std::sync::Arc;

use chrono::TimeDelta;
use datafusion::execution::TaskContext;
use itertools::Itertools;
use mct_common::error::Result;
use mct_manifest::cache::{CopySet, Edit, Operation, Snapshot};
use mct_scan::dataset::Dataset;
use mct_scan::scan::{CopyRead, Inventory, Scan, Size};

use super::copy_writer::{copy_outputs, write_copies};
use super::{TARGET_BYTES, choose_to_merge};

/// Copies below this size are merged with each other.
const SMALL_COPY_BYTES: u64 = TARGET_BYTES / 16;
/// Copies below this size are cheap enough to rewrite for a single dead row.
const CHEAP_REWRITE_BYTES: u64 = 4 << 20;
/// A larger copy is rewritten once no more than this share of its sources is live.
const LIVE_PERCENT_TO_REWRITE: u64 = 80;
/// Any copy with dead rows is rewritten once it is this old.
const AGE_TO_REWRITE: TimeDelta = TimeDelta::days(1);

/// How soon a copy that holds dead rows is rewritten.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    Now,
    /// A large copy with few dead rows waits, so that busy sources don't rewrite it at every
    /// refresh.
    WhenWorthwhile,
}

/// Rewrites copies that hold dead rows, and merges small ones.
pub(super) async fn tidy_copies(
    dataset: &Arc<Dataset>,
    urgency: Urgency,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let manifest = &dataset.cached()?.manifest;
    let base = manifest.latest_existing().await?;
    let is_worth_rewriting = |set: &CopySet| {
        let live_sources = base.total(|chunk| chunk.files_in(set));
        set.size() < CHEAP_REWRITE_BYTES
            || 100 * live_sources <= LIVE_PERCENT_TO_REWRITE * set.sources
            || dataset.host().now() >= set.written_at + AGE_TO_REWRITE
    };

    // Each group is rewritten as one new set.
    let mut groups = Vec::new();
    let mut small = Vec::new();
    for set in &base.copies {
        if base.has_dead_rows(set) && (urgency == Urgency::Now || is_worth_rewriting(set)) {
            groups.push(vec![Arc::clone(set)]);
        } else if set.size() < SMALL_COPY_BYTES {
            small.push(Arc::clone(set));
        }
    }
    if let Some(newest) = small.last().cloned() {
        small.retain(|set| set.sort_order == newest.sort_order);
        groups.push(choose_to_merge(small, |set| set.size()));
    }
    for sets in groups.into_iter().filter(|sets| !sets.is_empty()) {
        rewrite_copies(dataset, &base, sets, context).await?;
    }
    Ok(())
}

/// Replaces `sets` with one set of their live rows. It takes over their ids, so no chunk changes.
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
    let inventory = Inventory::Cached {
        chunks: Vec::new(),
        copies,
    };
    let options = context.session_config().options();
    let scan = Scan::new(dataset, inventory, copy_outputs(dataset), size, options);
    let sort_order = sets[0].sort_order.clone();
    let files = write_copies(scan, &sort_order, TARGET_BYTES, context).await?;

    let is_in_use = |id: &&String| {
        base.chunks
            .iter()
            .any(|chunk| chunk.copied.contains_key(*id))
    };
    let ids = sets
        .iter()
        .flat_map(|set| &set.ids)
        .filter(is_in_use)
        .cloned()
        .collect();
    let rewritten = Arc::new(CopySet {
        ids,
        sources,
        sort_order,
        written_at: dataset.host().now(),
        files,
    });
    edit.removed_copies = sets;
    edit.added_copies = Some(Arc::clone(&rewritten));
    if manifest.commit(&edit).await?.is_none() {
        manifest.discard_copies(&rewritten).await;
    }
    Ok(())
}
