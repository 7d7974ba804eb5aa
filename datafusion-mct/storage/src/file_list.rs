//! A list of files as columns, so that millions of files cost no allocation each.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Builder, RecordBatch, StringArray, StringBuilder,
    TimestampMicrosecondArray, TimestampMicrosecondBuilder, UInt32Array,
};
use datafusion::arrow::compute::{filter_record_batch, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use mct_common::error::Result;
use serde::{Deserialize, Serialize};

/// Every list has these two columns first.
const KEY_COLUMN: usize = 0;
const SIZE_COLUMN: usize = 1;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("key", DataType::Utf8, false),
        Field::new("size", DataType::Int64, false),
        Field::new("type", DataType::Utf8, true),
        Field::new(
            "last_modified",
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            true,
        ),
        Field::new("storage_class", DataType::Utf8, true),
        Field::new("etag", DataType::Utf8, true),
    ]))
});

/// One file, as a read needs it.
#[derive(Debug, Clone)]
pub struct FileRef {
    pub key: String,
    pub size: u64,
    /// Reads fail unless the file still has it.
    pub etag: Option<String>,
}

/// The keys in `(after, through]`, in byte order. `None` leaves that end open.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<String>,
    pub through: Option<String>,
}

impl KeyRange {
    pub(crate) fn contains(&self, key: &str) -> bool {
        self.after.as_deref().is_none_or(|after| key > after)
            && self.through.as_deref().is_none_or(|through| key <= through)
    }

    /// Divides the range at cuts, which must be sorted and lie inside it.
    pub fn divide(self, cuts: impl IntoIterator<Item = String>) -> impl Iterator<Item = Self> {
        let mut ranges = Vec::new();
        let mut after = self.after;
        for cut in cuts {
            ranges.push(Self {
                after,
                through: Some(cut.clone()),
            });
            after = Some(cut);
        }
        ranges.push(Self {
            after,
            through: self.through,
        });
        ranges.into_iter()
    }
}

/// Files in key order. Clones share their memory.
///
/// The batch has `key` and `size`, and may have any other columns of [`FileList::schema`]. A column
/// that it lacks reads as null.
#[derive(Debug, Clone)]
pub struct FileList {
    batch: RecordBatch,
    keys: StringArray,
    etags: Option<StringArray>,
    classes: Option<StringArray>,
    modified: Option<TimestampMicrosecondArray>,
}

impl FileList {
    /// The columns that a listing fills.
    pub fn schema() -> SchemaRef {
        Arc::clone(&SCHEMA)
    }

