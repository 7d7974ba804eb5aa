//! Expires snapshots, and deletes the files that only they needed.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_manifest::cache::COPIES;
use mct_scan::dataset::Cache;

/// Which snapshots to expire. One must be both old enough and outside the last few.
pub(crate) struct Expiry {
    pub older_than: DateTime<Utc>,
    pub retain_last: usize,
    pub dry_run: bool,
}

/// How many files an expiry deleted, or would delete.
#[derive(Debug, Default)]
pub(crate) struct Expired {
    pub copies: u64,
    pub chunks: u64,
    pub log_files: u64,
    /// Snapshots that have expired, but whose files are still within the grace period.
    pub lingering: u64,
}

/// Expires snapshots.
///
/// A snapshot stops being queryable at once. Its files go once it has not been current for the
/// grace period.
pub(crate) async fn expire(cache: &Cache, expiry: &Expiry) -> Result<Expired> {
    let log = &cache.manifest.log;
    let now = cache.manifest.host.now();
    let versions = log.versions_from(0).await?;
    let Some(&first) = versions.first() else {
        return Ok(Expired::default());
    };

    // The horizon is the oldest version that can be queried. It never moves back.
    let by_count = versions[versions.len().saturating_sub(expiry.retain_last)];
    let by_age = log
        .current_at(&versions, expiry.older_than)
        .await?
        .unwrap_or(first);
    let old_horizon = log.horizon().await?;
    let wanted = by_count.min(by_age);
    if wanted > old_horizon.max(first) && !expiry.dry_run {
        log.set_horizon(wanted).await?;
    }
    let horizon = wanted.max(old_horizon);

    // With no grace period the clock isn't asked: commit times must rise, so they can be a little
    // ahead of it.
    let past_grace = if cache.options.grace.is_zero() {
        Some(horizon)
    } else {
        log.current_at(&versions, now - cache.options.grace).await?
    };
    let oldest_kept = horizon.min(past_grace.unwrap_or(first));
    let mut expired = Expired {
        lingering: horizon.saturating_sub(oldest_kept),
        ..Expired::default()
    };
    if oldest_kept <= first {
        return Ok(expired);
    }
    let log_files = log.files_before(oldest_kept).await?;
    let Some(oldest) = log.read(oldest_kept).await? else {
        return Ok(expired);
    };

    // A file is needed by an unbroken run of versions, so one that the oldest kept doesn't need is
    // dead.
    let needed: HashSet<String> = oldest.referenced().collect();
    let mut dead = HashSet::new();
    let expired_versions = versions
        .into_iter()
        .take_while(|&version| version < oldest_kept)
        .collect();
    let mut snapshots = log.read_many(expired_versions);
    while let Some(snapshot) = snapshots.try_next().await? {
        dead.extend(snapshot.referenced().filter(|key| !needed.contains(key)));
    }
    expired.copies = dead.iter().filter(|key| key.starts_with(COPIES)).count() as u64;
    expired.chunks = dead.len() as u64 - expired.copies;
    expired.log_files = log_files.len() as u64;
    if !expiry.dry_run {
        // The commits go last, so that a run which is cut off can be repeated.
        log.folder().delete(dead.into_iter().collect()).await?;
        log.truncate(&oldest, log_files).await?;
    }
    Ok(expired)
}
