//! The rules for which listed keys are a table's files.

use std::fmt;

use datafusion::arrow::array::BooleanArray;
use itertools::Itertools;
use mct_common::error::{Result, bail, quoted};
use mct_storage::FileList;
use serde::{Deserialize, Serialize};

use super::partitions::Layout;

/// Narrows a table to some of the files below its location. The default takes them all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRules {
    /// What a file's name must end with.
    pub extension: String,
    /// Whether to leave out the files in folders that aren't `key=value`, as `ListingTable` does.
    pub ignores_subfolders: bool,
}

/// Files left out, by reason. A hidden folder on a disk counts once.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Skipped {
    pub empty: u64,
    pub hidden: u64,
    pub outside_layout: u64,
    pub other_extension: u64,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = [
            (self.empty, "empty"),
            (self.hidden, "hidden or unfinished"),
            (self.outside_layout, "outside the partition folders"),
            (self.other_extension, "with another extension"),
        ];
        reasons
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!("{count} {why}"))
            .join(", ")
            .fmt(f)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Inside,
    Hidden,
    Outside,
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

fn is_unfinished_or_hidden(name: &str) -> bool {
    is_hidden(name) || name.ends_with("_$folder$") || name.ends_with("._COPYING_")
}

/// A key's folder, with its last slash, and its file's name.
fn split_name(key: &str) -> (&str, &str) {
    key.split_at(key.rfind('/').map_or(0, |slash| slash + 1))
}

/// Refuses a folder that shows the files to be another kind of table's, some of which would be dead.
pub(super) fn check_folder(name: &str) -> Result<()> {
    let numbered = |prefix: &str| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() >= 7)
    };
    let is_delta = |prefix: &str| {
        numbered(prefix)
            && name[prefix.len()..]
                .split('_')
                .nth(1)
                .is_some_and(|last| last.len() >= 7)
    };
    let kind = match name {
        "_delta_log" => "a Delta Lake table",
        ".hoodie" => "a Hudi table",
        _ if is_delta("delta_") || is_delta("delete_delta_") => "a transactional (Hive ACID) table",
        _ if numbered("base_") && name.as_bytes()[5] == b'0' => "a transactional (Hive ACID) table",
        _ => return Ok(()),
    };
    refuse(name, kind)
}

fn refuse(sign: &str, kind: &str) -> Result<()> {
    bail!(
        Invalid,
        "{} shows that the location holds {kind}, which is not supported: read as plain files, it would give wrong rows",
        quoted(sign)
    )
}

impl Layout {
    /// Whether a walk need look inside a file or folder of this name.
    pub fn may_enter(&self, name: &str) -> bool {
        !is_hidden(name) || (0..self.keys.len()).any(|depth| self.is_partition(depth, name))
    }

    fn place_of(&self, folder: &str) -> Result<Place> {
        let mut partitions = 0;
        let mut is_ignored = false;
        for (depth, segment) in folder.split_terminator('/').enumerate() {
            if partitions == depth && self.is_partition(depth, segment) {
                partitions += 1;
                continue;
            }
            check_folder(segment)?;
            if is_hidden(segment) {
                return Ok(Place::Hidden);
            }
            is_ignored |= self.file_rules.ignores_subfolders && !segment.contains('=');
        }
        Ok(if partitions == self.keys.len() && !is_ignored {
            Place::Inside
        } else {
            Place::Outside
        })
    }

    /// Whether a file with data in it would belong to the table.
    pub fn is_member(&self, key: &str) -> bool {
        let (folder, name) = split_name(key);
        !is_unfinished_or_hidden(name)
            && name.ends_with(&self.file_rules.extension)
            && self
                .place_of(folder)
                .is_ok_and(|place| place == Place::Inside)
    }

    /// The page's files that belong to the table.
    pub(super) fn members(&self, page: &FileList, skipped: &mut Skipped) -> Result<FileList> {
        let mut last: Option<(&str, Place)> = None;
        let mut keep = Vec::with_capacity(page.len());
        for (key, &size) in page.keys().zip(page.sizes()) {
            let (folder, name) = split_name(key);
            let place = match last {
                Some((known, place)) if known == folder => place,
                _ => last.insert((folder, self.place_of(folder)?)).1,
            };
            if place != Place::Hidden
                && (folder == "metadata/" || folder.ends_with("/metadata/"))
                && name.contains(".metadata.json")
            {
                refuse(key, "an Iceberg table")?;
            }
            let reason_to_skip = match place {
                Place::Hidden => Some(&mut skipped.hidden),
                _ if is_unfinished_or_hidden(name) => Some(&mut skipped.hidden),
                _ if size == 0 || name.is_empty() => Some(&mut skipped.empty),
                Place::Outside => Some(&mut skipped.outside_layout),
                _ if !name.ends_with(&self.file_rules.extension) => {
                    Some(&mut skipped.other_extension)
                }
                Place::Inside => None,
            };
            keep.push(reason_to_skip.is_none());
            if let Some(count) = reason_to_skip {
                *count += 1;
            }
        }
        page.filter(&BooleanArray::from(keep))
    }
}
