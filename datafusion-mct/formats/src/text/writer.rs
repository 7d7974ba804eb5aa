//! Writes a text file that reads back as the same rows, or refuses a value that wouldn't.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use mct_common::error::{Result, bail};

use super::block::Block;
use super::cells::{Cells, writable};
use super::codec::Compression;
use super::framer::LONGEST_RECORD;
use super::head::{self, BYTE_ORDER_MARK, HEAD_BYTES};
use super::line_end::LineEnd;
use super::read_back::ReadBack;
use super::records::Splitter;
use super::{header, write_delimited, write_json};
use crate::decoder::ReadPlan;
use crate::options::{Codec, Delimited, Header, Text, TextOptions};

/// Enough of a file to tell its compression and byte order mark.
const MAGIC_BYTES: usize = 16;

pub struct TextWriter {
    plan: Arc<ReadPlan>,
    text: Text,
    options: TextOptions,
    line_end: LineEnd,
    codec: Codec,
    read_back: Option<ReadBack>,
    /// The start of the file's text, kept until there is as much as a reader inspects.
    head: Option<Vec<u8>>,
    /// The start of the same in the table's encoding.
    magic: Vec<u8>,
}

impl TextWriter {
    pub fn new(plan: Arc<ReadPlan>, text: Text, options: TextOptions, codec: Codec) -> Self {
        Self {
            line_end: LineEnd::new(options.line_delimiter.as_deref()),
            read_back: ReadBack::if_needed(&plan, &text, &options),
            head: Some(Vec::new()),
            magic: Vec::new(),
            plan,
            text,
            options,
            codec,
        }
    }

    /// Appends rows to `out`, compressed as a member of their own.
    pub fn write(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let declared = batch.columns().iter().zip(&self.plan.columns);
        let arrays = declared
            .map(|(array, column)| writable(array, &column.kind))
            .collect::<Result<Vec<_>>>()?;
        let columns = Cells::named(batch.schema_ref().fields(), &arrays, &self.plan.rules)?;
        let mut lines = Vec::new();
        for row in 0..batch.num_rows() {
            let start = lines.len();
            match &self.text {
                Text::Delimited(dialect) => {
                    write_delimited::row(dialect, &self.line_end, &columns, row, &mut lines)?
                }
                Text::Json => write_json::object(&columns, row, &mut lines)?,
            }
            lines.extend_from_slice(self.line_end.written());
            if lines.len() - start > LONGEST_RECORD {
                bail!(
                    BadData,
                    "a row is longer than the limit of 64 MiB for text, so it would not read back. Use Parquet or ORC"
                );
            }
        }
        drop(columns);
        if head::first_invalid(&lines, self.dialect()).is_some() {
            bail!(
                BadData,
                "a BINARY value is not valid text, so this format can't hold it"
            );
        }
        if let Some(read_back) = &self.read_back {
            read_back.check(Block::new(lines.clone().into(), &self.options), batch)?;
        }
        if self.magic.is_empty() && !lines.is_empty() {
            lines.splice(..0, self.opening(&lines)?);
        }
        self.emit(&lines, out)
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> Result<()> {
        self.emit(&self.names_lines(self.options.footer_lines)?, out)?;
        self.check_head()
    }

    fn dialect(&self) -> Option<&Delimited> {
        match &self.text {
            Text::Delimited(dialect) => Some(dialect),
            Text::Json => None,
        }
    }

    fn is_utf16(&self) -> bool {
        [UTF_16LE, UTF_16BE].contains(&self.options.encoding())
    }

    fn opening(&self, rows: &[u8]) -> Result<Vec<u8>> {
        // A reader drops one byte order mark after the one that tells it the encoding, and that must not be the data's.
        let mut opening = if rows.starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK.into()
        } else {
            Vec::new()
        };
        match (self.options.header, self.dialect()) {
            (Header::Lines(lines), _) => opening.extend(self.names_lines(lines)?),
            (Header::Detect, Some(dialect)) => {
                let first = Splitter {
                    dialect,
                    line_end: &self.line_end,
                }
                .texts(rows, 0)
                .unwrap_or_default()
                .0;
                let order = header::detect(&self.plan, dialect, &first);
                if order
                    .map_err(|error| error.about("a row would not read back"))?
                    .is_some()
                {
                    bail!(BadData, "a row would read back as a header");
                }
            }
            (Header::Detect, None) => {}
        }
        Ok(opening)
    }

    /// A header or footer of `count` lines.
    fn names_lines(&self, count: usize) -> Result<Vec<u8>> {
        let line_end = self.line_end.written();
        let quote = self
            .dialect()
            .and_then(|dialect| dialect.quoting)
            .map_or(b'"', |quoting| quoting.quote);
        let is_mark = |c: char| c.is_control() || c == char::from(quote) || line_end == [c as u8];
        let names: Vec<_> = self
            .plan
            .columns
            .iter()
            .map(|column| column.name.replace(is_mark, "_").into_bytes())
            .collect();
        let mut line = names.join(
            self.dialect()
                .map_or(&b","[..], |dialect| &dialect.delimiter),
        );
        let length = line.len();
        line.extend_from_slice(line_end);
        if count > 0
            && (self.line_end.line_at(&line, 0).0 != length || line[..length].contains(&quote))
        {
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
        let is_compressed = matches!(self.codec, Codec::Gzip | Codec::Zstd);
        let is_misread = (!is_compressed && Compression::detect(&self.magic, "").is_some())
            || Encoding::for_bom(&self.magic)
                .is_some_and(|(marked, _)| marked != self.options.encoding())
            || !matches!(
                head::inspect(
                    &self.text,
                    head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head)
                ),
                Ok(None)
            );
        if is_misread {
            bail!(
                BadData,
                "a value starts as another kind of file does, so it would not read back as a file's first"
            );
        }
        Ok(())
    }

    fn encode<'a>(&self, lines: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let encoding = self.options.encoding();
        if encoding == UTF_8 {
            return Ok(lines.into());
        }
        let text = String::from_utf8_lossy(lines);
        if self.is_utf16() {
            let mark = self.magic.is_empty().then_some(0xfeff);
            let bytes = if encoding == UTF_16LE {
                u16::to_le_bytes
            } else {
                u16::to_be_bytes
            };
            return Ok(mark
                .into_iter()
                .chain(text.encode_utf16())
                .flat_map(bytes)
                .collect());
        }
        // Some encodings put a similar character in the place of one that they lack.
        let (encoded, ..) = encoding.encode(&text);
        if encoding.decode_without_bom_handling(&encoded).0 != text {
            bail!(
                BadData,
                "a value has a character that {} can't hold",
                encoding.name()
            );
        }
        Ok(encoded.into_owned().into())
    }

    fn emit(&mut self, lines: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let encoded = self.encode(lines)?;
        self.magic
            .extend(encoded.iter().take(MAGIC_BYTES - self.magic.len()));
        if let Some(head) = &mut self.head {
            head.extend_from_slice(&lines[..lines.len().min(HEAD_BYTES - head.len())]);
            if head.len() == HEAD_BYTES {
                self.check_head()?;
            }
        }
        match self.codec {
            Codec::Gzip => {
                let mut member = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
                member.write_all(&encoded)?;
                member.finish()?;
            }
            Codec::Zstd => zstd::stream::copy_encode(&encoded[..], out, 1)?,
            Codec::None | Codec::Snappy => out.extend_from_slice(&encoded),
        }
        Ok(())
    }
}
