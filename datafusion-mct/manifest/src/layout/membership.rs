//! The rules for which listed keys are a table's files.

use std::fmt;

use datafusion::arrow::array::BooleanArray;
use itertools::Itertools;
use mct_common::error::{Result, bail, quoted};
use mct_storage::FileList;
use serde::{Deserialize, Serialize};

use super::partitions::Layout;

/// Hive pads the write ids in the folder names of a transactional table to this many digits.
const ACID_ID_DIGITS: usize = 7;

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
        let mut phrases = reasons
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!("{count} {why}"));
        phrases.join(", ").fmt(f)
    }
}

/// Where a folder lies.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// In one of the table's partitions.
    Inside,
    /// In or below a hidden folder.
    Hidden,
    /// In a folder that the partition keys or the file rules leave out.
    Outside,
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// Hadoop's tools leave these suffixes on the markers of folders, and on files being copied.
fn is_unfinished_or_hidden(name: &str) -> bool {
    is_hidden(name) || name.ends_with("_$folder$") || name.ends_with("._COPYING_")
}

/// A key's folder, with its last slash, and its file's name.
fn split_name(key: &str) -> (&str, &str) {
    key.split_at(key.rfind('/').map_or(0, |slash| slash + 1))
}

/// Whether a folder is named as in a transactional table of Hive's: `base_0000005`,
/// `delta_0000001_0000002` or `delete_delta_0000001_0000002`.
fn is_acid_folder(name: &str) -> bool {
    let starts_with_id =
        |text: &str| text.bytes().take_while(u8::is_ascii_digit).count() >= ACID_ID_DIGITS;
    if let Some(id) = name.strip_prefix("base_") {
        return id.starts_with('0') && starts_with_id(id);
    }
    let Some(ids) = name
        .strip_prefix("delta_")
        .or_else(|| name.strip_prefix("delete_delta_"))
    else {
        return false;
    };
    let last_id = ids.split('_').nth(1);
    starts_with_id(ids) && last_id.is_some_and(|id| id.len() >= ACID_ID_DIGITS)
}

fn is_iceberg_metadata(folder: &str, name: &str) -> bool {
    (folder == "metadata/" || folder.ends_with("/metadata/")) && name.contains(".metadata.json")
}

/// Refuses a folder that shows the location to hold another kind of table. Such a table keeps files
/// whose rows no longer count.
pub(super) fn check_folder(name: &str) -> Result<()> {
    let kind = match name {
        "_delta_log" => "a Delta Lake table",
        ".hoodie" => "a Hudi table",
        _ if is_acid_folder(name) => "a transactional (Hive ACID) table",
        _ => return Ok(()),
    };
    refuse(name, kind)
}

fn refuse(evidence: &str, kind: &str) -> Result<()> {
    bail!(
        Invalid,
        "{} shows that the location holds {kind}, which is not supported: read as plain files, it \
         would give wrong rows",
        quoted(evidence)
    )
}

impl Layout {
    /// Whether a walk need look inside a file or folder of this name.
    pub fn may_enter(&self, name: &str) -> bool {
        !is_hidden(name) || (0..self.keys.len()).any(|depth| self.is_partition(depth, name))
    }

    /// Fails if the folder belongs to another kind of table.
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
        // Neighbouring keys mostly share their folder, which is then judged only once.
        let mut last: Option<(&str, Place)> = None;
        let mut keep = Vec::with_capacity(page.len());
        for (key, &size) in page.keys().zip(page.sizes()) {
            let (folder, name) = split_name(key);
            let place = match last {
                Some((known, place)) if known == folder => place,
                _ => {
                    let place = self.place_of(folder)?;
                    last = Some((folder, place));
                    place
                }
            };
            if place != Place::Hidden && is_iceberg_metadata(folder, name) {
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
