//! The text of a file that has been read and not yet handed out.

use std::io::Read;

use mct_common::error::{Result, bail};

use super::TextFormat;
use super::compression::read_error;
use crate::{Block, Source};

/// The longest line, or record with quoted line breaks, with its line end.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

/// A buffer over a file's text, from which blocks are cut.
pub struct TextInput {
    /// What has been read and not handed out.
    pub pending: Block,
    /// `None` once it is exhausted.
    source: Option<Source>,
    /// How much is read at a time.
    block_bytes: usize,
    /// More than this can't be pending unless a record is too long.
    max_pending: usize,
}

impl TextInput {
    /// `records_held` is how many records the caller may need to see at once.
    pub(super) fn new(
        pending: Block,
        source: Option<Source>,
        block_bytes: usize,
        records_held: usize,
    ) -> Self {
        Self {
            pending,
            source,
            block_bytes,
            max_pending: MAX_RECORD_BYTES.saturating_mul(records_held),
        }
    }

    /// Whether the file may go on beyond what is pending.
    pub(super) fn has_more(&self) -> bool {
        self.source.is_some()
    }

    /// Reads the start of the file. That may be all of a tiny one, so no memory is reserved for it.
    pub(super) fn read_head(&mut self, length: usize) -> Result<()> {
        self.append(length, 0)
    }

    /// Reads more, and says whether the file could have had more.
    pub fn read_more(&mut self) -> Result<bool> {
        if !self.has_more() {
            return Ok(false);
        }
        let held = self.pending.len();
        if held > self.max_pending {
            let line = self.pending.first_line;
            bail!(
                BadData,
                "line {line}: a record is longer than the limit of 64 MiB. Is a quote left open, or is 'line.delim' wrong?"
            );
        }
        // Doubling what is held keeps the copying of a long record linear.
        let length = self
            .block_bytes
            .max(held)
            .min((self.max_pending - held).saturating_add(1));
        self.append(length, length)?;
        Ok(true)
    }

    fn append(&mut self, length: usize, reserved: usize) -> Result<()> {
        let Some(source) = &mut self.source else {
            return Ok(());
        };
        let mut text = Vec::with_capacity(self.pending.len() + reserved);
        text.extend_from_slice(&self.pending.text);
        let read = source
            .take(length as u64)
            .read_to_end(&mut text)
            .map_err(read_error)?;
        if read < length {
            self.source = None;
        }
        self.pending.text = text.into();
        Ok(())
    }

    /// Takes the first `length` bytes of what is pending.
    pub fn split_off(&mut self, length: usize) -> Block {
        let mut block = self.pending.clone();
        block.text = self.pending.text.split_to(length);
        // Only later blocks need the line count, so a small file is spared it.
        if self.has_more() || !self.pending.is_empty() {
            block.line_end = block.line_end.narrowed(&block.text);
            self.pending.first_line = block.line_of(length);
        }
        block
    }

    /// Reads on until the first record is whole, and returns where the second starts.
    pub fn first_record_end(&mut self, format: &dyn TextFormat) -> Result<usize> {
        loop {
            let end = match format.first_record_end(&self.pending) {
                Some(end) => end,
                None if self.has_more() => self.pending.len(),
                // The record never ends, so it is taken for a plain line.
                None => self.pending.line_end.line_at(&self.pending.text, 0).next,
            };
            if end < self.pending.len() || !self.read_more()? {
                return Ok(end);
            }
        }
    }
}
