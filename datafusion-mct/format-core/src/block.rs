//! The pieces of a file that has to be read from its start.

use std::any::Any;
use std::io::BufRead;
use std::sync::Arc;

use bytes::Bytes;
use mct_common::error::Result;

use crate::text::LineEnd;

/// A file's bytes in order. Reading may block.
pub type Source = Box<dyn BufRead + Send>;

/// Cuts one file into blocks.
pub trait BlockReader: Send {
    fn next_block(&mut self) -> Result<Option<Block>>;
}

/// Whole records, which can be decoded without the rest of their file.
#[derive(Clone)]
pub struct Block {
    pub text: Bytes,
    pub line_end: LineEnd,
    /// The number in its file of the first line, from 1.
    pub(crate) first_line: u64,
    /// What the start of the file told the format, such as the order of its columns.
    file_state: Option<Arc<dyn Any + Send + Sync>>,
}

impl Block {
    /// The start of a file.
    pub fn new(text: Bytes, line_end: LineEnd) -> Self {
        Self {
            text,
            line_end,
            first_line: 1,
            file_state: None,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// The number in the file of the line that holds an offset. It counts lines, so it is for
    /// errors.
    pub fn line_of(&self, offset: usize) -> u64 {
        self.first_line + self.line_end.count(&self.text[..offset]) as u64
    }

    /// What the format gave to [`Self::set_file_state`], if anything.
    pub fn file_state<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.file_state.clone()?.downcast().ok()
    }

    /// Keeps something for this block and the later ones of its file.
    pub fn set_file_state(&mut self, state: impl Any + Send + Sync) {
        self.file_state = Some(Arc::new(state));
    }
}
