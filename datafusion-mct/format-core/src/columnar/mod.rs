//! What columnar formats share: a footer, groups of rows, and reads of only the parts that are
//! needed.
//!
//! A format parses a file's footer into a [`Footer`]. [`ColumnarFile`] wraps that, and a scan uses
//! it in steps: it skips groups and pages by their bounds, fetches the rest, and hands each group
//! to a decoder. Values come out of the format in the file's types, and are converted to the
//! table's here.

mod bounds;
mod decode;
mod file;
mod footer;
mod selection;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
pub use decode::{ColumnarDecoder, ValueTests, miscounted};
pub use file::ColumnarFile;
pub use footer::{Batch, Batches, ColumnTest, Footer, GroupBounds, GroupRead, PageBounds};
use mct_common::types::ColumnType;
pub use selection::{Matching, Selection};

use crate::value::arrow_types::contains_type;

/// About how many times smaller encoding and compression make a value.
const TYPICAL_COMPRESSION: usize = 5;
/// About how many bytes a footer takes for the file, and again for each column.
const FOOTER_ENTRY_BYTES: u64 = 100;

/// See [`crate::FileFormat::stored_width`].
pub fn stored_width(width_in_memory: usize) -> usize {
    1 + width_in_memory / TYPICAL_COMPRESSION
}

/// See [`crate::FileFormat::file_overhead`].
pub fn file_overhead(columns: usize) -> u64 {
    FOOTER_ENTRY_BYTES * (1 + columns as u64)
}

/// The unit to decode a column's times in, where the file has them to the nanosecond.
///
/// Nanoseconds end in the year 2262, so they are used only where they are declared.
pub fn timestamp_unit(declared: Option<&ColumnType>) -> TimeUnit {
    let is_nanos = |inner: &DataType| matches!(inner, DataType::Timestamp(TimeUnit::Nanosecond, _));
    if declared.is_some_and(|kind| contains_type(&kind.arrow(), is_nanos)) {
        TimeUnit::Nanosecond
    } else {
        TimeUnit::Microsecond
    }
}
