//! Finds and reads a cache's commits.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use mct_common::error::{Result, bail, error};
use mct_storage::{FileList, Folder, KeyRange, ListRequest};
use parking_lot::Mutex;

use super::Snapshot;
use super::delta::{checkpoint_name, commit_name, decode_commit, encode_checkpoint, encode_commit};

/// The Delta table, under the cache's folder.
pub const CHUNKS: &str = "manifest";
/// Beside it, where no Delta tool takes them for strays.
pub const COPIES: &str = "copies";
/// Holds a recent version, to start the search for the latest from.
const HINT: &str = "latest";
/// Holds the oldest version that may be queried. Older ones linger for the grace period.
const HORIZON: &str = "oldest";
const COMMITS_PER_CHECKPOINT: u64 = 50;

/// What became of a commit.
pub(super) enum Appended {
    Yes,
    /// Another writer has the version.
    Taken,
    /// The version has expired. It may have been another writer's, whose file had been deleted.
    Expired,
}

#[derive(Debug)]
pub struct Log {
    table_id: String,
    folder: Folder,
    commits: Folder,
    last_seen: Mutex<Option<Arc<Snapshot>>>,
}

impl Log {
    pub fn new(table_id: &str, folder: Folder) -> Self {
        Self {
            table_id: table_id.into(),
            commits: folder.child(CHUNKS).child("_delta_log"),
            folder,
            last_seen: Mutex::default(),
        }
    }

