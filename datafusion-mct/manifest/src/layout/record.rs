//! The stored steps of a write to a plain table, and the names of the files that it writes.
//!
//! [`Record`], [`Step`] and [`Replacement`] are a stored form: their JSON is in users' folders, and
//! other releases read it. Don't rename a field or a variant, and give a new field a default.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use mct_common::version::FORMAT_VERSION;
use mct_storage::{EtagKind, FileList};
use serde::{Deserialize, Serialize};

/// One entry of the write log. This is a stored form.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    /// The id of the write that this is about. Its files have it in their names.
    pub write: String,
    pub step: Step,
    /// Format 1 lists the last writes that were rolled back here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) abandoned: Vec<String>,
    /// Makes each record unique, as a create-only write needs.
    nonce: String,
}

/// How far a write has come. This is a stored form.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The files are being put in place, and don't count yet. Another writer may roll this back
    /// after `until`.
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

/// The files that stop counting at a commit. This is a stored form.
///
/// Until they are deleted, another engine may put a new file under one of their names. ETags tell
/// the two apart. In a copy of the folder, where all ETags differ, and in a store that has no
/// ETags, only sizes can.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Replacement {
    /// Each key's ETag.
    pub removed: HashMap<String, Option<String>>,
    /// The folders that they are in.
    pub folders: Vec<String>,
    /// The sizes of the files that other engines wrote, whose names may be used again.
    #[serde(default)]
    pub sizes: HashMap<String, i64>,
    /// When the table's marker was last modified, in microseconds. A copy has another time.
    #[serde(default)]
    pub marker_modified: Option<i64>,
    /// Whether the record was read from a copy of the folder that it was written in.
    #[serde(skip)]
    pub is_copied: bool,
    /// The kind of ETag in the folder that the record was read from.
    #[serde(skip)]
    pub etag_kind: EtagKind,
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
    /// Adds listed files to those that are replaced.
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
        // No other file ever has the name of one of ours.
        if write_of(key).is_some() {
            return true;
        }
        let size = files.sizes()[row];
        let has_same_size = self.sizes.get(key).is_none_or(|known| *known == size);
        match (etag, files.etag(row)) {
            (None, None) => has_same_size,
            (Some(replaced), Some(listed))
                if self.etag_kind.content_tag(replaced) == self.etag_kind.content_tag(listed) =>
            {
                true
            }
            _ => self.is_copied && has_same_size,
        }
    }
}

/// The name of a write's data file. [`write_of`] reads the write's id back from it.
pub fn file_name_of_write(write: &str, number: usize, extension: &str) -> String {
    format!("part-{write}-{number:05}.{extension}")
}

/// The id of the write that made a file, if this product did.
pub fn write_of(key: &str) -> Option<&str> {
    let name = key.rsplit('/').next()?;
    let (id, _) = name.strip_prefix("part-")?.split_once('-')?;
    let is_uuid =
        id.len() == uuid::fmt::Simple::LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_uuid.then_some(id)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

    use super::*;

    fn record_with(step: &str) -> String {
        format!(r#"{{"format_version":2,"write":"w","step":{step},"nonce":"n"}}"#)
    }

    #[test]
    fn the_stored_form_is_pinned() {
        let committed = concat!(
            r#"{"committed":{"removed":{"p=1/a":"e"},"folders":["p=1/"],"#,
            r#""sizes":{"p=1/a":3},"marker_modified":7}}"#
        );
        for stored in [
            record_with(r#"{"publishing":{"added":["a"],"until":"2024-01-02T03:04:05Z"}}"#),
            record_with(committed),
            record_with(r#"{"rolled_back":{"added":["a"]}}"#),
            r#"{"format_version":1,"write":"w","step":"settled","abandoned":["v"],"nonce":"n"}"#
                .to_owned(),
        ] {
            let record: Record = serde_json::from_str(&stored).unwrap();
            assert_eq!(serde_json::to_string(&record).unwrap(), stored);
        }
    }

    #[test]
    fn format_1s_commit_point_needs_no_sizes_or_marker() {
        let stored = record_with(r#"{"committed":{"removed":{"a":null},"folders":[""]}}"#);
        let record: Record = serde_json::from_str(&stored).unwrap();
        assert!(matches!(record.step, Step::Committed(it) if it.removed["a"].is_none()));
    }

    fn file(size: i64, etag: Option<&str>) -> FileList {
        let columns: [(_, ArrayRef); 3] = [
            ("key", Arc::new(StringArray::from(vec!["a"]))),
            ("size", Arc::new(Int64Array::from(vec![size]))),
            ("etag", Arc::new(StringArray::from(vec![etag]))),
        ];
        FileList::new(RecordBatch::try_from_iter(columns).unwrap())
    }

    fn replacing(files: &FileList, etag_kind: EtagKind) -> Replacement {
        let mut replacement = Replacement {
            etag_kind,
            ..Replacement::default()
        };
        replacement.add(files);
        replacement
    }

    #[test]
    fn only_a_disks_etag_has_a_part_that_may_change() {
        let before = file(3, Some("1a-2b"));
        let after = file(3, Some("1a-2c"));
        assert!(replacing(&before, EtagKind::FileTimes).includes(&after, 0));
        assert!(!replacing(&before, EtagKind::Opaque).includes(&after, 0));
    }

    #[test]
    fn without_etags_a_file_of_another_size_is_a_new_one() {
        let replacement = replacing(&file(3, None), EtagKind::Opaque);
        assert!(replacement.includes(&file(3, None), 0));
        assert!(!replacement.includes(&file(4, None), 0));
    }
}
