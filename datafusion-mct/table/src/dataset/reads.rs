//! What one statement has read. Its scans agree with each other, and its writes can check what they rest on.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::{and, not, or};
use futures::TryStreamExt;
use itertools::Itertools;
use mct_common::error::{Error, Result, bail, error};
use mct_manifest::cache::{Snapshot, Wanted};
use mct_manifest::layout::{Listing, Scope};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Dataset;

#[derive(Default)]
pub struct Reads {
    /// By table id.
    snapshots: Mutex<HashMap<String, Arc<OnceCell<Arc<Snapshot>>>>>,
    /// By location. A folder is listed by one scan at a time, so that each can follow those before it.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    scans: Mutex<Vec<Read>>,
}

/// One scan of a table as it now stands.
#[derive(Clone)]
pub struct Read {
    pub dataset: Arc<Dataset>,
    pub scope: Scope,
    pub files: Seen,
}

#[derive(Clone)]
pub enum Seen {
    Listed(Arc<Listing>),
    Cached(Arc<Snapshot>),
}

impl fmt::Debug for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reads")
    }
}

impl Reads {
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
        let cell = Arc::clone(
            self.snapshots
                .lock()
                .entry(dataset.definition.id.clone())
                .or_default(),
        );
        let snapshot = Arc::clone(cell.get_or_try_init(|| open).await?);
        let files = Seen::Cached(Arc::clone(&snapshot));
        self.scans.lock().push(Read {
            dataset: Arc::clone(dataset),
            scope,
            files,
        });
        Ok(snapshot)
    }

    /// A plain table's files. Where an earlier scan has listed them, they are the ones that it saw.
    pub async fn listing(&self, dataset: &Arc<Dataset>, scope: Scope) -> Result<Arc<Listing>> {
        let turn = Arc::clone(
            self.turns
                .lock()
                .entry(dataset.location.to_string())
                .or_default(),
        );
        let _turn = turn.lock().await;
        let of_folder = |read: Read| match read.files {
            Seen::Listed(listing) if read.dataset.location == dataset.location => {
                Some((read.dataset, read.scope, listing))
            }
            _ => None,
        };
        let mut earlier = self.scans().into_iter().filter_map(of_folder).collect_vec();
        let as_of = earlier.first().map(|(.., listing)| listing.as_of);
        earlier.retain(|(other, ..)| {
            other.layout.keys == dataset.layout.keys
                && other.layout.has_same_folders(&dataset.layout)
        });

        let listing = match earlier
            .iter()
            .find(|(_, scope, _)| scope.partitions.is_none())
        {
            Some((.., whole)) if scope.partitions.is_none() => Arc::clone(whole),
            Some((.., whole)) => Arc::new(whole.filter(dataset.memory_pool(), |files| {
                scope.covers(&dataset.layout, files)
            })?),
            None => {
                let mut listing = dataset
                    .list(
                        &Scope {
                            as_of,
                            ..scope.clone()
                        },
                        None,
                    )
                    .await?;
                for (_, its_scope, its_listing) in &earlier {
                    listing =
                        as_seen_before(dataset, (&scope, &listing), (its_scope, its_listing))?;
                }
                Arc::new(listing)
            }
        };
        if as_of.is_none() && listing.is_of_missing_folder && dataset.definition.location.is_some()
        {
            let (name, location) = (&dataset.name, &dataset.location);
            dataset.host().notice(format!(
                "{name} is empty because its folder {location} does not exist"
            ));
        }
        let files = Seen::Listed(Arc::clone(&listing));
        self.scans.lock().push(Read {
            dataset: Arc::clone(dataset),
            scope,
            files,
        });
        Ok(listing)
    }

    /// Refuses an overwrite whose source has no rows only because it isn't there. The target itself may be new.
    pub async fn check_sources_exist(&self, target: Option<&Dataset>) -> Result<()> {
        for read in self.scans() {
            read.absence(target).await?.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

impl Read {
    async fn finds_files_in(&self, snapshot: &Snapshot) -> Result<bool> {
        let mut slices = self
            .dataset
            .cached()?
            .manifest
            .read(snapshot.chunks.clone(), Wanted::listed([]));
        while let Some(slice) = slices.try_next().await? {
            if self
                .scope
                .covers(&self.dataset.layout, &slice.files)?
                .true_count()
                > 0
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn absence(&self, target: Option<&Dataset>) -> Result<Option<Error>> {
        let Dataset {
            name,
            location,
            definition,
            ..
        } = &*self.dataset;
        let is_target = target.is_some_and(|target| target.location == *location);
        Ok(match &self.files {
            // Other partitions may have been refreshed by themselves.
            Seen::Cached(snapshot)
                if snapshot.last_full_refresh == 0 && !self.finds_files_in(snapshot).await? =>
            {
                Some(error!(
                    Stale,
                    "the overwrite reads {name}, whose cache has never been refreshed in full. Nothing changed. Run: {}",
                    self.dataset.refresh_statement()
                ))
            }
            Seen::Listed(listing)
                if listing.is_of_missing_folder && definition.location.is_some() && !is_target =>
            {
                Some(error!(
                    NotFound,
                    "the overwrite reads {name}, whose folder {location} does not exist. Nothing changed"
                ))
            }
            _ => None,
        })
    }
}

/// Leaves out the files that other engines have added to partitions which were listed before.
fn as_seen_before(
    dataset: &Dataset,
    later: (&Scope, &Listing),
    earlier: (&Scope, &Listing),
) -> Result<Listing> {
    let mut seen_again = 0;
    let kept = later
        .1
        .filter(dataset.memory_pool(), |files| -> Result<BooleanArray> {
            let in_both = earlier.0.covers(&dataset.layout, files)?;
            let seen = and(&in_both, &earlier.1.holds(files)?)?;
            seen_again += seen.true_count();
            Ok(or(&not(&in_both)?, &seen)?)
        })?;
    let mut seen_before = 0;
    for files in earlier.1.files.pages() {
        seen_before += later.0.covers(&dataset.layout, &files?)?.true_count();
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
