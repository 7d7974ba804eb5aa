//! Finds the snapshot that had a given version, or was current at a given time.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use mct_common::error::{Result, bail};

use super::{Log, Snapshot};

impl Log {
    /// The versions that may be queried, oldest first.
    pub async fn live_versions(&self) -> Result<Vec<u64>> {
        self.versions_from(self.horizon().await?).await
    }

    /// The last of `versions` that was committed by `time`, and so was current then.
    pub async fn current_at(&self, versions: &[u64], time: DateTime<Utc>) -> Result<Option<u64>> {
        // Commit times rise with the version, so this is a binary search.
        let mut low = 0;
        let mut high = versions.len();
        while low < high {
            let middle = low.midpoint(high);
            // A commit that has just been deleted is older than all that remain.
            let snapshot = self.read(versions[middle]).await?;
            if snapshot.is_none_or(|snapshot| snapshot.committed_at <= time) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(versions[..low].last().copied())
    }

    /// Fails as `NotFound` if the version has expired or doesn't exist yet.
    pub async fn as_of_version(&self, version: u64) -> Result<Arc<Snapshot>> {
        if version >= self.horizon().await?
            && let Some(snapshot) = self.read(version).await?
        {
            return Ok(snapshot);
        }
        let live = self.live_versions().await?;
        let first = live.first().copied().unwrap_or(0);
        let last = live.last().copied().unwrap_or(0);
        let what = if version < first {
            "has expired"
        } else {
            "does not exist"
        };
        bail!(
            NotFound,
            "version {version} {what}. The cache has versions {first} to {last}"
        )
    }

    /// Fails as `NotFound` if the time is before the oldest snapshot that may be queried.
    pub async fn as_of_time(&self, time: DateTime<Utc>) -> Result<Arc<Snapshot>> {
        let live = self.live_versions().await?;
        if let Some(version) = self.current_at(&live, time).await? {
            return self.as_of_version(version).await;
        }
        let first = live.first().copied().unwrap_or(0);
        let oldest = self.as_of_version(first).await?;
        let why = if oldest.version == 0 {
            "the table did not exist yet"
        } else {
            "earlier ones have expired"
        };
        bail!(
            NotFound,
            "{time} is before the oldest snapshot, of {}: {why}",
            oldest.committed_at
        )
    }
}
