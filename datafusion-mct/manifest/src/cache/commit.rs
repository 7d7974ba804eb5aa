//! Commits an edit, on top of whatever else was committed meanwhile if that leaves it valid.

use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use mct_common::error::{Result, bail};
use mct_common::version::FORMAT_VERSION;

use super::log::AppendOutcome;
use super::{Changes, Chunk, CopySet, Manifest, Operation, Snapshot};

/// A change to a cache, whose new files have been written but are not committed yet.
#[derive(Debug)]
pub struct Edit {
    pub operation: Operation,
    /// The snapshot that the edit was worked out from.
    pub base: Arc<Snapshot>,
    pub removed: Vec<Arc<Chunk>>,
    pub added: Vec<Arc<Chunk>>,
    pub removed_copies: Vec<Arc<CopySet>>,
    pub added_copies: Option<Arc<CopySet>>,
    pub changes: Changes,
    /// Whether upkeep will expire snapshots after this commit, which the snapshot then records.
    pub sweeps: bool,
    pub began: StartTime,
}

/// When the work behind an edit began.
#[derive(Debug, Clone, Copy)]
pub struct StartTime {
    /// By the application's clock. A full refresh records this as the time of its listing.
    pub by_clock: DateTime<Utc>,
    /// For measuring how long the work took.
    pub(super) instant: Instant,
}

impl StartTime {
    pub fn now(manifest: &Manifest) -> Self {
        Self {
            by_clock: manifest.host.now(),
            instant: Instant::now(),
        }
    }
}

impl Edit {
    /// An edit that begins now, and changes nothing yet.
    pub fn new(manifest: &Manifest, operation: Operation, base: &Arc<Snapshot>) -> Self {
        Self {
            operation,
            base: Arc::clone(base),
            removed: Vec::new(),
            added: Vec::new(),
            removed_copies: Vec::new(),
            added_copies: None,
            changes: Changes::default(),
            sweeps: false,
            began: StartTime::now(manifest),
        }
    }

    /// Whether the commits between the edit's base and `latest` leave it valid.
    fn still_applies(&self, latest: &Snapshot) -> bool {
        // Two refreshes always conflict, so that each one's listing began after the last committed.
        if self.operation.is_refresh() && latest.refreshes != self.base.refreshes {
            return false;
        }
        // An orphan removal may have deleted the files that this edit wrote.
        let writes_files = !self.added.is_empty() || self.added_copies.is_some();
        if writes_files && latest.fence != self.base.fence {
            return false;
        }
        let is_live = |set: &Arc<CopySet>| {
            let mut live = latest.copies.iter();
            live.any(|live| live.ids == set.ids && live.sources == set.sources)
        };
        self.removed.iter().all(|chunk| latest.holds(chunk))
            && self.removed_copies.iter().all(is_live)
    }

    /// The snapshot that follows `latest`.
    fn apply(&self, latest: &Snapshot, now: DateTime<Utc>) -> Snapshot {
        // Commit times must rise even if a clock doesn't, because time travel searches by them.
        let earliest_time = latest.committed_at + TimeDelta::microseconds(1);
        let mut next = Snapshot {
            format_version: FORMAT_VERSION,
            version: latest.version + 1,
            commit_id: new_commit_id(),
            parent_id: Some(latest.commit_id.clone()),
            committed_at: whole_micros(now).max(earliest_time),
            operation: self.operation,
            duration_ms: self.began.instant.elapsed().as_millis() as u64,
            changes: self.changes,
            ..latest.clone()
        };
        if self.operation.is_refresh() {
            next.refreshes += 1;
        }
        if self.operation == Operation::Refresh {
            next.refreshed_at = Some(self.began.by_clock);
            next.last_full_refresh = next.refreshes;
        }
        if self.operation == Operation::RemoveOrphanFiles {
            next.fence += 1;
        }
        if self.sweeps {
            next.previous_sweep = Some(latest.swept_at);
            next.swept_at = now;
        }
        self.replace_chunks(&mut next);
        self.replace_copies(&mut next);
        next
    }

    fn replace_chunks(&self, next: &mut Snapshot) {
        let is_removed = |chunk: &Chunk| self.removed.iter().any(|it| it.name == chunk.name);
        next.chunks.retain(|chunk| !is_removed(chunk));
        next.chunks.extend(self.added.iter().cloned());
        next.chunks.sort_by(|a, b| a.first_key.cmp(&b.first_key));
    }

    /// Also drops the sets that no file refers to any more, so the chunks must be replaced first.
    fn replace_copies(&self, next: &mut Snapshot) {
        let is_removed = |set: &CopySet| self.removed_copies.iter().any(|it| it.ids == set.ids);
        let mut copies = std::mem::take(&mut next.copies);
        copies.retain(|set| !is_removed(set));
        copies.extend(self.added_copies.clone());
        copies.retain(|set| next.total(|chunk| chunk.files_in(set)) > 0);
        next.copies = copies;
    }
}

fn new_commit_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Commit times are shown in microseconds, and time travel to a shown time must find its commit.
fn whole_micros(time: DateTime<Utc>) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time.timestamp_micros()).unwrap_or(time)
}

impl Manifest {
    /// Makes the cache, unless another process just has. The caller must have checked that the
    /// store honours create-only writes, as `Folder::create_marker` does.
    pub async fn create(&self) -> Result<Arc<Snapshot>> {
        let now = whole_micros(self.host.now());
        let first = Arc::new(Snapshot {
            format_version: FORMAT_VERSION,
            commit_id: new_commit_id(),
            committed_at: now,
            swept_at: now,
            ..Default::default()
        });
        match self.log.append(None, &first).await? {
            AppendOutcome::Committed => Ok(first),
            AppendOutcome::Taken | AppendOutcome::Expired => self.latest_existing().await,
        }
    }

    /// The latest snapshot. It fails as `NotFound` if there is no cache.
    pub async fn latest_existing(&self) -> Result<Arc<Snapshot>> {
        match self.log.latest().await? {
            Some(latest) => Ok(latest),
            None => bail!(
                NotFound,
                "the table's cache is gone: the table was dropped meanwhile"
            ),
        }
    }

    /// Commits an edit on top of the latest snapshot. Returns `None` if another commit has made it
    /// invalid, so that it must be worked out again.
    ///
    /// After an error the commit may have happened, so its files are left to orphan removal.
    pub async fn commit(&self, edit: &Edit) -> Result<Option<Arc<Snapshot>>> {
        while let Some(latest) = self.log.latest().await?
            && edit.still_applies(&latest)
        {
            let next = Arc::new(edit.apply(&latest, self.host.now()));
            match self.log.append(Some(&latest), &next).await? {
                AppendOutcome::Committed => return Ok(Some(next)),
                AppendOutcome::Taken => {}
                // An expiry may have read this commit and deleted its files, so they can't be
                // committed again. A refresh starts over by itself.
                AppendOutcome::Expired if edit.operation.is_refresh() => return Ok(None),
                AppendOutcome::Expired => bail!(
                    Conflict,
                    "the cache's snapshots were expired while this change was committed. \
                     Run it again"
                ),
            }
        }
        let written = edit.added.iter().map(|chunk| chunk.key()).collect();
        self.discard(written).await;
        Ok(None)
    }

    /// Deletes copies that were never committed.
    pub async fn discard_copies(&self, copies: &CopySet) {
        self.discard(copies.keys().collect()).await;
    }

    async fn discard(&self, keys: Vec<String>) {
        if let Err(error) = self.log.folder().delete(keys).await {
            tracing::warn!("left for orphan removal: {error}");
        }
    }
}
