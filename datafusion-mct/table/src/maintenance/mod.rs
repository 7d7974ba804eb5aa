//! Keeps a cache small and fast. Nothing here changes or deletes a file under a table's location.

mod compact;
mod copy_upkeep;
mod copy_writer;
mod expire;
mod manifests;
mod orphans;

use std::sync::Arc;

use chrono::TimeDelta;
use datafusion::execution::TaskContext;
use mct_common::error::Result;
use mct_scan::dataset::{Cache, Dataset};

pub(crate) use self::compact::{Compaction, TARGET_BYTES, compact};
use self::copy_upkeep::Urgency;
pub(crate) use self::expire::{Expiry, expire};
pub(crate) use self::manifests::{ManifestRewrite, rewrite_manifests};
pub(crate) use self::orphans::remove_orphans;

/// How long snapshots are kept, unless a procedure is told otherwise.
pub const SNAPSHOT_RETENTION: TimeDelta = TimeDelta::days(7);
/// How old an orphan must be, unless a procedure is told otherwise.
pub(crate) const ORPHAN_AGE: TimeDelta = TimeDelta::days(3);

/// Small chunks or copies are left alone until there are more than this many.
const MAX_UNMERGED: usize = 7;

/// The maintenance that follows each refresh: merges small chunks, and tidies the copies. `sweeps`
/// adds the expiry of old snapshots.
pub(crate) async fn upkeep(
    dataset: &Arc<Dataset>,
    sweeps: bool,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let cache = dataset.cached()?;
    manifests::merge_small_chunks(&cache.manifest).await?;
    copy_upkeep::tidy_copies(dataset, Urgency::WhenWorthwhile, context).await?;
    if sweeps {
        sweep(dataset, cache).await?;
    }
    Ok(())
}

/// Expires old snapshots and, once a day, deletes orphans.
async fn sweep(dataset: &Dataset, cache: &Cache) -> Result<()> {
    let now = dataset.host().now();
    let expiry = Expiry {
        older_than: now - SNAPSHOT_RETENTION,
        retain_last: 1,
        dry_run: false,
    };
    expire(cache, &expiry).await?;

    // Looking for orphans reads every commit, so only the day's first sweep does it.
    let previous_sweep = cache.manifest.latest_existing().await?.previous_sweep;
    let has_swept_today = previous_sweep.is_some_and(|time| time.date_naive() == now.date_naive());
    if !has_swept_today {
        remove_orphans(cache, now - ORPHAN_AGE, false).await?;
    }
    Ok(())
}

/// Chooses which small chunks or copies to merge now.
///
/// It chooses none until there are many, and leaves out one that is larger than all the rest
/// together. Each row is then rewritten only a few times.
fn choose_to_merge<T>(mut small: Vec<T>, size: impl Fn(&T) -> u64) -> Vec<T> {
    if small.len() <= MAX_UNMERGED {
        return Vec::new();
    }
    small.sort_by_key(&size);
    while let [rest @ .., largest] = &small[..]
        && rest.len() >= 2
        && size(largest) > rest.iter().map(&size).sum()
    {
        small.pop();
    }
    small
}
