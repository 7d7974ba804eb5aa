//! Reads partition values from Hive's `key=value` folders, and spells the folders for values.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take;
use mct_common::error::{Error, Result, bail, quoted};
use mct_common::properties::keys;
use mct_common::types::{Column, arrow_schema};
use mct_formats::options::{FileSpec, ValueRules};
use mct_formats::{ColumnBuilder, Spelling};
use mct_storage::FileList;
use percent_encoding::percent_decode_str;

use super::FileRules;

/// The folder value that stands for NULL.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// The longest name of a folder that file systems take.
const MAX_NAME_BYTES: usize = 255;

/// Which files below a location belong to a table, and what their folders say.
#[derive(Debug, Clone)]
pub struct Layout {
    /// The partition keys, from the outermost folder in.
    pub keys: Vec<Column>,
    pub(super) file_rules: FileRules,
    /// The keys' names in lower case, since folders may have them in any.
    folder_names: Vec<String>,
    /// Where rows go whose key is the empty string: with Hive, to the NULL partition.
    empty_string_folder: &'static str,
    rules: Arc<ValueRules>,
}

/// The partition values of some files, held once for each run of files in one partition.
#[derive(Debug, Clone)]
pub struct PartitionValues {
    pub partitions: RecordBatch,
    /// For each file, its row in `partitions`.
    pub of_file: UInt32Array,
}

impl PartitionValues {
    /// One key's value for each file.
    pub fn column(&self, key: usize) -> Result<ArrayRef> {
        Ok(take(self.partitions.column(key), &self.of_file, None)?)
    }
}

/// The key, in lower case, and the decoded value of a `key=value` folder.
pub fn split_segment(segment: &str) -> Option<(String, Cow<'_, str>)> {
    let (key, value) = segment.split_once('=')?;
    Some((unescape(key).to_lowercase(), unescape(value)))
}

/// Hive reads each `%XX` as one character, which matters only where they are not UTF-8.
fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text)
        .decode_utf8()
        .unwrap_or_else(|_| percent_decode_str(text).map(char::from).collect())
}

/// Percent-encodes the characters that Hive does.
fn escape(text: &str, out: &mut String) {
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            _ = write!(out, "%{:02X}", c as u8);
        } else {
            out.push(c);
        }
    }
}

/// Names the folder whose value doesn't fit its key's type, and says what to do.
fn bad_folder(folder: &str, error: Error) -> Error {
    let advice = format!(
        "Move the folder, or set '{}' = 'null' to read it as the NULL partition",
        keys::BAD_VALUE
    );
    error
        .about(format!("the partition folder {}", quoted(folder)))
        .advise(advice)
}

impl Layout {
    pub fn new(table: FileSpec<'_>, file_rules: FileRules) -> Result<Self> {
        let keys = table.partition_columns.to_vec();
        Ok(Self {
            folder_names: keys.iter().map(|key| key.name.to_lowercase()).collect(),
            keys,
            file_rules,
            empty_string_folder: if table.exact_schema.is_some() {
                ""
            } else {
                DEFAULT_PARTITION
            },
            rules: Arc::new(table.value_rules()?),
        })
    }

    /// The same layout, cut to its first keys.
    pub fn first(&self, keys: usize) -> Self {
        let mut cut = self.clone();
        cut.keys.truncate(keys);
        cut.folder_names.truncate(keys);
        cut
    }

    /// Whether a folder at this depth is one of the declared key's.
    pub fn is_partition(&self, depth: usize, segment: &str) -> bool {
        let Some(wanted) = self.folder_names.get(depth) else {
            return false;
        };
        split_segment(segment).is_some_and(|(name, _)| name == *wanted)
    }

    /// Whether both take the same files, into the same partitions.
    pub fn has_same_folders(&self, other: &Self) -> bool {
        self.folder_names == other.folder_names && self.file_rules == other.file_rules
    }

    /// Whether a member lies where a write puts its files: directly in a partition's folder.
    pub fn is_directly_in_partition(&self, key: &str) -> bool {
        key.matches('/').count() == self.keys.len()
    }

    /// The part of a member's key that names its partition, with the last slash.
    pub fn folder_of<'k>(&self, key: &'k str) -> &'k str {
        let Some(last) = self.keys.len().checked_sub(1) else {
            return "";
        };
        match memchr::memchr_iter(b'/', key.as_bytes()).nth(last) {
            Some(slash) => &key[..=slash],
            None => "",
        }
    }

    /// The partition values of the table's files.
    pub fn values(&self, files: &FileList) -> Result<PartitionValues> {
        let mut folders: Vec<&str> = Vec::new();
        let of_file = if self.keys.is_empty() {
            folders.push("");
            UInt32Array::from_value(0, files.len())
        } else {
            let mut of_file = Vec::with_capacity(files.len());
            for key in files.keys() {
                if !folders.last().is_some_and(|folder| key.starts_with(folder)) {
                    folders.push(self.folder_of(key));
                }
                of_file.push(folders.len() as u32 - 1);
            }
            UInt32Array::from(of_file)
        };
        Ok(PartitionValues {
            partitions: self.parse(&folders)?,
            of_file,
        })
    }

    /// One row for each partition folder.
    pub fn parse(&self, folders: &[impl AsRef<str>]) -> Result<RecordBatch> {
        let mut builders: Vec<_> = self
            .keys
            .iter()
            .map(|key| ColumnBuilder::new(&key.kind, &self.rules))
            .collect();
        for folder in folders.iter().map(AsRef::as_ref) {
            let mut values = folder
                .split('/')
                .map(|segment| segment.split_once('=').map(|(_, value)| unescape(value)));
            for builder in &mut builders {
                match values.next().flatten() {
                    Some(value) if value != DEFAULT_PARTITION => builder
                        .push_text(value.as_bytes())
                        .map_err(|misfit| bad_folder(folder, misfit.into()))?,
                    _ => builder.push_null(),
                }
            }
        }
        let columns = builders
            .iter_mut()
            .map(ColumnBuilder::finish)
            .collect::<Result<_>>()?;
        // A table without keys has no column to take the number of rows from.
        let options = RecordBatchOptions::new().with_row_count(Some(folders.len()));
        let schema = arrow_schema(&self.keys);
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }

    /// The folder that these values are written to.
    pub fn folder_for(&self, values: &[ArrayRef], row: usize) -> Result<String> {
        self.spell(values, row, self.empty_string_folder)
    }

    /// One spelling for all the folders that hold these values. Here `key=` is a partition of its
    /// own.
    pub fn partition_name(&self, values: &[ArrayRef], row: usize) -> Result<String> {
        self.spell(values, row, "")
    }

    /// The folders for one row of values, with `empty_string` in place of an empty value.
    fn spell(&self, values: &[ArrayRef], row: usize, empty_string: &str) -> Result<String> {
        let mut folder = String::new();
        for (key, values) in self.keys.iter().zip(values) {
            let start = folder.len();
            let mut text = Vec::new();
            if values.is_valid(row) {
                Spelling::for_table(values, &self.rules)?.write(row, &mut text)?;
            }
            escape(&key.name, &mut folder);
            folder.push('=');
            match &text[..] {
                _ if values.is_null(row) => folder.push_str(DEFAULT_PARTITION),
                [] => folder.push_str(empty_string),
                text => escape(&String::from_utf8_lossy(text), &mut folder),
            }
            if folder.len() - start > MAX_NAME_BYTES {
                bail!(
                    BadData,
                    "the value {} of {} makes a folder name of more than {MAX_NAME_BYTES} bytes",
                    quoted(text),
                    key.name
                );
            }
            folder.push('/');
        }
        Ok(folder)
    }
}
