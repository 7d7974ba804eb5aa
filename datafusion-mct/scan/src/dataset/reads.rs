//! What one statement has read. Its scans agree with each other, and its writes can check what they
//! rest on.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::{and, not, or};
use futures::TryStreamExt;
use mct_common::error::{Result, bail};
use mct_manifest::cache::{Snapshot, Wanted};
use mct_manifest::layout::{Listing, Scope};
use mct_storage::{FileList, Location};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Dataset;

/// The snapshots and listings that a statement's scans have used so far.
#[derive(Default)]
pub struct Reads {
    /// By table id.
    snapshots: Mutex<HashMap<String, Arc<OnceCell<Arc<Snapshot>>>>>,
    /// By location. A folder is listed by one scan at a time, so that each can follow those before
    /// it.
    listing_locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    scans: Mutex<Vec<Read>>,
}

/// One scan of a table as it now stands.
#[derive(Clone)]
pub struct Read {
    pub dataset: Arc<Dataset>,
    pub scope: Scope,
    pub files: Seen,
}

/// Where a scan found its files.
#[derive(Clone)]
pub enum Seen {
    Listed(Arc<Listing>),
    Cached(Arc<Snapshot>),
}

/// An earlier scan of a plain table.
struct ListedRead {
    dataset: Arc<Dataset>,
    scope: Scope,
    listing: Arc<Listing>,
}

impl fmt::Debug for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reads")
    }
}

impl Reads {
    /// The statement's scans, in the order in which they were planned.
    pub fn scans(&self) -> Vec<Read> {
        self.scans.lock().clone()
    }

    /// A cached table's snapshot. Only the statement's first scan of it calls `open`.
    pub async fn snapshot(
        &self,
        dataset: &Arc<Dataset>,
        scope: Scope,
        open: impl Future<Output = Result<Arc<Snapshot>>>,
    ) -> Result<Arc<Snapshot>> {
        let id = dataset.definition.id.clone();
        let cell = Arc::clone(self.snapshots.lock().entry(id).or_default());
        let snapshot = Arc::clone(cell.get_or_try_init(|| open).await?);
        self.record(dataset, scope, Seen::Cached(Arc::clone(&snapshot)));
        Ok(snapshot)
    }

    /// A plain table's files. Where an earlier scan has listed them, they are the ones that it saw.
    pub async fn listing(&self, dataset: &Arc<Dataset>, scope: Scope) -> Result<Arc<Listing>> {
        let location = dataset.location.to_string();
        let lock = Arc::clone(self.listing_locks.lock().entry(location).or_default());
        let _guard = lock.lock().await;

        let mut earlier = self.listings_of(&dataset.location);
        // Every scan of the folder sees the writes that the first one saw.
        let as_of = earlier.first().map(|read| read.listing.as_of);
        earlier.retain(|read| {
            let layout = &read.dataset.layout;
            layout.keys == dataset.layout.keys && layout.has_same_folders(&dataset.layout)
        });

        let whole = earlier.iter().find(|read| read.scope.partitions.is_none());
        let listing = match whole {
            Some(whole) if scope.partitions.is_none() => Arc::clone(&whole.listing),
            Some(whole) => {
                let in_scope = |files: &FileList| scope.covers(&dataset.layout, files);
                Arc::new(whole.listing.filter(dataset.memory_pool(), in_scope)?)
            }
            None => {
                let pinned = Scope {
                    as_of,
                    ..scope.clone()
                };
                let mut listing = dataset.list(&pinned, None).await?;
                for read in &earlier {
                    listing = as_seen_before(dataset, &scope, &listing, read)?;
                }
                Arc::new(listing)
            }
        };
        let is_external = dataset.definition.location.is_some();
        if as_of.is_none() && listing.is_of_missing_folder && is_external {
            dataset.host().notice(format!(
                "{} is empty because its folder {} does not exist",
                dataset.name, dataset.location
            ));
        }
        self.record(dataset, scope, Seen::Listed(Arc::clone(&listing)));
        Ok(listing)
    }

    fn record(&self, dataset: &Arc<Dataset>, scope: Scope, files: Seen) {
        self.scans.lock().push(Read {
            dataset: Arc::clone(dataset),
            scope,
            files,
        });
    }

    /// The earlier scans that listed this folder.
    fn listings_of(&self, location: &Location) -> Vec<ListedRead> {
        let mut listed = Vec::new();
        for Read {
            dataset,
            scope,
            files,
        } in self.scans()
        {
            if let Seen::Listed(listing) = files
                && dataset.location == *location
            {
                listed.push(ListedRead {
                    dataset,
                    scope,
                    listing,
                });
            }
        }
        listed
    }

    /// Refuses an overwrite whose source has no rows only because it isn't there. The target itself
    /// may be new.
    pub async fn check_sources_exist(&self, target: Option<&Dataset>) -> Result<()> {
        for read in self.scans() {
            read.check_source_exists(target).await?;
        }
        Ok(())
    }
}

impl Read {
    /// Whether the snapshot has any file in this scan's scope.
    async fn finds_files_in(&self, snapshot: &Snapshot) -> Result<bool> {
        let manifest = &self.dataset.cached()?.manifest;
        let mut slices = manifest.read(snapshot.chunks.clone(), Wanted::listed([]));
        while let Some(slice) = slices.try_next().await? {
            let in_scope = self.scope.covers(&self.dataset.layout, &slice.files)?;
            if in_scope.true_count() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn check_source_exists(&self, target: Option<&Dataset>) -> Result<()> {
        let Dataset {
            name,
            location,
            definition,
            ..
        } = &*self.dataset;
        let is_target = target.is_some_and(|target| target.location == *location);
        match &self.files {
            // Other partitions may have been refreshed by themselves.
            Seen::Cached(snapshot)
                if snapshot.last_full_refresh == 0 && !self.finds_files_in(snapshot).await? =>
            {
                bail!(
                    Stale,
                    "the overwrite reads {name}, whose cache has never been refreshed in full. \
                     Nothing changed. Run: {}",
                    self.dataset.refresh_statement()
                )
            }
            Seen::Listed(listing)
                if listing.is_of_missing_folder && definition.location.is_some() && !is_target =>
            {
                bail!(
                    NotFound,
                    "the overwrite reads {name}, whose folder {location} does not exist. Nothing \
                     changed"
                )
            }
            _ => Ok(()),
        }
    }
}

/// Leaves out the files that other engines have added to partitions which were listed before. Fails
/// if a file that was listed then has changed or gone.
fn as_seen_before(
    dataset: &Dataset,
    scope: &Scope,
    listing: &Listing,
    earlier: &ListedRead,
) -> Result<Listing> {
    let mut seen_again = 0;
    let kept = listing.filter(dataset.memory_pool(), |files| -> Result<BooleanArray> {
        let in_both = earlier.scope.covers(&dataset.layout, files)?;
        let seen = and(&in_both, &earlier.listing.holds(files)?)?;
        seen_again += seen.true_count();
        Ok(or(&not(&in_both)?, &seen)?)
    })?;
    let mut seen_before = 0;
    for files in earlier.listing.files.pages() {
        seen_before += scope.covers(&dataset.layout, &files?)?.true_count();
    }
    if seen_again < seen_before {
        bail!(
            Stale,
            "files of {} changed or went while the statement was planned. Run it again",
            dataset.name
        );
    }
    Ok(kept)
}