    /// Holds all of the cache.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    async fn number_in(&self, key: &str) -> Result<Option<u64>> {
        Ok(self
            .folder
            .get(key)
            .await?
            .and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok()))
    }

    fn remember(&self, snapshot: &Arc<Snapshot>) {
        let mut last_seen = self.last_seen.lock();
        if last_seen
            .as_ref()
            .is_none_or(|last| last.version < snapshot.version)
        {
            *last_seen = Some(Arc::clone(snapshot));
        }
    }

    /// `None` if the cache has not been made, or has been dropped.
    pub async fn latest(&self) -> Result<Option<Arc<Snapshot>>> {
        let last_seen = self.last_seen.lock().clone();
        let mut from = match &last_seen {
            Some(snapshot) => snapshot.version,
            None => self.number_in(HINT).await?.unwrap_or(0),
        };
        // The latest commit is never deleted, so one that has gone by the time it is read has a successor.
        for _ in 0..100 {
            let Some(version) = self.last_version(from).await? else {
                if std::mem::take(&mut from) > 0 {
                    continue;
                }
                *self.last_seen.lock() = None;
                return Ok(None);
            };
            if let Some(snapshot) = last_seen
                .as_ref()
                .filter(|snapshot| snapshot.version == version)
            {
                return Ok(Some(Arc::clone(snapshot)));
            }
            if let Some(snapshot) = self.read(version).await? {
                self.remember(&snapshot);
                return Ok(Some(snapshot));
            }
        }
        bail!(
            Storage,
            "{} lists commits that can't be read",
            self.commits.location()
        )
    }

    async fn last_version(&self, from: u64) -> Result<Option<u64>> {
        // A disk can't start a listing at a name. There, commits are deleted oldest first,
        // so one that still exists after its successor didn't is the latest, unless a stalled writer made it again.
        if self.commits.is_local() {
            let exists = |version| self.commits.exists_on_disk(&commit_name(version));
            let last = (from..)
                .find(|version| !exists(version + 1))
                .unwrap_or(from);
            if exists(last) && last >= self.horizon().await? {
                return Ok(Some(last));
            }
        }
        Ok(self.versions_from(from).await?.last().copied())
    }

    /// The log's files, from those of one version on.
    pub async fn files_from(&self, version: u64) -> Result<Vec<FileList>> {
        let range = KeyRange {
            after: Some(format!("{version:020}")),
            through: None,
        };
        self.commits
            .list_all(ListRequest {
                range,
                ..ListRequest::default()
            })
            .await
    }

    /// The versions whose commits exist, oldest first.
    pub async fn versions_from(&self, version: u64) -> Result<Vec<u64>> {
        let pages = self.files_from(version).await?;
        Ok(pages
            .iter()
            .flat_map(FileList::keys)
            .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
            .collect())
    }

    pub async fn read(&self, version: u64) -> Result<Option<Arc<Snapshot>>> {
        let name = commit_name(version);
        let decoded = self
            .commits
            .get(&name)
            .await?
            .map(|commit| decode_commit(&commit).map(Arc::new))
            .transpose();
        decoded.map_err(|error| error.about(self.commits.location().file(&name)))
    }

    /// Those of the versions that still exist, in the order given.
    pub fn read_many(
        self: &Arc<Self>,
        versions: Vec<u64>,
    ) -> BoxStream<'static, Result<Arc<Snapshot>>> {
        let log = Arc::clone(self);
        let read = move |version| {
            let log = Arc::clone(&log);
            async move { log.read(version).await }
        };
        stream::iter(versions)
            .map(read)
            .buffered(32)
            .filter_map(|found| std::future::ready(found.transpose()))
            .boxed()
    }

    /// The versions that may be queried, oldest first.
    pub async fn live_versions(&self) -> Result<Vec<u64>> {
        self.versions_from(self.horizon().await?).await
    }

    pub async fn horizon(&self) -> Result<u64> {
        Ok(self.number_in(HORIZON).await?.unwrap_or(0))
    }

    pub async fn set_horizon(&self, version: u64) -> Result<()> {
        self.folder.put(HORIZON, version.to_string().into()).await
    }

    /// The last of `versions` that was committed by `time`, and so was current then.
    pub async fn current_at(&self, versions: &[u64], time: DateTime<Utc>) -> Result<Option<u64>> {
        let (mut low, mut high) = (0, versions.len());
        while low < high {
            let middle = low.midpoint(high);
            if self
                .read(versions[middle])
                .await?
                .is_none_or(|snapshot| snapshot.committed_at <= time)
            {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low.checked_sub(1).map(|index| versions[index]))
    }

    pub async fn as_of_version(&self, version: u64) -> Result<Arc<Snapshot>> {
        if version >= self.horizon().await?
            && let Some(snapshot) = self.read(version).await?
        {
            return Ok(snapshot);
        }
        let live = self.live_versions().await?;
        let (first, last) = (live.first().unwrap_or(&0), live.last().unwrap_or(&0));
        let what = if version < *first {
            "has expired"
        } else {
            "does not exist"
        };
        bail!(
            NotFound,
            "version {version} {what}. The cache has versions {first} to {last}"
        )
    }

    pub async fn as_of_time(&self, time: DateTime<Utc>) -> Result<Arc<Snapshot>> {
        let live = self.live_versions().await?;
        if let Some(version) = self.current_at(&live, time).await? {
            return self.as_of_version(version).await;
        }
        let oldest = self
            .as_of_version(live.first().copied().unwrap_or(0))
            .await?;
        let why = if oldest.version == 0 {
            "the table did not exist yet"
        } else {
            "earlier ones have expired"
        };
        Err(error!(
            NotFound,
            "{time} is before the oldest snapshot, of {}: {why}", oldest.committed_at
        ))
    }

    /// Commits `snapshot` after `before`.
    pub(super) async fn append(
        &self,
        before: Option<&Snapshot>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Appended> {
        let name = commit_name(snapshot.version);
        if !self
            .commits
            .create(&name, encode_commit(&self.table_id, before, snapshot)?)
            .await?
        {
            return Ok(Appended::Taken);
        }
        if !self.is_in_history(snapshot).await? {
            self.commits.delete(vec![name]).await?;
            return Ok(Appended::Expired);
        }
        self.remember(snapshot);
        // Neither is needed to read the cache, so their failure doesn't undo a commit.
        let aids = async {
            if snapshot.version > 0 && snapshot.version.is_multiple_of(COMMITS_PER_CHECKPOINT) {
                self.checkpoint(snapshot).await?;
            }
            if snapshot.version.is_multiple_of(8) && snapshot.version > 0 {
                self.folder
                    .put(HINT, snapshot.version.to_string().into())
                    .await
            } else {
                Ok(())
            }
        };
        if let Err(error) = aids.await {
            tracing::warn!("after committing version {}: {error}", snapshot.version);
        }
        Ok(Appended::Yes)
    }

    /// A create-only write also succeeds where an expiry has freed the name. The latest commit is never deleted,
    /// so then there are later ones, which don't descend from this.
    async fn is_in_history(&self, snapshot: &Snapshot) -> Result<bool> {
        if self.versions_from(snapshot.version + 1).await?.is_empty() {
            return Ok(true);
        }
        let next = self.read(snapshot.version + 1).await?;
        Ok(next.is_some_and(|next| {
            next.parent_id
                .as_ref()
                .is_none_or(|parent| *parent == snapshot.commit_id)
        }))
    }

    /// Deletes every commit but the latest, so that none of them can pass for it while the cache is deleted.
    pub async fn delete_history(&self) -> Result<()> {
        let mut versions = self.versions_from(0).await?;
        versions.pop();
        self.commits
            .delete(versions.into_iter().map(commit_name).collect())
            .await
    }

    async fn checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        self.commits
            .put(
                &checkpoint_name(snapshot.version),
                encode_checkpoint(&self.table_id, snapshot)?,
            )
            .await
    }

    /// The log's files that lie before a version, oldest first.
    pub async fn files_before(&self, version: u64) -> Result<Vec<String>> {
        let pages = self.files_from(0).await?;
        let is_older = |name: &&str| {
            name.get(..20)
                .and_then(|digits| digits.parse::<u64>().ok())
                .is_some_and(|found| found < version)
        };
        Ok(pages
            .iter()
            .flat_map(FileList::keys)
            .filter(is_older)
            .map(String::from)
            .collect())
    }

    /// Deletes those files, leaving `oldest` readable on its own.
    pub async fn truncate(&self, oldest: &Snapshot, files_before: Vec<String>) -> Result<()> {
        self.checkpoint(oldest).await?;
        self.commits.delete(files_before).await
    }
}
