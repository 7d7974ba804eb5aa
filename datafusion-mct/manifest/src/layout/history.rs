//! What a table's write log says at one moment, and so which listed files count.

use std::collections::HashSet;

use datafusion::arrow::array::BooleanArray;
use mct_common::error::Result;
use mct_storage::FileList;

use super::record::{Record, Replacement, Step, write_of};

/// How a write ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Appended,
    Replaced,
    RolledBack,
}

/// All that is kept of a write that has ended.
#[derive(Debug, Clone)]
pub(super) struct Ending {
    /// Of the write's last record.
    pub number: u64,
    pub write: String,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Default)]
pub struct History {
    /// Whether the folder has the marker that comes before the first write.
    pub is_marked: bool,
    /// Of the last record. 0 means that there is none.
    pub number: u64,
    /// That record, if its write has not ended.
    pub open: Option<Record>,
    pub(super) endings: Vec<Ending>,
    /// Files of the log that still have content, and those that are no longer needed.
    pub(super) filled: Vec<String>,
    pub(super) expired: Vec<String>,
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

impl History {
    /// Each known write's id and outcome, with the number of its last record.
    fn writes(&self) -> impl Iterator<Item = (u64, &str, Option<Outcome>)> {
        let ended = self
            .endings
            .iter()
            .map(|ending| (ending.number, ending.write.as_str(), Some(ending.outcome)));
        let listed = self.open.iter().flat_map(|record| &record.abandoned);
        let open = self
            .open
            .iter()
            .map(|record| (self.number, record.write.as_str(), record.step.outcome()));
        ended
            .chain(listed.map(|write| (0, write.as_str(), Some(Outcome::RolledBack))))
            .chain(open)
    }

    /// `None` if the write is unknown, or may still go either way.
    pub fn outcome_of(&self, write: &str) -> Option<Outcome> {
        self.writes().filter(|(_, id, _)| *id == write).last()?.2
    }

    /// The writes whose files don't count for a reader as of a record.
    pub(super) fn hidden_writes(&self, as_of: u64) -> HashSet<&str> {
        let is_hidden =
            |number, outcome| number > as_of || matches!(outcome, None | Some(Outcome::RolledBack));
        self.writes()
            .filter(|&(number, _, outcome)| is_hidden(number, outcome))
            .map(|(_, write, _)| write)
            .collect()
    }

    /// Whether files that counted as of a record may since have been deleted.
    pub(super) fn may_have_deleted_since(&self, as_of: u64) -> bool {
        let mut unaccounted: HashSet<u64> = (as_of + 1..=self.number).collect();
        for (number, _, outcome) in self.writes().filter(|(number, ..)| *number > as_of) {
            if outcome == Some(Outcome::Replaced) {
                return true;
            }
            unaccounted.remove(&number);
            // A write that has an outcome took two records.
            unaccounted.remove(&(number - u64::from(outcome.is_some())));
        }
        self.number < as_of || !unaccounted.is_empty()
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
    let counts = |row| {
        let is_hidden = write_of(files.key(row)).is_some_and(|write| hidden.contains(write));
        let is_replaced = replaced.is_some_and(|replaced| replaced.includes(&files, row));
        Some(!is_hidden && !is_replaced)
    };
    files.filter(&(0..files.len()).map(counts).collect::<BooleanArray>())
}
