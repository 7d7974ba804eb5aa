//! A value that many processes read and replace, such as a table's entry in the catalog.
//!
//! Each revision is the next entry of a [`NumberedLog`], so of two writers that start from one
//! revision exactly one wins.

use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use mct_common::error::Result;

use crate::folder::Folder;
use crate::numbered_log::{EntryName, LogEntry, LogNaming, NumberedLog};

const NAMING: LogNaming = LogNaming {
    digits: 12,
    suffix: ".json",
};

/// How long a replaced revision is kept. A writer would have to stall this long, between reading
/// and writing, to use a deleted revision's number again.
const KEEP_REPLACED: TimeDelta = TimeDelta::days(1);

/// A value with compare-and-swap, kept in a folder of its own.
#[derive(Debug, Clone)]
pub struct Register {
    log: NumberedLog,
}

/// A register's value at one time.
#[derive(Debug, Clone, Default)]
pub struct Revision {
    /// Counts from 1. It is 0 if nothing was ever written.
    pub number: u64,
    pub content: Bytes,
    /// Revisions that were replaced long ago, which the next write deletes.
    expired: Vec<EntryName>,
}

impl Register {
    pub fn new(folder: Folder) -> Self {
        Self {
            log: NumberedLog::new(folder, NAMING),
        }
    }

    /// The revision that a file in a register's folder holds.
    pub fn number_of(file_name: &str) -> Option<u64> {
        NAMING.number_of(&NAMING.parse(file_name)?)
    }

    /// The latest revision.
    pub async fn read(&self) -> Result<Revision> {
        loop {
            let mut entries = self.log.list().await?;
            entries.retain(|entry| NAMING.number_of(&entry.name).is_some());
            let Some(last) = entries.last() else {
                return Ok(Revision::default());
            };
            // If it has gone since it was listed, there is a later one to list.
            if let Some(content) = self.log.read(&last.name).await? {
                return Ok(Revision {
                    number: last.name.number,
                    content,
                    expired: expired(&entries),
                });
            }
        }
    }

    /// `None` if that revision has been deleted, or never was.
    pub async fn content(&self, number: u64) -> Result<Option<Bytes>> {
        self.log.read(&NAMING.entry(number)).await
    }

    /// Replaces `current`, or returns `None` if another writer has.
    /// `content` must be unique; see [`Folder::create`].
    pub async fn replace(&self, current: &Revision, content: Bytes) -> Result<Option<Revision>> {
        let name = NAMING.entry(current.number + 1);
        if !self.log.append(&name, content.clone()).await? {
            return Ok(None);
        }
        if let Err(error) = self.log.delete(&current.expired).await {
            tracing::debug!("old revisions stay until the next write: {error}");
        }
        Ok(Some(Revision {
            number: name.number,
            content,
            expired: Vec::new(),
        }))
    }
}

/// The revisions whose successors are older than [`KEEP_REPLACED`].
fn expired(entries: &[LogEntry]) -> Vec<EntryName> {
    // These are the store's own times, so they are compared with the real clock.
    let cutoff = (Utc::now() - KEEP_REPLACED).timestamp_micros();
    entries
        .iter()
        .zip(entries.iter().skip(1))
        .take_while(|(_, successor)| successor.modified_micros < cutoff)
        .map(|(entry, _)| entry.name.clone())
        .collect()
}