    /// Takes a batch whose first two columns are `key` and `size`.
    pub fn new(batch: RecordBatch) -> Self {
        let text = |name| {
            batch
                .column_by_name(name)
                .map(|column| column.as_string().clone())
        };
        let modified = batch
            .column_by_name("last_modified")
            .map(|column| column.as_primitive().clone());
        Self {
            keys: batch.column(KEY_COLUMN).as_string().clone(),
            etags: text("etag"),
            classes: text("storage_class"),
            modified,
            batch,
        }
    }

    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn key(&self, row: usize) -> &str {
        self.keys.value(row)
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.len()).map(|row| self.key(row))
    }

    pub fn sizes(&self) -> &[i64] {
        self.batch
            .column(SIZE_COLUMN)
            .as_primitive::<Int64Type>()
            .values()
    }

    /// The files' total size.
    pub fn bytes(&self) -> u64 {
        self.sizes().iter().map(|&size| size as u64).sum()
    }

    pub fn etag(&self, row: usize) -> Option<&str> {
        text_at(self.etags.as_ref(), row)
    }

    /// Microseconds since the epoch, or 0 where the store gave no time.
    pub fn modified(&self, row: usize) -> i64 {
        match &self.modified {
            Some(times) if times.is_valid(row) => times.value(row),
            _ => 0,
        }
    }

    pub fn storage_class(&self, row: usize) -> Option<&str> {
        text_at(self.classes.as_ref(), row)
    }

    pub fn file(&self, row: usize) -> FileRef {
        FileRef {
            key: self.key(row).into(),
            size: self.sizes()[row] as u64,
            etag: self.etag(row).map(Into::into),
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self::new(self.batch.slice(rows.start, rows.len()))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        Ok(Self::new(filter_record_batch(&self.batch, keep)?))
    }

    /// The same files in another order. Only a listing handles lists that are not in key order.
    pub(crate) fn sorted_by(&self, compare: impl Fn(&str, &str) -> Ordering) -> Result<Self> {
        let mut rows: Vec<u32> = (0..self.len() as u32).collect();
        rows.sort_by(|&a, &b| compare(self.key(a as usize), self.key(b as usize)));
        let sorted = take_record_batch(&self.batch, &UInt32Array::from(rows))?;
        Ok(Self::new(sorted))
    }

    /// The first row, from `from` on, whose key fails a test, as `slice::partition_point` finds it.
    /// The test must hold up to some key and no further.
    pub fn partition_point(&self, from: usize, before: impl Fn(&str) -> bool) -> usize {
        let mut low = from;
        let mut high = self.len();
        while low < high {
            let middle = low.midpoint(high);
            if before(self.key(middle)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// The pairs of rows, here and in `other`, that have the same key.
    pub fn common_rows<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (usize, usize)> + 'a {
        let mut here = 0;
        let mut there = 0;
        std::iter::from_fn(move || {
            while here < self.len() && there < other.len() {
                let ours = self.key(here);
                let theirs = other.key(there);
                // A search skips ahead, because one list is often far longer than the other.
                match ours.cmp(theirs) {
                    Ordering::Less => here = self.partition_point(here + 1, |key| key < theirs),
                    Ordering::Greater => there = other.partition_point(there + 1, |key| key < ours),
                    Ordering::Equal => {
                        let rows = (here, there);
                        here += 1;
                        there += 1;
                        return Some(rows);
                    }
                }
            }
            None
        })
    }

    /// Whether two rows describe the same content. Without ETags, their times are compared.
    pub fn same_content(&self, row: usize, other: &Self, other_row: usize) -> bool {
        if self.sizes()[row] != other.sizes()[other_row] {
            return false;
        }
        match (self.etag(row), other.etag(other_row)) {
            (None, None) => self.modified(row) == other.modified(other_row),
            (ours, theirs) => ours == theirs,
        }
    }
}

#[inline]
fn text_at(column: Option<&StringArray>, row: usize) -> Option<&str> {
    let column = column?;
    column.is_valid(row).then(|| column.value(row))
}

/// Builds a [`FileList`] with all its columns.
#[derive(Default)]
pub(crate) struct FileListBuilder {
    keys: StringBuilder,
    sizes: Int64Builder,
    types: StringBuilder,
    modified: TimestampMicrosecondBuilder,
    classes: StringBuilder,
    etags: StringBuilder,
}

/// One row of a listing.
#[derive(Default)]
pub(crate) struct Listed<'a> {
    pub key: &'a str,
    pub size: u64,
    /// The store's type of object, such as `Normal` on OSS or `BlockBlob` on Azure.
    pub kind: Option<&'a str>,
    pub modified_micros: Option<i64>,
    pub storage_class: Option<&'a str>,
    pub etag: Option<&'a str>,
}

impl FileListBuilder {
    pub fn push(&mut self, file: Listed<'_>) {
        self.keys.append_value(file.key);
        self.sizes.append_value(file.size as i64);
        self.types.append_option(file.kind);
        self.modified.append_option(file.modified_micros);
        self.classes.append_option(file.storage_class);
        self.etags.append_option(file.etag);
    }

    /// Adds a file of which only the name and size are known.
    pub fn push_sized(&mut self, key: &str, size: u64) {
        self.push(Listed {
            key,
            size,
            ..Listed::default()
        });
    }

    pub fn finish(mut self) -> Result<FileList> {
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(self.keys.finish()),
            Arc::new(self.sizes.finish()),
            Arc::new(self.types.finish()),
            Arc::new(self.modified.finish().with_timezone("UTC")),
            Arc::new(self.classes.finish()),
            Arc::new(self.etags.finish()),
        ];
        // A listing may keep thousands of pages, so their builders' spare capacity adds up.
        for column in &mut columns {
            column.shrink_to_fit();
        }
        let batch = RecordBatch::try_new(FileList::schema(), columns)?;
        Ok(FileList::new(batch))
    }
}
