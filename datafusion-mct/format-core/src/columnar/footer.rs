//! What a columnar format knows of one opened file.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::Fields;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use mct_common::bounds::ColumnBounds;
use mct_common::error::Result;

use super::Selection;
use crate::Fetched;

/// One opened file. A column is a position in [`Self::fields`], and a group is a row group or a
/// stripe.
pub trait Footer: Send + Sync {
    /// The file's columns, in the types that they are decoded to.
    fn fields(&self) -> &Fields;

    /// The row count of each group.
    fn group_rows(&self) -> &[u64];

    fn selection(&self) -> &Selection;

    /// The ranges to read for a group, given those read so far.
    ///
    /// It is asked twice, because ORC needs two rounds: a stripe's footer says where its streams
    /// are.
    fn ranges(
        &self,
        group: usize,
        rows: Option<&RowSelection>,
        fetched: &Fetched,
    ) -> Result<Vec<Range<u64>>>;

    /// About how many bytes those ranges hold.
    fn group_bytes(&self, group: usize) -> u64;

    /// Decodes the columns of [`Selection::read`].
    fn decode(&self, read: GroupRead<'_>) -> Result<Batches>;

    /// Whether it can drop a group's rows before it builds them, and start at any row cheaply.
    ///
    /// Only then is [`Self::decode`] given tests, and then it must check the group's row count
    /// itself.
    fn can_filter(&self, _group: usize) -> bool {
        false
    }

    /// A column's bounds, if they can be trusted. Footers leave NaN out, so those of floats hold
    /// only `without_nan`.
    fn bounds(&self, column: usize, without_nan: bool) -> Option<GroupBounds>;

    /// What is left to read of the index of the groups' pages, if there is one that is worth
    /// reading.
    fn page_index(&self) -> Option<Range<u64>> {
        None
    }

    /// The bounds of a column's pages in a group. `tail` holds the index.
    fn page_bounds(
        &self,
        _group: usize,
        _column: usize,
        _without_nan: bool,
        _tail: &Fetched,
    ) -> Option<PageBounds> {
        None
    }

    /// Whether a string may turn out not to be UTF-8, and so read as a NULL that the footer doesn't
    /// count.
    fn has_unchecked_strings(&self) -> bool {
        false
    }
}

/// What to decode of one group.
pub struct GroupRead<'a> {
    pub group: usize,
    /// `None` is all. Only a format with a page index, or that can filter, is given any.
    pub rows: Option<RowSelection>,
    pub fetched: &'a Fetched,
    pub batch_size: usize,
    /// A row that fails one may be left out.
    pub tests: Vec<ColumnTest>,
}

type Test = dyn Fn(&ArrayRef) -> Option<BooleanBuffer> + Send;

/// A filter on one column.
pub struct ColumnTest {
    /// A position in [`Selection::read`].
    pub column: usize,
    /// Says which of some values may be wanted, if that can be told.
    pub passes: Box<Test>,
}

/// Some decoded rows. There may be no column to count them by.
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<ArrayRef>,
}

pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// A column's bounds in each group, in the file's type.
pub struct GroupBounds {
    pub bounds: ColumnBounds,
    /// Whether they are values of the column, and not cut or rounded.
    pub is_exact: bool,
}

/// A column's bounds in each page of a group, in the file's type.
pub struct PageBounds {
    /// The row count of each page.
    pub rows: Int64Array,
    pub bounds: ColumnBounds,
}
