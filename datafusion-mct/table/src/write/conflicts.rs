//! Keeps a write from committing on top of changes that it has not seen.

use std::collections::HashMap;

use futures::TryStreamExt;
use mct_common::error::{Result, bail};
use mct_manifest::cache::{Snapshot, Wanted};
use mct_manifest::layout::{Listing, Replacement};
use mct_scan::dataset::{Dataset, Read, Reads, Seen};

/// Fails unless the catalog still holds the table, and would read back what was written for it.
pub(super) async fn check_table_is_unchanged(dataset: &Dataset) -> Result<()> {
    let current = dataset.stored_definition().await?;
    let has_same_format =
        current.files().fingerprint()? == dataset.definition.files().fingerprint()?;
    if !has_same_format || current.cache_options()?.is_some() != dataset.cache.is_some() {
        bail!(
            Conflict,
            "{} was altered after the write was planned, and got no rows. Run it again",
            dataset.name
        );
    }
    Ok(())
}

/// Fails if what the statement read of the target's folder has changed, so that the overwrite would
/// drop unread rows.
///
/// `replacement` must have been listed first. Then every file in it is also in the listings made
/// here.
pub(super) async fn check_reads_are_current(
    target: &Dataset,
    reads: &Reads,
    replacement: &Replacement,
) -> Result<()> {
    for read in reads.scans() {
        let Some(overlap) = target.location.overlap(&read.dataset.location) else {
            continue;
        };
        let mut now = read.dataset.list(&read.scope, None).await?;
        match &read.files {
            Seen::Listed(then) if then.has_same_files(&now)? => {}
            Seen::Listed(_) => bail!(
                Conflict,
                "{} changed while the overwrite read it, so {} was left as it is. Run the \
                 statement again",
                read.dataset.name,
                target.name
            ),
            // A cache is known to be old, so only the files that would be deleted unread matter.
            Seen::Cached(snapshot) => {
                let is_replaced = |key: &str| {
                    overlap
                        .key_here(key)
                        .is_some_and(|key| replacement.removed.contains_key(&key))
                };
                now = now.filter(target.memory_pool(), |files| {
                    Ok(files.keys().map(is_replaced).map(Some).collect())
                })?;
                check_cache_holds(&read, snapshot, &now).await?;
            }
        }
    }
    Ok(())
}

/// Fails unless the snapshot holds each of the replaced files, with the same ETag.
async fn check_cache_holds(read: &Read, snapshot: &Snapshot, replaced: &Listing) -> Result<()> {
    let mut unseen = HashMap::new();
    for files in replaced.files.pages() {
        let files = files?;
        for (row, key) in files.keys().enumerate() {
            unseen.insert(key.to_owned(), files.etag(row).map(String::from));
        }
    }
    let manifest = &read.dataset.cached()?.manifest;
    let mut slices = manifest.read(snapshot.chunks.clone(), Wanted::listed(["etag"]));
    while !unseen.is_empty()
        && let Some(slice) = slices.try_next().await?
    {
        for (row, key) in slice.files.keys().enumerate() {
            if let Some(etag) = unseen.get(key)
                && etag.as_deref() == slice.files.etag(row)
            {
                unseen.remove(key);
            }
        }
    }
    if let Some(key) = unseen.keys().min() {
        bail!(
            Stale,
            "the overwrite would delete {}, which is newer than the cache that it reads. Nothing \
             changed. Run: {}",
            read.dataset.location.file(key),
            read.dataset.refresh_statement()
        );
    }
    Ok(())
}
