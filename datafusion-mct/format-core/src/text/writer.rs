//! Writes a text file that reads back as the same rows, or refuses a value that wouldn't.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use encoding_rs::Encoding;
use mct_common::error::{Result, bail};

use super::cells::writable;
use super::compression::Compression;
use super::head::{self, BYTE_ORDER_MARK, HEAD_BYTES};
use super::input::MAX_RECORD_BYTES;
use super::read_back::ReadBack;
use super::transcode::encode;
use super::{Cells, Header, HeaderMarks, LineEnd, TextFormat};
use crate::{Block, Codec, FileEncoder, ReadPlan, WriteOptions};

/// Enough of a file to tell its compression and byte order mark.
const MAGIC_BYTES: usize = 16;
/// The fastest of the usual levels.
const ZSTD_LEVEL: i32 = 1;

/// The encoder of any text format.
pub struct TextEncoder {
    format: Arc<dyn TextFormat>,
    plan: Arc<ReadPlan>,
    line_end: LineEnd,
    codec: Codec,
    read_back: Option<ReadBack>,
    /// The start of the file's text, kept until there is as much as a reader inspects.
    head: Option<Vec<u8>>,
    /// The start of the same text in the table's encoding. It is empty until something is written.
    magic: Vec<u8>,
    output: Vec<u8>,
}

impl TextEncoder {
    pub fn new(format: Arc<dyn TextFormat>, options: &WriteOptions) -> Self {
        Self {
            line_end: format.options().line_end(),
            read_back: ReadBack::if_needed(&format, &options.reading),
            format,
            plan: Arc::clone(&options.reading),
            codec: options.codec,
            head: Some(Vec::new()),
            magic: Vec::new(),
            output: Vec::new(),
        }
    }

    fn block_of(&self, text: impl Into<Bytes>) -> Block {
        Block::new(text.into(), self.line_end.clone())
    }

    /// A record for each row, each with its line end.
    fn records(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut arrays = Vec::new();
        for (array, column) in batch.columns().iter().zip(&self.plan.columns) {
            arrays.push(writable(array, &column.kind)?);
        }
        let columns = Cells::named(batch.schema_ref().fields(), &arrays, &self.plan.rules)?;
        let mut text = Vec::new();
        for row in 0..batch.num_rows() {
            let start = text.len();
            self.format
                .write_record(&columns, row, &self.line_end, &mut text)?;
            text.extend_from_slice(self.line_end.written());
            if text.len() - start > MAX_RECORD_BYTES {
                bail!(
                    BadData,
                    "a row is longer than the limit of 64 MiB for text, so it would not read back. Use Parquet or ORC"
                );
            }
        }
        Ok(text)
    }

    /// What goes before a file's first rows.
    fn opening(&self, rows: &[u8]) -> Result<Vec<u8>> {
        let mut opening = Vec::new();
        // A reader drops one byte order mark, and that must not be the data's.
        if rows.starts_with(BYTE_ORDER_MARK) {
            opening.extend(BYTE_ORDER_MARK);
        }
        match self.format.options().header {
            Header::Lines(lines) => opening.extend(self.lines_of_names(lines)?),
            Header::Detect => self
                .format
                .check_first_rows(&self.plan, rows, &self.line_end)?,
        }
        Ok(opening)
    }

    /// A header or footer of `count` lines.
    fn lines_of_names(&self, count: usize) -> Result<Vec<u8>> {
        let line_end = self.line_end.written();
        let HeaderMarks { delimiter, quote } = self.format.header_marks();
        let is_special =
            |c: char| c.is_control() || c == char::from(quote) || line_end == [c as u8];
        let names: Vec<_> = self
            .plan
            .column_names()
            .map(|name| name.replace(is_special, "_").into_bytes())
            .collect();
        let mut line = names.join(delimiter);
        let length = line.len();
        line.extend_from_slice(line_end);
        let is_one_line =
            self.line_end.line_at(&line, 0).end == length && !line[..length].contains(&quote);
        if count > 0 && !is_one_line {
            bail!(
                BadData,
                "the column names hold the line delimiter, so they can't be written as a header or footer"
            );
        }
        Ok(line.repeat(count))
    }

    /// Refuses a file that a reader would take for something else by its first bytes.
    fn check_head(&mut self) -> Result<()> {
        let Some(head) = self.head.take() else {
            return Ok(());
        };
        let head = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head);
        let is_compressed = matches!(self.codec, Codec::Gzip | Codec::Zstd);
        let seems_compressed = !is_compressed && Compression::detect(&self.magic, "").is_some();
        let seems_in_other_encoding = Encoding::for_bom(&self.magic)
            .is_some_and(|(marked, _)| marked != self.format.options().encoding);
        let seems_binary = head::check_is_text(&*self.format, head).is_err();
        let seems_in_other_dialect = self.format.adapt_to_file(&mut self.block_of(head.to_vec()));
        if seems_compressed || seems_in_other_encoding || seems_binary || seems_in_other_dialect {
            bail!(
                BadData,
                "a value starts as another kind of file does, so it would not read back as a file's first"
            );
        }
        Ok(())
    }

    /// Appends UTF-8 text to the file. It is compressed on its own, since readers join such
    /// members.
    fn append(&mut self, text: &[u8]) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let starts_file = self.magic.is_empty();
        let encoded = encode(text, self.format.options().encoding, starts_file)?;
        self.magic
            .extend(encoded.iter().take(MAGIC_BYTES - self.magic.len()));
        if let Some(head) = &mut self.head {
            head.extend_from_slice(&text[..text.len().min(HEAD_BYTES - head.len())]);
            if head.len() == HEAD_BYTES {
                self.check_head()?;
            }
        }
        match self.codec {
            Codec::Gzip => {
                let mut member =
                    flate2::write::GzEncoder::new(&mut self.output, flate2::Compression::fast());
                member.write_all(&encoded)?;
                member.finish()?;
            }
            Codec::Zstd => zstd::stream::copy_encode(&encoded[..], &mut self.output, ZSTD_LEVEL)?,
            Codec::None | Codec::Snappy => self.output.extend_from_slice(&encoded),
        }
        Ok(())
    }
}

impl FileEncoder for TextEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut text = self.records(batch)?;
        let separators = self.format.high_separators(&self.block_of(Bytes::new()));
        if head::first_invalid_byte(&text, &separators).is_some() {
            bail!(
                BadData,
                "a BINARY value is not valid text, so this format can't hold it"
            );
        }
        if let Some(read_back) = &self.read_back {
            read_back.check(self.block_of(text.clone()), batch)?;
        }
        if self.magic.is_empty() && !text.is_empty() {
            text.splice(..0, self.opening(&text)?);
        }
        self.append(&text)
    }

    fn buffered(&self) -> usize {
        0
    }

    fn pending_size(&self) -> usize {
        self.output.len()
    }

    fn end_group(&mut self) -> Result<()> {
        Ok(())
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<u8>> {
        let footer = self.lines_of_names(self.format.options().footer_lines)?;
        self.append(&footer)?;
        self.check_head()?;
        Ok(self.output)
    }
}
