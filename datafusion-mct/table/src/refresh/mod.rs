//! Brings a cache up to date with its table's location, and collects statistics.

mod diff;
mod file_bounds;
mod statistics;
mod status;
mod unreadable;

use std::sync::Arc;

use chrono::TimeDelta;
use futures::TryStreamExt;
use mct_common::error::{Result, bail};
use mct_manifest::cache::{Changes, Edit, Manifest, Operation, Snapshot, StartTime, Wanted};
use mct_manifest::layout::{Scope, Skipped};
use mct_scan::dataset::Dataset;
use mct_scan::scan::FileFilter;

pub(crate) use self::statistics::{Analyzed, analyze};
pub use self::status::{Claim, ClaimOutcome, Failure};
pub(crate) use self::unreadable::Unreadable;

/// How often upkeep looks for snapshots to expire.
const SWEEP_INTERVAL: TimeDelta = TimeDelta::hours(1);
/// How many keys one request lists.
const KEYS_PER_PAGE: usize = 1000;
/// How many known keys are planned for a page. The rest is room for new files.
const PLANNED_KEYS_PER_PAGE: usize = 980;
/// The most ranges of keys that a listing is cut into, to be listed in parallel.
const MAX_RANGES: usize = 256;

/// What asked for a refresh.
#[derive(Debug, Clone)]
pub(crate) enum Trigger {
    /// A statement, which may name partitions.
    Statement(Option<FileFilter>),
    Schedule,
}

/// What a refresh found.
#[derive(Debug)]
pub(crate) struct Refreshed {
    /// The latest snapshot when the refresh began.
    pub before: Arc<Snapshot>,
    pub snapshot: Arc<Snapshot>,
    pub changes: Changes,
    pub skipped: Skipped,
    /// Whether it falls to this refresh to expire old snapshots.
    pub sweeps: bool,
}

/// Lists the table, and commits the difference from its manifest.
///
/// When this returns, the cache holds every change made before it began.
pub(crate) async fn refresh(dataset: &Dataset, trigger: &Trigger) -> Result<Refreshed> {
    let cache = dataset.cached()?;
    let manifest = &cache.manifest;
    let is_scheduled = matches!(trigger, Trigger::Schedule);
    let partitions = match trigger {
        Trigger::Statement(partitions) => partitions.as_ref(),
        Trigger::Schedule => None,
    };
    let operation = if partitions.is_some() {
        Operation::RefreshPartition
    } else {
        Operation::Refresh
    };
    let before = dataset.latest_or_create().await?;
    let mut base = Arc::clone(&before);
    // Another process's refresh can stand in for this one. A schedule is content with the next to
    // commit. A statement needs the one after that, since the next may have listed before the
    // statement began.
    let covered_by = base.refreshes + if is_scheduled { 1 } else { 2 };
    loop {
        if dataset.folder()?.is_missing() {
            bail!(NotFound, "the folder {} does not exist", dataset.location);
        }
        let began = StartTime::now(manifest);
        let scope = match partitions {
            Some(partitions) => partitions.scope()?,
            None if !dataset.folder()?.lists_by_range() => Scope::default(),
            None => Scope {
                cuts: cuts_from(manifest, &base).await?,
                ..Scope::default()
            },
        };
        let expected_files = (base.files() > 0 && partitions.is_none()).then(|| base.files());
        let listing = dataset.list(&scope, expected_files).await?;
        if listing.files.files() == 0 && base.files() > 0 && is_scheduled {
            bail!(
                BadData,
                "{} has no files, and a scheduled refresh doesn't empty a table. If they were \
                 meant to go, run: {}",
                dataset.location,
                dataset.refresh_statement()
            );
        }
        // If maintenance commits first, the same listing is merged again. If a refresh does, this
        // listing may be the older of the two, and is dropped.
        let listed_after = base.refreshes;
        while base.refreshes == listed_after {
            let sweeps = cache.options.upkeep && began.by_clock >= base.swept_at + SWEEP_INTERVAL;
            let mut edit = Edit {
                began,
                sweeps,
                ..Edit::new(manifest, operation, &base)
            };
            diff::merge(dataset, manifest, &listing.files, partitions, &mut edit).await?;
            if let Some(snapshot) = manifest.commit(&edit).await? {
                return Ok(Refreshed {
                    before,
                    snapshot,
                    changes: edit.changes,
                    skipped: listing.skipped,
                    sweeps,
                });
            }
            base = manifest.latest_existing().await?;
        }
        if base.last_full_refresh >= covered_by {
            return Ok(Refreshed {
                before,
                snapshot: base,
                changes: Changes::default(),
                skipped: listing.skipped,
                sweeps: false,
            });
        }
    }
}

/// Keys that cut the last listing into even ranges of whole pages, with a little room for new
/// files.
async fn cuts_from(manifest: &Manifest, snapshot: &Snapshot) -> Result<Vec<String>> {
    let files = snapshot.files() as usize;
    if files <= KEYS_PER_PAGE {
        return Ok(Vec::new());
    }
    let pages_per_range = files.div_ceil(MAX_RANGES * PLANNED_KEYS_PER_PAGE);
    let keys_per_range = pages_per_range * PLANNED_KEYS_PER_PAGE;
    let mut cuts = Vec::new();
    let mut seen = 0;
    let mut slices = manifest.read(snapshot.chunks.clone(), Wanted::listed([]));
    while let Some(slice) = slices.try_next().await? {
        let first_cut = keys_per_range - 1 - seen % keys_per_range;
        let keys = slice.files.keys().skip(first_cut).step_by(keys_per_range);
        cuts.extend(keys.map(String::from));
        seen += slice.len();
    }
    cuts.sort_unstable();
    Ok(cuts)
}
