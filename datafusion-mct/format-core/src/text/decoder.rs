//! Decodes blocks of text into columns, keeping its builders from one file to the next.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use mct_common::error::{Error, Result, bail};
use mct_common::properties::keys;
use mct_common::types::Column;

use super::head::first_invalid_byte;
use super::{Framer, TextFormat};
use crate::columnar::ValueTests;
use crate::value::{BadValue, ColumnBuilder};
use crate::{Block, BlockReader, FileDecoder, Input, ReadPlan};

/// Ends a batch of very wide rows early.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// Turns one format's records into rows.
pub trait RecordReader: Send {
    /// Prepares to read a block from its start.
    fn start_block(&mut self, block: &mut Block);

    /// Reads the record at `at` into a builder for each projected column, and moves past it.
    ///
    /// Returns whether that added a row, which a blank line may not.
    fn read(
        &mut self,
        block: &Block,
        at: &mut usize,
        builders: &mut [ColumnBuilder],
    ) -> Result<bool>;
}

/// The error for a value in a text file, with what might mend the table.
pub fn bad_value_error(
    value: Box<BadValue>,
    line: u64,
    column: &Column,
    advice: Option<String>,
) -> Error {
    let mut error = Error::from(value).about(format!("line {line}, column {}", column.name));
    if let Some(advice) = advice {
        error = error.advise(advice);
    }
    error.advise(format!(
        "To read such values as NULL, set '{}' = 'null'",
        keys::BAD_VALUE
    ))
}

/// The decoder of any text format.
pub struct TextDecoder {
    format: Arc<dyn TextFormat>,
    plan: Arc<ReadPlan>,
    reader: Box<dyn RecordReader>,
    builders: Vec<ColumnBuilder>,
    /// The source of further blocks, if the input is a whole file.
    framer: Option<Framer>,
    block: Option<Block>,
    /// Where the block's next record starts.
    position: usize,
    /// The rows in the builders.
    rows: usize,
    /// The length of the text that those came from.
    bytes: usize,
}

impl TextDecoder {
    pub fn new(format: Arc<dyn TextFormat>, plan: &Arc<ReadPlan>) -> Self {
        let builders = plan
            .projected()
            .map(|column| ColumnBuilder::new(&column.kind, &plan.rules))
            .collect();
        Self {
            reader: format.record_reader(plan),
            format,
            plan: Arc::clone(plan),
            builders,
            framer: None,
            block: None,
            position: 0,
            rows: 0,
            bytes: 0,
        }
    }

    fn start_block(&mut self, mut block: Block) -> Result<()> {
        // Where bad values read as NULL, the builders check each string instead.
        if !self.plan.rules.bad_is_null
            && let Some(at) = first_invalid_byte(&block.text, &self.format.high_separators(&block))
        {
            bail!(
                BadData,
                "line {}: the text is not valid {}. Set 'serialization.encoding' to the file's encoding, such as GBK or windows-1252",
                block.line_of(at),
                self.format.options().encoding.name()
            );
        }
        self.reader.start_block(&mut block);
        self.block = Some(block);
        self.position = 0;
        Ok(())
    }

    /// Adds up to `max_rows` of the current block, and returns how many. None is added only at its
    /// end.
    fn read_rows(&mut self, max_rows: usize) -> Result<usize> {
        let Some(block) = &self.block else {
            return Ok(0);
        };
        let start = self.position;
        let mut added = 0;
        while self.position < block.len()
            && added < max_rows
            && (added == 0 || self.position - start < MAX_BATCH_BYTES)
        {
            match self
                .reader
                .read(block, &mut self.position, &mut self.builders)
            {
                Ok(is_row) => added += usize::from(is_row),
                Err(error) => {
                    // The caller hasn't heard of these rows, and the last is only in some of the
                    // builders.
                    for builder in &mut self.builders {
                        builder.truncate(self.rows);
                    }
                    return Err(error);
                }
            }
        }
        if added > 0 {
            self.rows += added;
            self.bytes += self.position - start;
        }
        Ok(added)
    }
}

impl FileDecoder for TextDecoder {
    fn open(
        &mut self,
        input: Input,
        name: &str,
        _tests: Option<&Arc<dyn ValueTests>>,
    ) -> Result<()> {
        self.block = None;
        self.framer = None;
        match input {
            Input::File(bytes) => {
                self.framer = Some(Framer::of_bytes(
                    Arc::clone(&self.format),
                    &self.plan,
                    bytes,
                    name,
                )?)
            }
            Input::Block(block) => self.start_block(block)?,
            Input::RowGroup(..) => bail!(Internal, "text has no row groups"),
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        let max_rows = self.plan.batch_size.saturating_sub(self.rows).max(1);
        loop {
            let added = self.read_rows(max_rows)?;
            if added > 0 {
                return Ok(Some(added));
            }
            self.block = None;
            let Some(framer) = &mut self.framer else {
                return Ok(None);
            };
            let Some(block) = framer.next_block()? else {
                return Ok(None);
            };
            self.start_block(block)?;
        }
    }

    fn is_full(&self) -> bool {
        self.rows >= self.plan.batch_size || self.bytes >= MAX_BATCH_BYTES
    }

    fn flush(&mut self) -> Result<Vec<ArrayRef>> {
        self.rows = 0;
        self.bytes = 0;
        // Every builder is emptied, even if an earlier one fails.
        let columns: Vec<_> = self
            .builders
            .iter_mut()
            .map(ColumnBuilder::finish)
            .collect();
        columns.into_iter().collect()
    }
}
