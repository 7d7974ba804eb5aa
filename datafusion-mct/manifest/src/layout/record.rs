//! The stored steps of a write to a plain table.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use mct_common::version::FORMAT_VERSION;
use mct_storage::{FileList, content_tag};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    /// The id of the write that this is about. Its files have it in their names.
    pub write: String,
    pub step: Step,
    /// Format 1 lists the last writes that were rolled back here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<String>,
    /// Makes each record unique, as a create-only write needs.
    nonce: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The files are being put in place, and don't count. Another writer may roll this back after `until`.
    Publishing {
        added: Vec<String>,
        until: DateTime<Utc>,
    },
    /// The commit point.
    Committed(Replacement),
    /// The files never counted, and are being deleted.
    RolledBack { added: Vec<String> },
    /// Format 1 ends each write with this.
    Settled,
}

/// The files that stop counting at a commit.
///
/// Until they are deleted, another engine may put a new file under one of their names. ETags tell the two
/// apart, but a copy of the folder has other ETags throughout, and there only sizes can.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Replacement {
    /// Each key's ETag.
    pub removed: HashMap<String, Option<String>>,
    /// The folders that they are in.
    pub folders: Vec<String>,
    /// Of the files whose names may be used again.
    #[serde(default)]
    pub sizes: HashMap<String, i64>,
    /// When the table's marker was last modified, in microseconds. Copying the folder changes that.
    #[serde(default)]
    pub marker_modified: Option<i64>,
    /// Whether the record was read from a copy of the folder that it was written in.
    #[serde(skip)]
    pub is_copied: bool,
}

impl Record {
    pub fn new(write: &str, step: Step) -> Self {
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        Self {
            format_version: FORMAT_VERSION,
            write: write.into(),
            step,
            abandoned: Vec::new(),
            nonce,
        }
    }

    /// The next step of the same write.
    pub fn followed_by(&self, step: Step) -> Self {
        Self {
            abandoned: self.abandoned.clone(),
            ..Self::new(&self.write, step)
        }
    }
}

impl Replacement {
    pub fn add(&mut self, files: &FileList) {
        for (row, key) in files.keys().enumerate() {
            self.removed
                .insert(key.into(), files.etag(row).map(String::from));
            if write_of(key).is_none() {
                self.sizes.insert(key.into(), files.sizes()[row]);
            }
        }
    }

    /// Whether a listed file is one that was replaced, and not a newer one of the same name.
    pub fn includes(&self, files: &FileList, row: usize) -> bool {
        let key = files.key(row);
        let Some(etag) = self.removed.get(key) else {
            return false;
        };
        let has_unique_name = write_of(key).is_some();
        let has_same_etag = etag.as_deref().map(content_tag) == files.etag(row).map(content_tag);
        let has_same_size = self
            .sizes
            .get(key)
            .is_none_or(|size| *size == files.sizes()[row]);
        has_unique_name || has_same_etag || (self.is_copied && has_same_size)
    }
}

pub fn file_name_of_write(write: &str, number: usize, extension: &str) -> String {
    format!("part-{write}-{number:05}.{extension}")
}

/// The id of the write that made a file, if this product did.
pub fn write_of(key: &str) -> Option<&str> {
    let (id, _) = key
        .rsplit('/')
        .next()?
        .strip_prefix("part-")?
        .split_once('-')?;
    (id.len() == uuid::fmt::Simple::LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some(id)
}
