//! The log of writes to a plain table, kept in `_mct/` below the table's own location.
//!
//! A write appends two numbered records, each by a create-only write, so of two writers exactly one wins.
//! When it ends, an empty file's name says how, and its records are emptied. So between writes the log
//! holds only empty files, none with a data file's extension, which other engines pass over.

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::version::check_format_version;
use mct_storage::{Folder, ListRequest};

use super::history::{Ending, History, Outcome};
use super::record::{Record, Replacement, Step};

const MARKER: &str = "_mct/written";
const COMMITS: &str = "_mct/commits/";
/// Format 1 gives its records this extension.
const OLD_EXTENSION: &str = ".json";
const OUTCOMES: [(Outcome, &str); 3] = [
    (Outcome::Appended, "appended"),
    (Outcome::Replaced, "replaced"),
    (Outcome::RolledBack, "rolled-back"),
];

/// An ended write's names stay taken for this long, so that a writer that stalled can't use them again.
pub const KEEP_ENDED: TimeDelta = TimeDelta::days(1);
/// A stalled write may still publish a file, so this many that were rolled back are remembered for good.
const MAX_ROLLED_BACK: usize = 100;
/// The least time that a writer gives itself to publish its files.
pub const TIME_TO_PUBLISH: TimeDelta = TimeDelta::seconds(3);
const CONCURRENT_WRITES: usize = 32;

#[derive(Debug, Clone)]
pub struct WriteLog {
    table: Folder,
}

/// A file of the log.
struct LogFile {
    key: String,
    number: u64,
    /// `None` for a record.
    ending: Option<Ending>,
    is_empty: bool,
    modified: i64,
}

fn record_key(number: u64) -> String {
    format!("{COMMITS}{number:012}")
}

fn ending_key(number: u64, write: &str, outcome: Outcome) -> String {
    let word = OUTCOMES
        .iter()
        .find(|(known, _)| *known == outcome)
        .map_or("", |(_, word)| word);
    format!("{}.{write}.{word}", record_key(number))
}

/// A file's number, and its ending if it is one. `None` for any other file.
fn parse_name(name: &str) -> Option<(u64, Option<Ending>)> {
    let mut parts = name.trim_end_matches(OLD_EXTENSION).split('.');
    let number = parts.next()?.parse().ok()?;
    let Some(write) = parts.next() else {
        return Some((number, None));
    };
    let word = parts.next()?;
    let (outcome, _) = OUTCOMES.into_iter().find(|(_, known)| *known == word)?;
    Some((
        number,
        Some(Ending {
            number,
            write: write.into(),
            outcome,
        }),
    ))
}

impl WriteLog {
    pub fn new(table: &Folder) -> Self {
        Self {
            table: table.clone(),
        }
    }

    /// Where a write keeps its files until all are durable.
    pub fn staging_prefix(write: &str) -> String {
        format!("_mct/staging/{write}")
    }

    /// Makes the marker, which must come before the first record.
    pub async fn prepare(&self) -> Result<()> {
        match self.table.get(MARKER).await? {
            Some(_) => Ok(()),
            None => self.table.create_marker(MARKER, Bytes::new()).await,
        }
    }

    /// Comes before the folder is deleted, so that a reader who has seen only part of it can tell.
    pub async fn unmark(&self) -> Result<()> {
        self.table.delete(vec![MARKER.into()]).await
    }

    pub async fn marker_modified(&self) -> Result<Option<i64>> {
        self.table.modified(MARKER).await
    }

    async fn files(&self) -> Result<Vec<LogFile>> {
        let mut files = Vec::new();
        for page in self
            .table
            .child(COMMITS)
            .list_all(ListRequest::default())
            .await?
        {
            for (row, name) in page.keys().enumerate() {
                let Some((number, ending)) = parse_name(name) else {
                    continue;
                };
                let is_empty = page.sizes()[row] == 0;
                let key = format!("{COMMITS}{name}");
                files.push(LogFile {
                    key,
                    number,
                    ending,
                    is_empty,
                    modified: page.modified(row),
                });
            }
        }
        Ok(files)
    }

    pub async fn read(&self) -> Result<History> {
        // Most tables are only read, and for them this one request settles it without a listing.
        let Some(marker) = self.table.get(MARKER).await? else {
            return Ok(History::default());
        };
        loop {
            let files = self.files().await?;
            let number = files.iter().map(|file| file.number).max().unwrap_or(0);
            let last = files
                .iter()
                .filter(|file| file.number == number)
                .collect_vec();
            let mut open = None;
            if let Some(file) = last
                .first()
                .filter(|_| last.iter().all(|file| !file.is_empty))
            {
                // A record that has been emptied since it was listed has an ending by now.
                let Some(record) = self.record(&file.key).await? else {
                    continue;
                };
                open = Some(self.with_origin(record, number).await?);
            }
            let filled = files
                .iter()
                .filter(|file| !file.is_empty)
                .map(|file| file.key.clone());
            return Ok(History {
                is_marked: true,
                number,
                open,
                filled: filled
                    .chain((!marker.is_empty()).then(|| MARKER.into()))
                    .collect(),
                expired: expired(&files),
                endings: files.into_iter().filter_map(|file| file.ending).collect(),
            });
        }
    }

