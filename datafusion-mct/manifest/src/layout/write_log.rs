//! The log of writes to a plain table, kept in `_mct/` below the table's own location.
//!
//! A write appends two numbered records, each by a create-only write, so of two writers exactly one
//! wins. When it ends, an empty file's name says how, and its records are emptied. So between
//! writes the log holds only empty files, none with a data file's extension, which other engines
//! pass over.
//!
//! | File in `_mct/`                          | Meaning                                     |
//! |------------------------------------------|---------------------------------------------|
//! | `written`                                | The marker: this table has a log            |
//! | `commits/000000000002`                   | A [`Record`], or empty once its write ended |
//! | `commits/000000000002.<write>.<outcome>` | How the write with that last record ended   |

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::version::check_format_version;
use mct_storage::{EntryName, Folder, LogEntry, LogNaming, NumberedLog};

use super::history::{Ending, History, Outcome};
use super::record::{Record, Replacement, Step};

const MARKER: &str = "_mct/written";
const COMMITS: &str = "_mct/commits";
const NAMING: LogNaming = LogNaming {
    digits: 12,
    suffix: "",
};
/// Format 1 gives its records an extension.
const FORMAT_1_NAMING: LogNaming = LogNaming {
    suffix: ".json",
    ..NAMING
};

/// An ended write's numbers stay taken for this long, so that no stalled writer uses them again.
const KEEP_ENDED: TimeDelta = TimeDelta::days(1);
/// A stalled write may still publish a file, so this many rolled-back writes are never forgotten.
const MAX_ROLLED_BACK: usize = 100;
/// The least time that a writer gives itself to publish its files.
pub const TIME_TO_PUBLISH: TimeDelta = TimeDelta::seconds(3);
const CONCURRENT_WRITES: usize = 32;

/// One table's log of writes.
#[derive(Debug, Clone)]
pub struct WriteLog {
    table: Folder,
    commits: NumberedLog,
}

/// A record or an ending, as it was listed.
struct LogFile {
    entry: LogEntry,
    /// `None` for a record.
    ending: Option<Ending>,
}

impl LogFile {
    /// `None` for a file that is neither a record nor an ending.
    fn parse(entry: LogEntry) -> Option<Self> {
        let is_record = NAMING.number_of(&entry.name).is_some() || is_of_format_1(&entry.name);
        let ending = if is_record {
            None
        } else {
            Some(Ending::from_name(&entry.name)?)
        };
        Some(Self { entry, ending })
    }

    fn number(&self) -> u64 {
        self.entry.name.number
    }

    fn has_content(&self) -> bool {
        self.entry.size > 0
    }
}

fn is_of_format_1(name: &EntryName) -> bool {
    FORMAT_1_NAMING.number_of(name).is_some()
}

