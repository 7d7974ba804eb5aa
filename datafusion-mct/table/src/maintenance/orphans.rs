//! Deletes a cache's files that no snapshot refers to: what failed or killed writers left.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_manifest::cache::{CHUNKS, COPIES, Edit, Manifest, Operation};
use mct_scan::dataset::Cache;
use mct_storage::ListRequest;

/// Deletes the orphans that are older than both `older_than` and the grace period. Returns their
/// full names.
pub(crate) async fn remove_orphans(
    cache: &Cache,
    older_than: DateTime<Utc>,
    dry_run: bool,
) -> Result<Vec<String>> {
    let manifest = &cache.manifest;
    let folder = manifest.log.folder();
    let cutoff = older_than
        .min(manifest.host.now() - cache.options.grace)
        .timestamp_micros();
    let mut orphans = BTreeSet::new();
    let mut pages = folder.list(ListRequest {
        prefixes: vec![format!("{COPIES}/"), format!("{CHUNKS}/")],
        ..ListRequest::default()
    });
    while let Some(page) = pages.try_next().await? {
        for row in 0..page.len() {
            if page.modified(row) < cutoff && may_be_orphan(page.key(row)) {
                orphans.insert(page.key(row).to_owned());
            }
        }
    }
    let latest = manifest.latest_existing().await?;
    for key in latest.referenced() {
        orphans.remove(&key);
    }
    drop_referenced(manifest, 0, &mut orphans).await?;
    if !orphans.is_empty() && !dry_run {
        // A writer may be about to commit one of these. After this commit it can't, and starts
        // over.
        let fence = Edit::new(manifest, Operation::RemoveOrphanFiles, &latest);
        if manifest.commit(&fence).await?.is_some() {
            drop_referenced(manifest, latest.version, &mut orphans).await?;
            folder.delete(orphans.iter().cloned().collect()).await?;
        }
    }
    Ok(orphans
        .iter()
        .map(|key| folder.location().file(key))
        .collect())
}

/// Whether a writer of the cache could have left this file. Anything else is the log, or was put
/// there by someone else.
fn may_be_orphan(key: &str) -> bool {
    key.contains("/.draft-") || (key.ends_with(".parquet") && !key.contains("/_delta_log/"))
}

/// Removes from `orphans` the files that any snapshot since `from_version` refers to.
async fn drop_referenced(
    manifest: &Manifest,
    from_version: u64,
    orphans: &mut BTreeSet<String>,
) -> Result<()> {
    // If expiry deletes a version before it is read, a later one may be all that still names its
    // files.
    let mut from = from_version;
    while !orphans.is_empty() {
        let versions = manifest.log.versions_from(from).await?;
        let Some(&last) = versions.last() else {
            break;
        };
        let listed = versions.len();
        let mut snapshots = manifest.log.read_many(versions);
        let mut read = 0;
        while let Some(snapshot) = snapshots.try_next().await? {
            for key in snapshot.referenced() {
                orphans.remove(&key);
            }
            read += 1;
        }
        if read == listed {
            break;
        }
        from = last;
    }
    Ok(())
}
