//! A piece of a text file that can be decoded on its own.

use std::sync::Arc;

use bytes::Bytes;

use super::header::FieldOrder;
use super::line_end::LineEnd;
use super::records::Splitter;
use crate::options::{Delimited, TextOptions};

/// Whole records.
#[derive(Clone)]
pub struct Block {
    pub(crate) text: Bytes,
    pub(crate) line_end: LineEnd,
    /// The objects are items of one JSON array, so commas part them.
    pub(crate) in_array: bool,
    /// The file's dialect, if that is not the declared one.
    pub(super) dialect: Option<Arc<Delimited>>,
    pub(super) first_line: u64,
    pub(super) order: Option<Arc<FieldOrder>>,
}

impl Block {
    /// The start of a file.
    pub(super) fn new(text: Bytes, options: &TextOptions) -> Self {
        let line_end = LineEnd::new(options.line_delimiter.as_deref());
        Self {
            text,
            line_end,
            in_array: false,
            dialect: None,
            first_line: 1,
            order: None,
        }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn line_of(&self, offset: usize) -> u64 {
        self.first_line + self.line_end.count(&self.text[..offset]) as u64
    }

    #[inline]
    pub(crate) fn splitter<'a>(&'a self, declared: &'a Delimited) -> Splitter<'a> {
        Splitter {
            dialect: self.dialect.as_deref().unwrap_or(declared),
            line_end: &self.line_end,
        }
    }
}
