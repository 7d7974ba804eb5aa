//! What a table's write log says at one moment, and so which listed files count.

use std::collections::HashSet;

use datafusion::arrow::array::BooleanArray;
use mct_common::error::Result;
use mct_storage::{EntryName, FileList};

use super::record::{Record, Replacement, Step, write_of};

/// How a write ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// It committed, and removed no file.
    Appended,
    /// It committed, and removed files.
    Replaced,
    /// Its files never counted.
    RolledBack,
}

impl Outcome {
    /// The stored form, which ends the name of an [`Ending`]'s file.
    fn word(self) -> &'static str {
        match self {
            Self::Appended => "appended",
            Self::Replaced => "replaced",
            Self::RolledBack => "rolled-back",
        }
    }

    fn from_word(word: &str) -> Option<Self> {
        [Self::Appended, Self::Replaced, Self::RolledBack]
            .into_iter()
            .find(|outcome| outcome.word() == word)
    }
}

/// All that is kept of a write that has ended. It is stored as the name of an empty file.
#[derive(Debug, Clone)]
pub(super) struct Ending {
    /// The number of the write's last record.
    pub number: u64,
    pub write: String,
    pub outcome: Outcome,
}

impl Ending {
    pub fn name(&self) -> EntryName {
        EntryName {
            number: self.number,
            suffix: format!(".{}.{}", self.write, self.outcome.word()),
        }
    }

    pub fn from_name(name: &EntryName) -> Option<Self> {
        let (write, word) = name.suffix.strip_prefix('.')?.split_once('.')?;
        Some(Self {
            number: name.number,
            write: write.to_owned(),
            outcome: Outcome::from_word(word)?,
        })
    }
}

/// The number under which the rolled-back writes that a format 1 record lists are kept. Their own
/// numbers are unknown, and this one is before every record.
const UNKNOWN_NUMBER: u64 = 0;

impl Record {
    /// The endings of the writes in [`Record::abandoned`].
    pub(super) fn abandoned_endings(&self) -> impl Iterator<Item = Ending> {
        self.abandoned.iter().map(|write| Ending {
            number: UNKNOWN_NUMBER,
            write: write.clone(),
            outcome: Outcome::RolledBack,
        })
    }
}

impl Step {
    /// `None` while the write may go either way.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Publishing { .. } => None,
            Self::Committed(replacement) if !replacement.removed.is_empty() => {
                Some(Outcome::Replaced)
            }
            Self::Committed(_) | Self::Settled => Some(Outcome::Appended),
            Self::RolledBack { .. } => Some(Outcome::RolledBack),
        }
    }
}

/// The state of a write log, from one listing of it.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// Whether the folder has the marker that comes before the first write.
    pub is_marked: bool,
    /// The number of the last record, or 0 if there is none.
    pub number: u64,
    /// That record, if its write has not ended.
    pub open: Option<Record>,
    pub(super) endings: Vec<Ending>,
    /// The records that have not been emptied yet.
    pub(super) filled: Vec<EntryName>,
    /// Format 1's marker has content, which is emptied along with the records.
    pub(super) is_marker_filled: bool,
    /// The files of the log that are no longer needed.
    pub(super) expired: Vec<EntryName>,
}

/// A write that the log knows of, whether it has ended or not.
struct KnownWrite<'a> {
    id: &'a str,
    /// The number of its last record.
    number: u64,
    /// `None` while it may go either way.
    outcome: Option<Outcome>,
}

impl History {
    /// The open write, if there is one, comes last.
    fn writes(&self) -> Vec<KnownWrite<'_>> {
        let mut writes = Vec::new();
        for ending in &self.endings {
            writes.push(KnownWrite {
                id: &ending.write,
                number: ending.number,
                outcome: Some(ending.outcome),
            });
        }
        if let Some(record) = &self.open {
            for id in &record.abandoned {
                writes.push(KnownWrite {
                    id,
                    number: UNKNOWN_NUMBER,
                    outcome: Some(Outcome::RolledBack),
                });
            }
            writes.push(KnownWrite {
                id: &record.write,
                number: self.number,
                outcome: record.step.outcome(),
            });
        }
        writes
    }

    /// `None` if the write is unknown, or may still go either way.
    pub fn outcome_of(&self, id: &str) -> Option<Outcome> {
        self.writes().iter().rfind(|write| write.id == id)?.outcome
    }

    /// The writes whose files don't count for a reader as of the record with this number.
    pub(super) fn hidden_writes(&self, as_of: u64) -> HashSet<&str> {
        let mut hidden = HashSet::new();
        for write in self.writes() {
            let is_committed = matches!(write.outcome, Some(Outcome::Appended | Outcome::Replaced));
            if !is_committed || write.number > as_of {
                hidden.insert(write.id);
            }
        }
        hidden
    }

    /// Whether files that counted as of the record with this number may since have been deleted.
    /// They may unless every later record is known to be of a write that replaced nothing.
    pub(super) fn may_have_deleted_since(&self, as_of: u64) -> bool {
        if self.number < as_of {
            // The folder was deleted, and its log with it.
            return true;
        }
        let mut unexplained: HashSet<u64> = (as_of + 1..=self.number).collect();
        for write in self.writes().iter().filter(|write| write.number > as_of) {
            if write.outcome == Some(Outcome::Replaced) {
                return true;
            }
            unexplained.remove(&write.number);
            // A write that has an outcome took two records.
            if write.outcome.is_some() {
                unexplained.remove(&(write.number - 1));
            }
        }
        !unexplained.is_empty()
    }

    /// The files that a committed write has replaced and not yet deleted.
    pub(super) fn replacement(&self) -> Option<&Replacement> {
        match &self.open.as_ref()?.step {
            Step::Committed(replacement) => Some(replacement),
            _ => None,
        }
    }
}

/// The files that are neither of a hidden write nor replaced.
pub(super) fn visible(
    files: FileList,
    hidden: &HashSet<&str>,
    replaced: Option<&Replacement>,
) -> Result<FileList> {
    if hidden.is_empty() && replaced.is_none() {
        return Ok(files);
    }
    let is_visible = |row| {
        let is_hidden = write_of(files.key(row)).is_some_and(|write| hidden.contains(write));
        let is_replaced = replaced.is_some_and(|replaced| replaced.includes(&files, row));
        !is_hidden && !is_replaced
    };
    let keep: BooleanArray = (0..files.len()).map(is_visible).map(Some).collect();
    files.filter(&keep)
}
