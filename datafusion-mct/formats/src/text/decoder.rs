//! Decodes blocks of text into columns, keeping its builders from one file to the next.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use mct_common::error::{Error, Result, bail};
use mct_common::properties::keys;
use mct_common::types::Column;

use super::block::Block;
use super::delimited::DelimitedRows;
use super::framer::Framer;
use super::head;
use super::json::JsonRows;
use crate::decoder::ReadPlan;
use crate::options::{Format, Text};
use crate::value::{ColumnBuilder, Misfit};

/// Ends a batch of very wide rows early.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// One format's way from a record to a row.
pub(super) trait Rows: Send {
    /// Reads what is at `at` and moves past it. Returns whether that added a row.
    fn read(
        &mut self,
        block: &Block,
        at: &mut usize,
        builders: &mut [ColumnBuilder],
    ) -> Result<bool>;
}

pub(super) fn misfit_error(
    misfit: Box<Misfit>,
    line: u64,
    column: &Column,
    advice: Option<String>,
) -> Error {
    let error = Error::from(misfit).about(format!("line {line}, column {}", column.name));
    let error = advice.into_iter().fold(error, Error::advise);
    error.advise(format!(
        "To read such values as NULL, set '{}' = 'null'",
        keys::BAD_VALUE
    ))
}

pub struct TextDecoder {
    plan: Arc<ReadPlan>,
    reader: Box<dyn Rows>,
    builders: Vec<ColumnBuilder>,
    framer: Option<Framer>,
    block: Option<(Block, usize)>,
    rows: usize,
    bytes: usize,
}

impl TextDecoder {
    /// `None` unless the plan is for text.
    pub fn new(plan: &Arc<ReadPlan>) -> Option<Self> {
        let reader: Box<dyn Rows> = match &plan.format {
            Format::Text(Text::Delimited(dialect), _) => {
                Box::new(DelimitedRows::new(Arc::clone(plan), dialect.clone()))
            }
            Format::Text(Text::Json, _) => Box::new(JsonRows::new(plan)),
            _ => return None,
        };
        let builders = plan
            .projected()
            .map(|column| ColumnBuilder::new(&column.kind, &plan.rules))
            .collect();
        Some(Self {
            plan: Arc::clone(plan),
            reader,
            builders,
            framer: None,
            block: None,
            rows: 0,
            bytes: 0,
        })
    }

    pub fn open_file(&mut self, bytes: Bytes, name: &str) -> Result<()> {
        (self.block, self.framer) = (None, None);
        self.framer = Some(Framer::of_bytes(&self.plan, bytes, name)?);
        Ok(())
    }

    pub fn open_block(&mut self, block: Block) -> Result<()> {
        self.framer = None;
        self.enter(block)
    }

    fn enter(&mut self, mut block: Block) -> Result<()> {
        self.block = None;
        let Format::Text(text, options) = &self.plan.format else {
            bail!(Internal, "only text has blocks")
        };
        let dialect = match text {
            Text::Delimited(declared) => Some(block.splitter(declared).dialect),
            Text::Json => None,
        };
        if !self.plan.rules.bad_is_null
            && let Some(at) = head::first_invalid(&block.text, dialect)
        {
            bail!(
                BadData,
                "line {}: the text is not valid {}. Set 'serialization.encoding' to the file's encoding, such as GBK or windows-1252",
                block.line_of(at),
                options.encoding().name()
            );
        }
        if dialect.is_some() {
            block.line_end = block.line_end.narrowed(&block.text);
        }
        self.block = Some((block, 0));
        Ok(())
    }

    /// Adds up to `most` rows and returns how many, or `None` at the end of the input.
    pub fn advance(&mut self, most: usize) -> Result<Option<usize>> {
        loop {
            if let Some((block, at)) = &mut self.block {
                let (start, mut added) = (*at, 0);
                while *at < block.len()
                    && added < most
                    && (added == 0 || *at - start < MAX_BATCH_BYTES)
                {
                    match self.reader.read(block, at, &mut self.builders) {
                        Ok(is_row) => added += usize::from(is_row),
                        Err(error) => {
                            self.builders
                                .iter_mut()
                                .for_each(|builder| builder.truncate(self.rows));
                            return Err(error);
                        }
                    }
                }
                if added > 0 {
                    self.rows += added;
                    self.bytes += *at - start;
                    return Ok(Some(added));
                }
            }
            match self
                .framer
                .as_mut()
                .map(Framer::next_block)
                .transpose()?
                .flatten()
            {
                Some(block) => self.enter(block)?,
                None => {
                    self.block = None;
                    return Ok(None);
                }
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BATCH_BYTES
    }

    pub fn flush(&mut self) -> Result<Vec<ArrayRef>> {
        (self.rows, self.bytes) = (0, 0);
        // Every builder is emptied, even if an earlier one fails.
        let columns: Vec<_> = self
            .builders
            .iter_mut()
            .map(ColumnBuilder::finish)
            .collect();
        columns.into_iter().collect()
    }
}

/// Hive writes BINARY as Base64, and reads text that isn't Base64 as it is.
pub(super) fn decode_base64(text: &[u8]) -> Cow<'_, [u8]> {
    use base64::Engine;
    base64::prelude::BASE64_STANDARD
        .decode(text)
        .map_or(text.into(), Cow::Owned)
}
