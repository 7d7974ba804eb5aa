//! What schedulers tell each other through the cache's folder: who is at work, and what failed.
//!
//! No result depends on either. A claim only saves a second process from repeating the work.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use mct_common::error::{Error, ErrorKind, Result};
use mct_manifest::cache::{Manifest, Snapshot};
use mct_storage::{EntryName, LogNaming, NumberedLog};
use serde::{Deserialize, Serialize};

const FAILURE: &str = "failure.json";
/// Holds one log for each kind of work.
const CLAIMS: &str = "claims";
/// A claim's number is that of the refresh which its work follows. Its suffix counts the attempts.
const CLAIM_NAMING: LogNaming = LogNaming {
    digits: 12,
    suffix: "",
};

/// How long a killed holder delays the others.
const LEASE: TimeDelta = TimeDelta::seconds(45);
/// Often enough that a lease outlasts one failed renewal.
const RENEWAL: Duration = Duration::from_secs(15);
/// How long work is put off after its first failure. Each further failure doubles that.
const FIRST_BACKOFF_SECONDS: i64 = 10;
/// This makes the longest wait about 43 minutes.
const MAX_BACKOFF_DOUBLINGS: u32 = 8;

/// The refreshes that have failed since the last good one. This is a stored form.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The number of the last good refresh. A later one makes this record obsolete.
    after_refresh: u64,
    pub count: u64,
    /// The last failure's error.
    #[serde(deserialize_with = "mct_common::secrets::deserialize_redacted")]
    pub message: String,
}

impl Failure {
    /// `None` if no refresh has failed since that of `latest`, or the record is damaged.
    pub async fn read(manifest: &Manifest, latest: &Snapshot) -> Result<Option<Self>> {
        let Some(content) = manifest.log.folder().get(FAILURE).await? else {
            return Ok(None);
        };
        let stored = serde_json::from_slice::<Self>(&content).ok();
        Ok(stored.filter(|failure| failure.after_refresh == latest.refreshes))
    }

    /// Notes a failed refresh, if the store allows.
    pub async fn record(manifest: &Manifest, error: &Error) {
        if let Err(unrecorded) = Self::try_record(manifest, error).await {
            tracing::debug!("a failed refresh was not recorded: {unrecorded}");
        }
    }

    async fn try_record(manifest: &Manifest, error: &Error) -> Result<()> {
        let latest = manifest.latest_existing().await?;
        let earlier = Self::read(manifest, &latest).await?;
        let failure = Self {
            after_refresh: latest.refreshes,
            count: earlier.map_or(0, |earlier| earlier.count) + 1,
            message: error.to_string(),
        };
        let content = serde_json::to_vec(&failure)?;
        manifest.log.folder().put(FAILURE, content.into()).await
    }
}

/// The content of a claim's file. This is a stored form.
#[derive(Serialize, Deserialize)]
struct Lease {
    until: DateTime<Utc>,
    /// Makes each lease unique, as a create-only write needs.
    holder: String,
}

/// One try at the work that follows one refresh.
#[derive(Clone, Copy)]
struct Attempt {
    refresh: u64,
    /// How many tries at the same work came before.
    index: u32,
}

impl Attempt {
    fn name(self) -> EntryName {
        EntryName {
            number: self.refresh,
            suffix: format!("-{:06}", self.index),
        }
    }

    fn from_name(name: &EntryName) -> Option<Self> {
        Some(Self {
            refresh: name.number,
            index: name.suffix.strip_prefix('-')?.parse().ok()?,
        })
    }

    /// How long the work is put off if this attempt fails.
    fn backoff(self) -> TimeDelta {
        TimeDelta::seconds(FIRST_BACKOFF_SECONDS << self.index.min(MAX_BACKOFF_DOUBLINGS))
    }
}

/// The exclusive right to do one piece of scheduled work.
pub struct Claim {
    manifest: Manifest,
    log: NumberedLog,
    attempt: Attempt,
    /// The files of earlier claims, which are deleted with this one once the work is done.
    earlier: Vec<EntryName>,
}

/// The answer to [`Claim::take`].
pub enum ClaimOutcome {
    Granted(Box<Claim>),
    /// Another process holds the work, or has put it off, until this time.
    HeldUntil(DateTime<Utc>),
}

impl Claim {
    /// Claims the `work` that follows `snapshot`'s refresh.
    pub async fn take(
        manifest: &Manifest,
        work: &str,
        snapshot: &Snapshot,
    ) -> Result<ClaimOutcome> {
        let now = manifest.host.now();
        let folder = manifest.log.folder().child(CLAIMS).child(work);
        let log = NumberedLog::new(folder, CLAIM_NAMING);
        let refresh = snapshot.refreshes;
        let names = log.list().await?.into_iter().map(|entry| entry.name);
        let earlier: Vec<_> = names.filter(|name| name.number <= refresh).collect();

        let mut index = 0;
        if let Some(last) = earlier.last().and_then(Attempt::from_name)
            && last.refresh == refresh
        {
            if let Some(lease) = read_lease(&log, last).await?
                && lease.until > now
            {
                return Ok(ClaimOutcome::HeldUntil(lease.until));
            }
            index = last.index + 1;
        }
        let claim = Self {
            manifest: manifest.clone(),
            log,
            attempt: Attempt { refresh, index },
            earlier,
        };
        let name = claim.attempt.name();
        if claim.log.append(&name, claim.new_lease(LEASE)?).await? {
            Ok(ClaimOutcome::Granted(Box::new(claim)))
        } else {
            Ok(ClaimOutcome::HeldUntil(now + LEASE))
        }
    }

    /// Does the work, and holds the claim meanwhile. After a failure the claim is kept for a while,
    /// so that no process tries again at once.
    pub async fn hold_while<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = self.keep_renewing() => match never {},
        };
        let released = match &outcome {
            Ok(_) => self.release().await,
            Err(error) => self.put_off(error.kind()).await,
        };
        if let Err(error) = released {
            tracing::debug!("a claim is left to run out: {error}");
        }
        outcome
    }

    async fn keep_renewing(&self) -> Infallible {
        loop {
            tokio::time::sleep(RENEWAL).await;
            // If the lease runs out, the worst outcome is that the work is done twice.
            _ = self.extend(LEASE).await;
        }
    }

    async fn release(mut self) -> Result<()> {
        self.earlier.push(self.attempt.name());
        self.log.delete(&self.earlier).await
    }

    async fn put_off(&self, failure: ErrorKind) -> Result<()> {
        // Writing the claim would bring back the folder of a cache that was dropped.
        if failure == ErrorKind::NotFound && matches!(self.manifest.log.latest().await, Ok(None)) {
            return Ok(());
        }
        self.extend(self.attempt.backoff()).await
    }

    /// Makes the claim last this long from now.
    async fn extend(&self, length: TimeDelta) -> Result<()> {
        let lease = self.new_lease(length)?;
        self.log.overwrite(&self.attempt.name(), lease).await
    }

    fn new_lease(&self, length: TimeDelta) -> Result<Bytes> {
        let lease = Lease {
            until: self.manifest.host.now() + length,
            holder: uuid::Uuid::new_v4().simple().to_string(),
        };
        Ok(serde_json::to_vec(&lease)?.into())
    }
}

/// `None` if the claim has been released, or its file is damaged.
async fn read_lease(log: &NumberedLog, attempt: Attempt) -> Result<Option<Lease>> {
    let content = log.read(&attempt.name()).await?;
    Ok(content.and_then(|content| serde_json::from_slice(&content).ok()))
}
