//! Counts the files that maintenance could not read. It goes on without them, and says so once.

use std::collections::HashSet;

use mct_common::error::{Error, Result};
use mct_manifest::cache::Notes;
use mct_scan::dataset::Dataset;
use mct_scan::scan::Failures;

/// Files that could not be read, and why the first could not.
#[derive(Debug, Default)]
pub(crate) struct Unreadable {
    pub count: u64,
    first: Option<Error>,
}

impl Unreadable {
    /// Counts a scan's failures, and drops their files from the notes.
    pub fn take_from(&mut self, failures: &Failures, notes: &mut Notes) -> Result<()> {
        let failures = std::mem::take(&mut *failures.lock());
        let ordinals: HashSet<usize> = failures.iter().map(|(ordinal, _)| *ordinal).collect();
        self.count += ordinals.len() as u64;
        if self.first.is_none() {
            let earliest = failures.into_iter().min_by_key(|(ordinal, _)| *ordinal);
            self.first = earliest.map(|(_, error)| error);
        }
        notes.drop_files(&ordinals)
    }

    /// Sends a notice if any file was unreadable. `lacking` is what those files did not get.
    pub fn report(&self, dataset: &Dataset, lacking: &str) {
        if let Some(first) = &self.first {
            dataset.host().notice(format!(
                "{} of the files of {} can't be read and got no {lacking}. The first is {first}",
                self.count, dataset.name
            ));
        }
    }
}
