//! Decodes files, or pieces of them, one after another into shared batches.
//!
//! A table may have millions of tiny files, so one decoder serves many, and one batch holds the
//! rows of several.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use mct_common::error::Result;

use crate::columnar::{ColumnarFile, ValueTests};
use crate::{Block, Fetched, ReadPlan};

/// Something that can be decoded without reading any more.
pub enum Input {
    /// A whole file.
    File(Bytes),
    /// A block of a large file that is read from its start.
    Block(Block),
    /// A columnar file, one of its groups, the rows that are wanted if not all, and their bytes.
    RowGroup(ColumnarFile, usize, Option<RowSelection>, Fetched),
}

/// A format's part of a [`Decoder`], whose methods say what these must do.
pub trait FileDecoder: Send {
    /// A format that can may leave out rows that fail `tests`.
    fn open(&mut self, input: Input, name: &str, tests: Option<&Arc<dyn ValueTests>>)
    -> Result<()>;

    fn advance(&mut self) -> Result<Option<usize>>;

    fn is_full(&self) -> bool;

    fn flush(&mut self) -> Result<Vec<ArrayRef>>;
}

/// Decodes inputs of any format.
///
/// Errors say what is wrong and where in the file, but don't name the file. After one, open the
/// next input.
pub struct Decoder {
    inner: Box<dyn FileDecoder>,
    /// Tests for the inputs that are opened from now on. Rows that fail one may be left out.
    pub tests: Option<Arc<dyn ValueTests>>,
}

impl Decoder {
    pub fn new(plan: Arc<ReadPlan>) -> Self {
        Self {
            inner: Arc::clone(&plan.format).decoder(&plan),
            tests: None,
        }
    }

    /// Starts on the next input, and keeps the rows decoded so far. The file's name can tell how it
    /// is compressed.
    pub fn open(&mut self, input: Input, name: &str) -> Result<()> {
        self.inner.open(input, name, self.tests.as_ref())
    }

    /// Decodes more of the input and returns how many rows that added, or `None` at its end.
    pub fn advance(&mut self) -> Result<Option<usize>> {
        self.inner.advance()
    }

    /// Whether it is time to call [`Self::flush`].
    pub fn is_full(&self) -> bool {
        self.inner.is_full()
    }

    /// Takes out the projected columns of the rows decoded so far, of which there must be some.
    pub fn flush(&mut self) -> Result<Vec<ArrayRef>> {
        self.inner.flush()
    }
}
