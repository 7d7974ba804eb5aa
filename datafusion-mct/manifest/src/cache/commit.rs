//! Commits an edit, on top of whatever else was committed meanwhile if that leaves it valid.

use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use mct_common::error::{Result, bail};
use mct_common::version::FORMAT_VERSION;

use super::log::AppendOutcome;
use super::{CHUNKS, COPIES, Changes, Chunk, CopySet, Manifest, Operation, Snapshot};

/// A change to the snapshot that it was worked out from.
#[derive(Debug)]
pub struct Edit {
    pub operation: Operation,
    pub base: Arc<Snapshot>,
    pub removed: Vec<Arc<Chunk>>,
    pub added: Vec<Arc<Chunk>>,
    pub removed_copies: Vec<Arc<CopySet>>,
    pub added_copies: Option<Arc<CopySet>>,
    pub changes: Changes,
    /// Records that upkeep is about to expire snapshots.
    pub sweeps: bool,
    pub began: (DateTime<Utc>, Instant),
}

impl Edit {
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
            began: (manifest.host.now(), Instant::now()),
        }
    }

    fn is_refresh(&self) -> bool {
        matches!(
            self.operation,
            Operation::Refresh | Operation::RefreshPartition
        )
    }

    /// Two refreshes always conflict, so each one's listing began after the one before it committed.
    fn still_applies(&self, latest: &Snapshot) -> bool {
        let has_copies = |set: &Arc<CopySet>| {
            latest
                .copies
                .iter()
                .any(|live| (&live.ids, live.sources) == (&set.ids, set.sources))
        };
        let writes_files = !self.added.is_empty() || self.added_copies.is_some();
        (!self.is_refresh() || latest.refreshes == self.base.refreshes)
            && (!writes_files || latest.fence == self.base.fence)
            && self.removed.iter().all(|chunk| latest.holds(chunk))
            && self.removed_copies.iter().all(has_copies)
    }

    fn apply(&self, latest: &Snapshot, now: DateTime<Utc>) -> Snapshot {
        let mut next = Snapshot {
            format_version: FORMAT_VERSION,
            version: latest.version + 1,
            commit_id: uuid::Uuid::new_v4().simple().to_string(),
            parent_id: Some(latest.commit_id.clone()),
            committed_at: whole_micros(now).max(latest.committed_at + TimeDelta::microseconds(1)),
            operation: self.operation,
            duration_ms: self.began.1.elapsed().as_millis() as u64,
            changes: self.changes,
            refreshes: latest.refreshes + u64::from(self.is_refresh()),
            fence: latest.fence + u64::from(self.operation == Operation::RemoveOrphanFiles),

            ..latest.clone()
        };
        if self.sweeps {
            (next.previous_sweep, next.swept_at) = (Some(latest.swept_at), now);
        }
        if self.operation == Operation::Refresh {
            (next.refreshed_at, next.last_full_refresh) = (Some(self.began.0), next.refreshes);
        }
        next.chunks.retain(|chunk| {
            !self
                .removed
                .iter()
                .any(|removed| removed.name == chunk.name)
        });
        next.chunks.extend(self.added.iter().cloned());
        next.chunks.sort_by(|a, b| a.first_key.cmp(&b.first_key));
        let mut copies = std::mem::take(&mut next.copies);
        copies.retain(|set| {
            !self
                .removed_copies
                .iter()
                .any(|removed| removed.ids == set.ids)
        });
        copies.extend(self.added_copies.clone());
        copies.retain(|set| next.total(|chunk| chunk.files_in(set)) > 0);
        next.copies = copies;
        next
    }
}

/// Commit times are shown in microseconds, and time travel to a shown time must find its commit.
fn whole_micros(time: DateTime<Utc>) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time.timestamp_micros()).unwrap_or(time)
}

impl Manifest {
    /// Makes the cache, unless another process just has.
    pub async fn create(&self) -> Result<Arc<Snapshot>> {
        // A cache may be in any store, and one that overwrites would lose commits unnoticed.
        self.log.folder().check_create_only("").await?;
        let commit_id = uuid::Uuid::new_v4().simple().to_string();
        let now = whole_micros(self.host.now());
        let first = Arc::new(Snapshot {
            format_version: FORMAT_VERSION,
            commit_id,
            committed_at: now,
            swept_at: now,
            ..Default::default()
        });
        match self.log.append(None, &first).await? {
            AppendOutcome::Committed => Ok(first),
            _ => self.latest_existing().await,
        }
    }

    pub async fn latest_existing(&self) -> Result<Arc<Snapshot>> {
        match self.log.latest().await? {
            Some(latest) => Ok(latest),
            None => bail!(
                NotFound,
                "the table's cache is gone: the table was dropped meanwhile"
            ),
        }
    }

    /// Returns `None` if another commit has made the edit invalid, so that it must be worked out again.
    ///
    /// After an error the commit may have happened, so its files are left to orphan removal.
    pub async fn commit(&self, edit: &Edit) -> Result<Option<Arc<Snapshot>>> {
        loop {
            let latest = self.log.latest().await?;
            let Some(latest) = latest.filter(|latest| edit.still_applies(latest)) else {
                break;
            };
            let next = Arc::new(edit.apply(&latest, self.host.now()));
            match self.log.append(Some(&latest), &next).await? {
                AppendOutcome::Committed => return Ok(Some(next)),
                AppendOutcome::Taken => {}
                // An expiry may have read the commit and deleted its files, so they can't be committed again.
                AppendOutcome::Expired if edit.is_refresh() => return Ok(None),
                AppendOutcome::Expired => {
                    bail!(
                        Conflict,
                        "the cache's snapshots were expired while this change was committed. Run it again"
                    )
                }
            }
        }
        self.discard(
            edit.added
                .iter()
                .map(|chunk| format!("{CHUNKS}/{}", chunk.name))
                .collect(),
        )
        .await;
        Ok(None)
    }

    /// Deletes copies that were never committed.
    pub async fn discard_copies(&self, copies: &CopySet) {
        self.discard(
            copies
                .files
                .iter()
                .map(|file| format!("{COPIES}/{}", file.name))
                .collect(),
        )
        .await;
    }

    async fn discard(&self, keys: Vec<String>) {
        if let Err(error) = self.log.folder().delete(keys).await {
            tracing::warn!("left for orphan removal: {error}");
        }
    }
}
