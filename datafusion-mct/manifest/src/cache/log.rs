//! Finds, reads and appends a cache's commits.
//!
//! The commits are a Delta log, and a [`NumberedLog`] whose numbers are the versions. Expiry
//! deletes them oldest first, and never the latest. `time_travel` has the look-ups of old versions.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use mct_common::error::{Result, bail};
use mct_storage::{EntryName, Folder, NumberedLog};
use parking_lot::Mutex;

use super::Snapshot;
use super::delta::{
    COMMIT_NAMING, LOG_FOLDER, checkpoint_name, decode_commit, encode_checkpoint, encode_commit,
};

/// The Delta table, below the cache's folder.
pub const CHUNKS: &str = "manifest";
/// The compacted copies. They are beside the Delta table, so that no Delta tool vacuums them.
pub const COPIES: &str = "copies";
/// Holds a recent version, from which the search for the latest starts.
const HINT: &str = "latest";
/// Holds the oldest version that may be queried. Older ones stay for the grace period.
const HORIZON: &str = "oldest";

/// Other Delta readers replay at most this many commits.
const COMMITS_PER_CHECKPOINT: u64 = 50;
/// A hint costs a request to write, and one that is a few versions old is just as good.
const COMMITS_PER_HINT: u64 = 8;
/// Only a store that lists files and doesn't return them makes a search fail this often.
const MAX_SEARCHES: usize = 100;
const CONCURRENT_READS: usize = 32;

/// What became of a commit.
pub(super) enum AppendOutcome {
    Committed,
    /// Another writer has the version.
    Taken,
    /// The version has expired. It may have been another writer's, whose file had been deleted.
    Expired,
}

/// One cache's commits.
#[derive(Debug)]
pub struct Log {
    table_id: String,
    folder: Folder,
    commits: NumberedLog,
    /// The latest snapshot that this process has seen, which needn't be read again.
    last_seen: Mutex<Option<Arc<Snapshot>>>,
}

impl Log {
    pub fn new(table_id: &str, folder: Folder) -> Self {
        Self {
            table_id: table_id.into(),
            commits: NumberedLog::new(folder.child(CHUNKS).child(LOG_FOLDER), COMMIT_NAMING),
            folder,
            last_seen: Mutex::default(),
        }
    }

    /// The folder that holds all of the cache.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The version in the hint or the horizon, or 0 if the file is absent or damaged.
    async fn read_version_file(&self, key: &str) -> Result<u64> {
        let content = self.folder.get(key).await?.unwrap_or_default();
        let text = str::from_utf8(&content).unwrap_or_default();
        Ok(text.trim().parse().unwrap_or(0))
    }

    /// The oldest version that may be queried.
    pub async fn horizon(&self) -> Result<u64> {
        self.read_version_file(HORIZON).await
    }

    pub async fn set_horizon(&self, version: u64) -> Result<()> {
        self.folder.put(HORIZON, version.to_string().into()).await
    }

    fn remember(&self, snapshot: &Arc<Snapshot>) {
        let mut last_seen = self.last_seen.lock();
        let last_version = last_seen.as_ref().map(|last| last.version);
        if last_version < Some(snapshot.version) {
            *last_seen = Some(Arc::clone(snapshot));
        }
    }

    /// `None` if the cache has not been made, or has been dropped.
    pub async fn latest(&self) -> Result<Option<Arc<Snapshot>>> {
        let last_seen = self.last_seen.lock().clone();
        let mut from = match &last_seen {
            Some(snapshot) => snapshot.version,
            None => self.read_version_file(HINT).await?,
        };
        for _ in 0..MAX_SEARCHES {
            let version = match self.last_version(from).await? {
                Some(version) => version,
                // The starting point was ahead of the log, as after a restore from a backup.
                None if from > 0 => {
                    from = 0;
                    continue;
                }
                None => {
                    *self.last_seen.lock() = None;
                    return Ok(None);
                }
            };
            if let Some(snapshot) = &last_seen
                && snapshot.version == version
            {
                return Ok(last_seen);
            }
            // A commit that has gone by the time it is read has a successor, so search again.
            if let Some(snapshot) = self.read(version).await? {
                self.remember(&snapshot);
                return Ok(Some(snapshot));
            }
        }
        bail!(
            Storage,
            "{} lists commits that can't be read",
            self.commits.folder().location()
        )
    }