impl WriteLog {
    pub fn new(table: &Folder) -> Self {
        Self {
            table: table.clone(),
            commits: NumberedLog::new(table.child(COMMITS), NAMING),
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

    /// Deletes the marker. Do it before deleting the folder, so that a reader who has seen only
    /// part of the folder can tell.
    pub async fn unmark(&self) -> Result<()> {
        self.table.delete(vec![MARKER.into()]).await
    }

    /// In microseconds. `None` if there is no marker.
    pub async fn marker_modified(&self) -> Result<Option<i64>> {
        self.table.modified(MARKER).await
    }

    /// What the log says now.
    pub async fn read(&self) -> Result<History> {
        // Most tables are only read, and for them this one request spares a listing.
        let Some(marker) = self.table.get(MARKER).await? else {
            return Ok(History::default());
        };
        loop {
            let entries = self.commits.list().await?;
            let files = entries.into_iter().filter_map(LogFile::parse).collect_vec();
            let number = files.last().map_or(0, LogFile::number);
            let mut open = None;
            if let Some(name) = open_record(&files, number) {
                // A record that has been emptied since it was listed has an ending by now.
                let Some(mut record) = self.read_record(name).await? else {
                    continue;
                };
                self.note_origin(&mut record, number).await?;
                open = Some(record);
            }
            let filled = files.iter().filter(|file| file.has_content());
            return Ok(History {
                is_marked: true,
                number,
                open,
                filled: filled.map(|file| file.entry.name.clone()).collect(),
                is_marker_filled: !marker.is_empty(),
                expired: expired(&files),
                endings: files.into_iter().filter_map(|file| file.ending).collect(),
            });
        }
    }

    /// `None` if the record has been emptied or deleted.
    async fn read_record(&self, name: &EntryName) -> Result<Option<Record>> {
        let content = self.commits.read(name).await?.unwrap_or_default();
        if content.is_empty() {
            return Ok(None);
        }
        let parsed =
            check_format_version(&content).and_then(|()| Ok(serde_json::from_slice(&content)?));
        parsed
            .map_err(|error| error.about(format!("the commit record of {}", self.table.location())))
    }

    /// Tells a record that replaces files what it needs in order to recognise them in this folder.
    async fn note_origin(&self, record: &mut Record, number: u64) -> Result<()> {
        if let Step::Committed(replacement) = &mut record.step
            && !replacement.removed.is_empty()
        {
            replacement.etag_kind = self.table.etag_kind();
            replacement.is_copied = self.is_copied(replacement, number).await?;
        }
        Ok(())
    }

    /// Whether the folder has been copied since the record with this number was written.
    async fn is_copied(&self, replacement: &Replacement, number: u64) -> Result<bool> {
        if replacement.marker_modified.is_some() {
            return Ok(replacement.marker_modified != self.marker_modified().await?);
        }
        // Format 1 doesn't record the marker's time, but it made the marker before it began to
        // publish. That can only be checked where files' times come from the writer's clock.
        if !self.table.uses_local_clock() {
            return Ok(false);
        }
        let first_step = FORMAT_1_NAMING.entry(number.saturating_sub(1));
        let step = self.read_record(&first_step).await?.map(|it| it.step);
        let Some(Step::Publishing { until, .. }) = step else {
            return Ok(false);
        };
        let began_by = until - TIME_TO_PUBLISH;
        Ok(self.marker_modified().await? > Some(began_by.timestamp_micros()))
    }

    /// Appends the record after the last one of `history`, which then holds it.
    /// Returns false if another writer has that number.
    ///
    /// `read_at` is when `history` was read.
    pub async fn append(
        &self,
        history: &mut History,
        mut record: Record,
        read_at: DateTime<Utc>,
    ) -> Result<bool> {
        // The other half of the time allows for the write itself, and for clocks that differ.
        if Utc::now() - read_at > KEEP_ENDED / 2 {
            bail!(
                Conflict,
                "the write to {} stalled for too long. Run it again",
                self.table.location()
            );
        }
        let name = NAMING.entry(history.number + 1);
        let content = serde_json::to_vec(&record)?;
        if !self.commits.append(&name, content.into()).await? {
            return Ok(false);
        }
        if let Step::Committed(replacement) = &mut record.step {
            replacement.etag_kind = self.table.etag_kind();
        }
        history.number = name.number;
        history.open = Some(record);
        history.filled.push(name);
        Ok(true)
    }

    /// Ends the open write. Call it once the files that the write leaves behind are deleted.
    /// Any number of processes may end the same write.
    pub async fn end(&self, history: &History) -> Result<()> {
        if let Some(record) = &history.open
            && let Some(outcome) = record.step.outcome()
        {
            // These must outlive the record, which the write's own ending makes obsolete.
            let abandoned = record.abandoned_endings().map(|ending| ending.name());
            self.put_empty(abandoned.collect()).await?;
            let ending = Ending {
                number: history.number,
                write: record.write.clone(),
                outcome,
            };
            self.put_empty(vec![ending.name()]).await?;
        }
        self.tidy(history).await
    }

    /// Leaves only empty files, and only those that are still needed.
    async fn tidy(&self, history: &History) -> Result<()> {
        // Other engines would take format 1's records for data even when empty.
        let (of_format_1, to_empty): (Vec<_>, Vec<_>) =
            history.filled.iter().cloned().partition(is_of_format_1);
        let to_delete = of_format_1
            .into_iter()
            .chain(history.expired.iter().cloned())
            .unique()
            .collect_vec();
        let empty_marker = async {
            if history.is_marker_filled {
                self.table.put(MARKER, Bytes::new()).await?;
            }
            Ok(())
        };
        tokio::try_join!(
            self.put_empty(to_empty),
            empty_marker,
            self.commits.delete(&to_delete)
        )?;
        Ok(())
    }

    async fn put_empty(&self, names: Vec<EntryName>) -> Result<()> {
        let put =
            |name: EntryName| async move { self.commits.overwrite(&name, Bytes::new()).await };
        stream::iter(names)
            .map(put)
            .buffer_unordered(CONCURRENT_WRITES)
            .try_collect()
            .await
    }
}

/// The record with the last number, unless an empty file with that number shows that it has ended.
fn open_record(files: &[LogFile], last_number: u64) -> Option<&EntryName> {
    let last = &files[files.partition_point(|file| file.number() < last_number)..];
    if !last.iter().all(LogFile::has_content) {
        return None;
    }
    last.first().map(|file| &file.entry.name)
}

/// The files of writes that were followed by another long ago.
fn expired(files: &[LogFile]) -> Vec<EntryName> {
    // These are the store's own times, so they are compared with the real clock.
    let cutoff = (Utc::now() - KEEP_ENDED).timestamp_micros();
    let first_needed = files
        .iter()
        .rfind(|file| file.ending.is_some() && file.entry.modified_micros < cutoff)
        .map_or(0, LogFile::number);
    let mut expired = Vec::new();
    let mut rolled_back = Vec::new();
    for file in files.iter().filter(|file| file.number() < first_needed) {
        let name = file.entry.name.clone();
        match &file.ending {
            Some(ending) if ending.outcome == Outcome::RolledBack => rolled_back.push(name),
            _ => expired.push(name),
        }
    }
    expired.extend(rolled_back.into_iter().rev().skip(MAX_ROLLED_BACK));
    expired
}
