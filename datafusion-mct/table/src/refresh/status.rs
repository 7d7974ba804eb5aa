//! What schedulers tell each other through the cache's folder: who is at work, and what last failed.
//!
//! No result depends on either. A claim only saves a second process from repeating the work.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use mct_common::error::{Error, Result};
use mct_manifest::cache::{Manifest, Snapshot};
use mct_storage::{FileList, Folder, ListRequest};
use serde::{Deserialize, Serialize};

const FAILURE: &str = "failure.json";
/// How long a killed holder delays the others.
const LEASE: TimeDelta = TimeDelta::seconds(45);
const RENEWAL: Duration = Duration::from_secs(15);

/// The refreshes that have failed since the last good one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    after_refresh: u64,
    pub count: u64,
    #[serde(deserialize_with = "mct_common::secrets::deserialize_redacted")]
    pub message: String,
}

impl Failure {
    pub async fn read(manifest: &Manifest, latest: &Snapshot) -> Result<Option<Self>> {
        let stored = manifest
            .log
            .folder()
            .get(FAILURE)
            .await?
            .and_then(|content| serde_json::from_slice::<Self>(&content).ok());
        Ok(stored.filter(|failure| failure.after_refresh == latest.refreshes))
    }

    pub async fn record(manifest: &Manifest, error: &Error) {
        let record = async {
            let latest = manifest.latest_existing().await?;
            let count = 1 + Self::read(manifest, &latest)
                .await?
                .map_or(0, |earlier| earlier.count);
            let failure = Self {
                after_refresh: latest.refreshes,
                count,
                message: error.to_string(),
            };
            manifest
                .log
                .folder()
                .put(FAILURE, serde_json::to_vec(&failure)?.into())
                .await
        };
        if let Err(unrecorded) = record.await {
            tracing::debug!("a failed refresh was not recorded: {unrecorded}");
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Lease {
    until: DateTime<Utc>,
    holder: String,
}

/// The turn to do one piece of scheduled work.
pub struct Claim {
    manifest: Manifest,
    folder: Folder,
    /// The files of this and earlier claims.
    names: Vec<String>,
    /// How many tries at the same work came before.
    attempt: u32,
}

impl Claim {
    /// Claims the `work` that follows `snapshot`'s refresh, or says until when another holds it or it is put off.
    pub async fn take(
        manifest: &Manifest,
        work: &str,
        snapshot: &Snapshot,
    ) -> Result<Result<Self, DateTime<Utc>>> {
        let (folder, now) = (
            manifest.log.folder().child("claims").child(work),
            manifest.host.now(),
        );
        let prefix = format!("{:012}-", snapshot.refreshes);
        let listed = folder.list_all(ListRequest::default()).await?;
        let mut names: Vec<String> = listed
            .iter()
            .flat_map(FileList::keys)
            .filter(|name| name.get(..prefix.len()) <= Some(&prefix))
            .map(Into::into)
            .collect();
        let last = names
            .last()
            .and_then(|name| Some((name, name.strip_prefix(&prefix)?.parse::<u32>().ok()?)));
        if let Some((name, _)) = last
            && let Some(lease) = folder
                .get(name)
                .await?
                .and_then(|content| serde_json::from_slice::<Lease>(&content).ok())
            && lease.until > now
        {
            return Ok(Err(lease.until));
        }
        let attempt = last.map_or(0, |(_, attempt)| attempt + 1);
        names.push(format!("{prefix}{attempt:06}"));
        let claim = Self {
            manifest: manifest.clone(),
            folder,
            names,
            attempt,
        };
        Ok(
            if claim
                .folder
                .create(claim.name(), claim.lease(LEASE)?)
                .await?
            {
                Ok(claim)
            } else {
                Err(now + LEASE)
            },
        )
    }

    fn name(&self) -> &str {
        &self.names[self.names.len() - 1]
    }

    fn lease(&self, length: TimeDelta) -> Result<bytes::Bytes> {
        Ok(serde_json::to_vec(&Lease {
            until: self.manifest.host.now() + length,
            holder: uuid::Uuid::new_v4().simple().to_string(),
        })?
        .into())
    }

    /// Does the work, holding the claim meanwhile. After a failure it is held on, for longer each time.
    pub async fn hold_while<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renew = async {
            loop {
                tokio::time::sleep(RENEWAL).await;
                _ = async { self.folder.put(self.name(), self.lease(LEASE)?).await }.await;
            }
        };
        let outcome = tokio::select! { outcome = work => outcome, never = renew => never };
        let released = match &outcome {
            Ok(_) => self.folder.delete(self.names.clone()).await,
            Err(error)
                if error.kind() == mct_common::error::ErrorKind::NotFound
                    && self
                        .manifest
                        .log
                        .latest()
                        .await
                        .is_ok_and(|cache| cache.is_none()) =>
            {
                Ok(())
            }
            Err(_) => {
                self.folder
                    .put(
                        self.name(),
                        self.lease(TimeDelta::seconds(10 << self.attempt.min(8)))?,
                    )
                    .await
            }
        };
        if let Err(error) = released {
            tracing::debug!("a claim is left to run out: {error}");
        }
        outcome
    }
}