    async fn last_version(&self, from: u64) -> Result<Option<u64>> {
        // Commits are deleted oldest first, so one without a successor is the latest. The exception
        // is an expired version that a stalled writer has made again, which is below the horizon.
        if let Some(last) = self.commits.last_on_disk(from)
            && last >= self.horizon().await?
        {
            return Ok(Some(last));
        }
        Ok(self.versions_from(from).await?.last().copied())
    }

    /// The versions from this one on whose commits exist, oldest first.
    pub async fn versions_from(&self, version: u64) -> Result<Vec<u64>> {
        let entries = self.commits.list_from(version).await?;
        let versions = entries
            .iter()
            .filter_map(|entry| COMMIT_NAMING.number_of(&entry.name));
        Ok(versions.collect())
    }

    /// `None` if the version's commit doesn't exist.
    pub async fn read(&self, version: u64) -> Result<Option<Arc<Snapshot>>> {
        let name = COMMIT_NAMING.entry(version);
        let Some(commit) = self.commits.read(&name).await? else {
            return Ok(None);
        };
        match decode_commit(&commit) {
            Ok(snapshot) => Ok(Some(Arc::new(snapshot))),
            Err(error) => Err(error.about(self.commits.file_name(&name))),
        }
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
            .buffered(CONCURRENT_READS)
            .filter_map(|found| future::ready(found.transpose()))
            .boxed()
    }

    /// Commits `snapshot` after `before`.
    pub(super) async fn append(
        &self,
        before: Option<&Snapshot>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<AppendOutcome> {
        let name = COMMIT_NAMING.entry(snapshot.version);
        let commit = encode_commit(&self.table_id, before, snapshot)?;
        if !self.commits.append(&name, commit).await? {
            return Ok(AppendOutcome::Taken);
        }
        if !self.is_in_history(snapshot).await? {
            self.commits.delete(&[name]).await?;
            return Ok(AppendOutcome::Expired);
        }
        self.remember(snapshot);
        if let Err(error) = self.write_shortcuts(snapshot).await {
            tracing::warn!("after committing version {}: {error}", snapshot.version);
        }
        Ok(AppendOutcome::Committed)
    }

    /// A create-only write also succeeds where an expiry has freed the name. The latest commit is
    /// never deleted, so in that case there are later ones, which don't descend from this.
    async fn is_in_history(&self, snapshot: &Snapshot) -> Result<bool> {
        if self.versions_from(snapshot.version + 1).await?.is_empty() {
            return Ok(true);
        }
        let Some(next) = self.read(snapshot.version + 1).await? else {
            return Ok(false);
        };
        let parent = next.parent_id.as_ref();
        Ok(parent.is_none_or(|parent| *parent == snapshot.commit_id))
    }

    /// Writes a checkpoint and a hint, if they are due. The cache can be read without either, so
    /// their failure doesn't undo a commit.
    async fn write_shortcuts(&self, snapshot: &Snapshot) -> Result<()> {
        let version = snapshot.version;
        if version == 0 {
            return Ok(());
        }
        if version.is_multiple_of(COMMITS_PER_CHECKPOINT) {
            self.write_checkpoint(snapshot).await?;
        }
        if version.is_multiple_of(COMMITS_PER_HINT) {
            self.folder.put(HINT, version.to_string().into()).await?;
        }
        Ok(())
    }

    async fn write_checkpoint(&self, snapshot: &Snapshot) -> Result<()> {
        let content = encode_checkpoint(&self.table_id, snapshot)?;
        let name = checkpoint_name(snapshot.version);
        self.commits.overwrite(&name, content).await
    }

    /// Deletes every commit but the latest, so that none of them can pass for the latest while the
    /// cache is being deleted.
    pub async fn delete_history(&self) -> Result<()> {
        let versions = self.versions_from(0).await?;
        let mut names = Vec::from_iter(versions.into_iter().map(|it| COMMIT_NAMING.entry(it)));
        names.pop();
        self.commits.delete(&names).await
    }

    /// The commits and checkpoints before a version, oldest first.
    pub async fn files_before(&self, version: u64) -> Result<Vec<EntryName>> {
        let entries = self.commits.list_from(0).await?;
        let names = entries.into_iter().map(|entry| entry.name);
        Ok(names.filter(|name| name.number < version).collect())
    }

    /// Deletes what [`Self::files_before`] gave, and leaves `oldest` readable by any Delta reader.
    pub async fn truncate(&self, oldest: &Snapshot, files_before: Vec<EntryName>) -> Result<()> {
        self.write_checkpoint(oldest).await?;
        self.commits.delete(&files_before).await
    }
}
