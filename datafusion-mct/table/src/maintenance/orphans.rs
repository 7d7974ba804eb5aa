//! Deletes a cache's files that no snapshot refers to: what failed or killed writers left.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_manifest::cache::{CHUNKS, COPIES, Edit, Manifest, Operation};
use mct_storage::ListRequest;

use crate::dataset::Cache;

/// Returns the full names of the orphans.
pub async fn remove_orphans(
    cache: &Cache,
    older_than: DateTime<Utc>,
    dry_run: bool,
) -> Result<Vec<String>> {
    let (manifest, folder) = (&cache.manifest, cache.manifest.log.folder());
    let cutoff = older_than
        .min(manifest.host.now() - cache.options.grace)
        .timestamp_micros();
    let mut orphans = BTreeSet::new();
    let mut pages = folder.list(ListRequest {
        prefixes: vec![format!("{COPIES}/"), format!("{CHUNKS}/")],
        ..ListRequest::default()
    });
    while let Some(page) = pages.try_next().await? {
        // Anything else is the log, or was put there by someone else.
        let may_be_orphan = |key: &&str| {
            key.contains("/.draft-") || (key.ends_with(".parquet") && !key.contains("/_delta_log/"))
        };
        let old = (0..page.len())
            .filter(|&row| page.modified(row) < cutoff)
            .map(|row| page.key(row));
        orphans.extend(old.filter(may_be_orphan).map(String::from));
    }
    let latest = manifest.latest_existing().await?;
    latest.referenced().for_each(|key| _ = orphans.remove(&key));
    drop_referenced(manifest, 0, &mut orphans).await?;
    if !orphans.is_empty() && !dry_run {
        // A writer may be about to commit one of these. After this commit it can't, and starts over.
        if manifest
            .commit(&Edit::new(manifest, Operation::RemoveOrphanFiles, &latest))
            .await?
            .is_some()
        {
            drop_referenced(manifest, latest.version, &mut orphans).await?;
            folder.delete(orphans.iter().cloned().collect()).await?;
        }
    }
    Ok(orphans
        .iter()
        .map(|key| folder.location().file(key))
        .collect())
}

async fn drop_referenced(
    manifest: &Manifest,
    from_version: u64,
    orphans: &mut BTreeSet<String>,
) -> Result<()> {
    // If expiry deletes a version before it is read, a later one may be all that still names its files.
    let mut from = from_version;
    while !orphans.is_empty() {
        let versions = manifest.log.versions_from(from).await?;
        let (Some(&last), listed) = (versions.last(), versions.len()) else {
            break;
        };
        let (mut snapshots, mut read) = (manifest.log.read_many(versions), 0);
        while let Some(snapshot) = snapshots.try_next().await? {
            snapshot
                .referenced()
                .for_each(|key| _ = orphans.remove(&key));
            read += 1;
        }
        if read == listed {
            break;
        }
        from = last;
    }
    Ok(())
}
