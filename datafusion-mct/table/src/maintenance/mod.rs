//! Keeps a cache small and fast. Nothing here changes or deletes a file under a table's location.

mod compact;
mod copy_writer;
mod expire;
mod manifests;
mod orphans;

use std::sync::Arc;

use chrono::TimeDelta;
pub(crate) use compact::TARGET_BYTES;
pub use compact::{Compaction, compact};
use datafusion::execution::TaskContext;
pub use expire::{Expiry, expire};
pub use manifests::{ManifestRewrite, rewrite_manifests};
use mct_common::error::Result;
pub use orphans::remove_orphans;

use crate::dataset::Dataset;

/// How long snapshots are kept, unless a procedure is told otherwise.
pub const SNAPSHOT_RETENTION: TimeDelta = TimeDelta::days(7);
/// How old an orphan must be, unless a procedure is told otherwise.
pub const ORPHAN_AGE: TimeDelta = TimeDelta::days(3);

/// What follows each refresh. `sweeps` adds the expiry of old snapshots.
pub async fn upkeep(
    dataset: &Arc<Dataset>,
    sweeps: bool,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let cache = dataset.cached()?;
    manifests::merge_small_chunks(&cache.manifest).await?;
    compact::tend_copies(dataset, false, context).await?;
    if sweeps {
        let now = dataset.host().now();
        expire(
            cache,
            &Expiry {
                older_than: now - SNAPSHOT_RETENTION,
                retain_last: 1,
                dry_run: false,
            },
        )
        .await?;
        // Looking for orphans reads every commit, so it is done once a day.
        let today = |time: chrono::DateTime<chrono::Utc>| time.date_naive() == now.date_naive();
        if !cache
            .manifest
            .latest_existing()
            .await?
            .previous_sweep
            .is_some_and(today)
        {
            remove_orphans(cache, now - ORPHAN_AGE, false).await?;
        }
    }
    Ok(())
}

/// Of small things, those to merge now: none until there are many, and not the large ones with the tiny,
/// so that each row is rewritten only a few times.
fn tier<T>(mut small: Vec<T>, size: impl Fn(&T) -> u64) -> Vec<T> {
    const MAX_SMALL: usize = 7;
    if small.len() <= MAX_SMALL {
        return Vec::new();
    }
    small.sort_by_key(&size);
    while small.len() > 2 && 2 * size(&small[small.len() - 1]) > small.iter().map(&size).sum() {
        small.pop();
    }
    small
}