    async fn record(&self, key: &str) -> Result<Option<Record>> {
        let Some(content) = self
            .table
            .get(key)
            .await?
            .filter(|content| !content.is_empty())
        else {
            return Ok(None);
        };
        let parsed =
            check_format_version(&content).and_then(|()| Ok(serde_json::from_slice(&content)?));
        parsed
            .map_err(|error| error.about(format!("the commit record of {}", self.table.location())))
    }

    /// Finds out whether a record that replaces files has been copied here.
    async fn with_origin(&self, mut record: Record, number: u64) -> Result<Record> {
        if let Step::Committed(replacement) = &mut record.step
            && !replacement.removed.is_empty()
        {
            replacement.is_copied = self.is_copied(replacement, number).await?;
        }
        Ok(record)
    }

    async fn is_copied(&self, replacement: &Replacement, number: u64) -> Result<bool> {
        if replacement.marker_modified.is_some() {
            return Ok(replacement.marker_modified != self.marker_modified().await?);
        }
        // Format 1 doesn't record the marker's time, but made the marker before it began to publish.
        // Only a disk shares the writer's clock.
        if !self.table.is_local() {
            return Ok(false);
        }
        let publishing = self
            .record(&(record_key(number.saturating_sub(1)) + OLD_EXTENSION))
            .await?;
        let Some(Record {
            step: Step::Publishing { until, .. },
            ..
        }) = publishing
        else {
            return Ok(false);
        };
        Ok(self.marker_modified().await? > Some((until - TIME_TO_PUBLISH).timestamp_micros()))
    }

    /// Appends the record after the last one of `history`, which then holds it. Returns false if that number is taken.
    ///
    /// `read_at` is when `history` was read.
    pub async fn append(
        &self,
        history: &mut History,
        record: Record,
        read_at: DateTime<Utc>,
    ) -> Result<bool> {
        if Utc::now() - read_at > KEEP_ENDED / 2 {
            bail!(
                Conflict,
                "the write to {} stalled for too long. Run it again",
                self.table.location()
            );
        }
        let key = record_key(history.number + 1);
        if !self
            .table
            .create(&key, serde_json::to_vec(&record)?.into())
            .await?
        {
            return Ok(false);
        }
        history.number += 1;
        history.open = Some(record);
        history.filled.push(key);
        Ok(true)
    }

    /// Ends the open write, once the files that it leaves behind are deleted. Any number of processes may.
    pub async fn end(&self, history: &History) -> Result<()> {
        if let Some(record) = &history.open
            && let Some(outcome) = record.step.outcome()
        {
            self.put_empty(
                record
                    .abandoned
                    .iter()
                    .map(|write| ending_key(0, write, Outcome::RolledBack))
                    .collect(),
            )
            .await?;
            self.put_empty(vec![ending_key(history.number, &record.write, outcome)])
                .await?;
        }
        let (old, current): (Vec<_>, Vec<_>) = history
            .filled
            .iter()
            .cloned()
            .partition(|key| key.ends_with(OLD_EXTENSION));
        let unneeded = old
            .into_iter()
            .chain(history.expired.iter().cloned())
            .unique()
            .collect();
        tokio::try_join!(self.put_empty(current), self.table.delete(unneeded)).map(drop)
    }

    async fn put_empty(&self, keys: Vec<String>) -> Result<()> {
        let put = |key: String| async move { self.table.put(&key, Bytes::new()).await };
        stream::iter(keys)
            .map(put)
            .buffer_unordered(CONCURRENT_WRITES)
            .try_collect()
            .await
    }
}

/// The files of writes that were followed by another long ago.
fn expired(files: &[LogFile]) -> Vec<String> {
    // The store's own times are compared, so this is the real clock.
    let cutoff = (Utc::now() - KEEP_ENDED).timestamp_micros();
    let ended_long_ago = files
        .iter()
        .filter(|file| file.ending.is_some() && file.modified < cutoff);
    let first_needed = ended_long_ago.map(|file| file.number).max().unwrap_or(0);
    let is_rolled_back = |file: &&LogFile| {
        file.ending
            .as_ref()
            .is_some_and(|it| it.outcome == Outcome::RolledBack)
    };
    let (rolled_back, others): (Vec<_>, Vec<_>) = files
        .iter()
        .filter(|file| file.number < first_needed)
        .partition(is_rolled_back);
    let forgotten = rolled_back.into_iter().rev().skip(MAX_ROLLED_BACK);
    others
        .into_iter()
        .chain(forgotten)
        .map(|file| file.key.clone())
        .collect()
}
