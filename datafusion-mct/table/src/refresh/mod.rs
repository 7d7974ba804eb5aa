//! Brings a cache up to date with its table's location, and collects statistics.

mod diff;
mod statistics;
mod status;

use std::sync::Arc;

use chrono::TimeDelta;
use futures::TryStreamExt;
use mct_common::error::{Result, bail};
use mct_manifest::cache::{Changes, Edit, Manifest, Operation, Snapshot, StartTime, Wanted};
use mct_manifest::layout::{Scope, Skipped};
pub use statistics::{Analyzed, Unreadable, analyze};
pub use status::{Claim, ClaimOutcome, Failure};

use crate::dataset::Dataset;
use crate::scan::FileFilter;

/// How often upkeep looks for snapshots to expire.
const SWEEP_INTERVAL: TimeDelta = TimeDelta::hours(1);

#[derive(Debug, Clone)]
pub enum Trigger {
    /// A statement, which may name partitions.
    Statement(Option<FileFilter>),
    Schedule,
}

#[derive(Debug)]
pub struct Refreshed {
    /// The latest snapshot when the refresh began.
    pub before: Arc<Snapshot>,
    pub snapshot: Arc<Snapshot>,
    pub changes: Changes,
    pub skipped: Skipped,
    /// Whether it falls to this refresh to expire old snapshots.
    pub sweeps: bool,
}

/// When this returns, the cache holds every change made before it began.
pub async fn refresh(dataset: &Dataset, trigger: &Trigger) -> Result<Refreshed> {
    let cache = dataset.cached()?;
    let manifest = &cache.manifest;
    let partitions = if let Trigger::Statement(Some(partitions)) = trigger {
        Some(partitions)
    } else {
        None
    };
    let operation = if partitions.is_some() {
        Operation::RefreshPartition
    } else {
        Operation::Refresh
    };
    let before = dataset.latest_or_create().await?;
    let mut base = Arc::clone(&before);
    // The next refresh to commit may have listed before this one began, but the one after it can't have.
    let covered_by = base.refreshes
        + if matches!(trigger, Trigger::Schedule) {
            1
        } else {
            2
        };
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
        let listing = dataset
            .list(
                &scope,
                Some(base.files()).filter(|&files| files > 0 && partitions.is_none()),
            )
            .await?;
        if listing.files.files() == 0 && base.files() > 0 && matches!(trigger, Trigger::Schedule) {
            bail!(
                BadData,
                "{} has no files, and a scheduled refresh doesn't empty a table. If they were meant to go, run: {}",
                dataset.location,
                dataset.refresh_statement()
            );
        }
        // After losing to maintenance, the same listing is merged again.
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

/// Keys that cut the last listing into even ranges of whole pages, with a little room for new files.
async fn cuts_from(manifest: &Manifest, snapshot: &Snapshot) -> Result<Vec<String>> {
    const RANGES: usize = 256;
    const KEYS_PER_PAGE: usize = 980;
    let (files, mut cuts, mut seen) = (snapshot.files() as usize, Vec::new(), 0);
    if files > 1000 {
        let step = files.div_ceil(RANGES * KEYS_PER_PAGE) * KEYS_PER_PAGE;
        let mut slices = manifest.read(snapshot.chunks.clone(), Wanted::listed([]));
        while let Some(slice) = slices.try_next().await? {
            cuts.extend(
                slice
                    .files
                    .keys()
                    .skip(step - 1 - seen % step)
                    .step_by(step)
                    .map(String::from),
            );
            seen += slice.len();
        }
        cuts.sort_unstable();
    }
    Ok(cuts)
}
