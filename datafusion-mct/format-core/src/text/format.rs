//! What a text format adds to the shared handling of text: where its records end, and what is in
//! them.

use std::sync::Arc;

use mct_common::error::Result;
use mct_common::types::Column;

use super::{LineEnd, NamedCells, RecordReader, TextInput, TextOptions};
use crate::{Block, ReadPlan};

/// The syntax of a file of records. The defaults suit one record on each line.
pub trait TextFormat: Send + Sync {
    fn options(&self) -> &TextOptions;

    /// Whether NUL bytes are expected. Otherwise they are a sign of UTF-16.
    fn holds_nul(&self) -> bool {
        false
    }

    /// Bytes above 127 that stand alone as separators in a block, and so are no part of its UTF-8.
    fn high_separators(&self, _block: &Block) -> Vec<u8> {
        Vec::new()
    }

    /// Looks at the start of a file. If that is not just as declared, it sets the block's file
    /// state and returns true.
    fn adapt_to_file(&self, _head: &mut Block) -> bool {
        false
    }

    /// Where the second record starts. `None` if the first goes on beyond the block.
    fn first_record_end(&self, block: &Block) -> Option<usize> {
        Some(block.line_end.line_at(&block.text, 0).next)
    }

    /// Takes whatever comes between the declared header lines and the first row.
    fn read_preamble(&self, _plan: &ReadPlan, _input: &mut TextInput) -> Result<()> {
        Ok(())
    }

    /// The end of the last whole record within the block's first `limit` bytes.
    fn last_record_end(&self, block: &Block, limit: usize) -> Option<usize> {
        Some(block.line_end.whole_lines(&block.text[..limit])?.len())
    }

    /// The length of a file's last block without whatever follows its last record.
    fn without_trailer(&self, block: &Block) -> Result<usize> {
        Ok(block.len())
    }

    fn record_reader(&self, plan: &Arc<ReadPlan>) -> Box<dyn RecordReader>;

    /// Appends one row, without its line end.
    fn write_record(
        &self,
        columns: &[NamedCells<'_>],
        row: usize,
        line_end: &LineEnd,
        out: &mut Vec<u8>,
    ) -> Result<()>;

    /// Whether all that [`Self::write_record`] accepts reads back the same. If not, what is written
    /// is read to check.
    fn always_reads_back(&self, _columns: &[Column]) -> bool {
        true
    }

    /// Refuses rows that would be read as something else at the start of a file that has no header.
    fn check_first_rows(&self, _plan: &ReadPlan, _rows: &[u8], _line_end: &LineEnd) -> Result<()> {
        Ok(())
    }

    /// How to write a header or footer line.
    fn header_marks(&self) -> HeaderMarks<'_> {
        HeaderMarks {
            delimiter: b",",
            quote: b'"',
        }
    }
}

/// The bytes that matter in a line of column names.
pub struct HeaderMarks<'a> {
    pub delimiter: &'a [u8],
    /// No name may hold this.
    pub quote: u8,
}
