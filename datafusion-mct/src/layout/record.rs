//! The commit record of writes to a plain table, kept under the table's own location.
//!
//! It tells readers which listed files don't count: those of a write that has not committed,
//! and those that a committed one has replaced but not yet deleted.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::BooleanArray;
use serde::{Deserialize, Serialize};

use crate::definition::{FORMAT_VERSION, check_format_version};
use crate::error::{Result, bail};
use crate::storage::{FileList, Folder, Register, Revision, content_tag};

const MARKER: &str = "_mct/written";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    format_version: u32,
    /// The id of the write that this is about. Its files have it in their names.
    pub write: String,
    pub step: Step,
    /// The last few writes that were rolled back. A stalled one might still publish a file.
    pub abandoned: Vec<String>,
    /// Makes each record unique, as a create-only write needs.
    nonce: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// The files are being put in place, and don't count. Another writer may roll this back after `until`.
    Publishing { added: Vec<String>, until: DateTime<Utc> },
    /// The commit point. The files with these ETags, under these folders, no longer count.
    Committed { removed: HashMap<String, Option<String>>, folders: Vec<String> },
    /// The files never counted, and are being deleted.
    RolledBack { added: Vec<String> },
    #[default]
    Settled,
}

pub(crate) fn file_name_of_write(write: &str, number: usize, extension: &str) -> String {
    format!("part-{write}-{number:05}.{extension}")
}

/// Whether a listed file is one that a commit replaced, and not a newer one of the same name.
pub(crate) fn is_removed(removed: &HashMap<String, Option<String>>, files: &FileList, row: usize) -> bool {
    removed.get(files.key(row)).is_some_and(|etag| etag.as_deref().map(content_tag) == files.etag(row).map(content_tag))
}

fn write_of(key: &str) -> Option<&str> {
    Some(key.rsplit('/').next()?.strip_prefix("part-")?.split_once('-')?.0)
}

impl Record {
    pub fn next(&self, write: &str, step: Step) -> Self {
        const MOST_ABANDONED: usize = 100;
        let mut abandoned = self.abandoned[self.abandoned.len().saturating_sub(MOST_ABANDONED)..].to_vec();
        abandoned.extend(matches!(step, Step::RolledBack { .. }).then(|| write.to_owned()));
        Self {
            format_version: FORMAT_VERSION,
            write: write.into(),
            step,
            abandoned,
            nonce: uuid::Uuid::new_v4().simple().to_string(),
        }
    }

    /// The files that count under this record.
    pub(super) fn visible(&self, files: FileList) -> Result<FileList> {
        if matches!(self.step, Step::Settled) && self.abandoned.is_empty() {
            return Ok(files);
        }
        let counts = |row| {
            let write = write_of(files.key(row));
            let hidden = match &self.step {
                Step::Publishing { .. } => write == Some(&self.write),
                Step::Committed { removed, .. } => is_removed(removed, &files, row),
                Step::RolledBack { .. } | Step::Settled => false,
            };
            Some(!hidden && !write.is_some_and(|write| self.abandoned.iter().any(|abandoned| abandoned == write)))
        };
        files.filter(&(0..files.len()).map(counts).collect::<BooleanArray>())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct WriteLog {
    table: Folder,
    register: Register,
}

impl WriteLog {
    pub fn new(table: &Folder) -> Self {
        Self { table: table.clone(), register: Register::new(table.child("_mct/commits")) }
    }

    /// Where a write keeps its files until all are durable.
    pub fn staging_prefix(write: &str) -> String {
        format!("_mct/staging/{write}")
    }

    /// Must come before the first record.
    pub async fn prepare(&self) -> Result<()> {
        self.table.create_marker(MARKER, "Writes to this table commit through the records in commits/.\n".into()).await
    }

    pub async fn latest(&self) -> Result<(Revision, Record)> {
        // Most tables are only read, and for them this one request settles it without a listing.
        if self.table.get(MARKER).await?.is_none() {
            return Ok(Default::default());
        }
        let revision = self.register.read().await?;
        let record = if revision.number == 0 { Record::default() } else { self.parse(&revision.content)? };
        Ok((revision, record))
    }

    pub async fn at(&self, number: u64) -> Result<Record> {
        if number == 0 {
            return Ok(Record::default());
        }
        match self.register.content(number).await? {
            Some(content) => self.parse(&content),
            None => bail!(
                Conflict,
                "{} was written to while it was being read. Run the statement again",
                self.table.location()
            ),
        }
    }

    fn parse(&self, content: &[u8]) -> Result<Record> {
        let parsed = check_format_version(content).and_then(|()| Ok(serde_json::from_slice(content)?));
        parsed.map_err(|error| error.about(format!("the commit record of {}", self.table.location())))
    }

    /// `None` if another writer has replaced `current`.
    pub async fn append(&self, current: &Revision, record: &Record) -> Result<Option<Revision>> {
        self.register.replace(current, serde_json::to_vec(record)?.into()).await
    }
}
