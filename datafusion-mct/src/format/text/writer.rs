//! Writes a text file that reads back as the same rows, or refuses a value that wouldn't.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Fields};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use itertools::Itertools;

use super::codec::{Compression, binary_format};
use super::records::Splitter;
use super::{header, write_delimited, write_json};
use crate::definition::{Codec, Header, Text, TextOptions, ValueRules};
use crate::error::{Result, bail};
use crate::format::decoder::ReadPlan;
use crate::format::value::Spelling;

/// A column's values, ready to be written one at a time.
pub(super) struct Cells<'a> {
    pub array: &'a dyn Array,
    pub shape: Shape<'a>,
}

pub(super) enum Shape<'a> {
    Scalar(Spelling<'a>),
    List(&'a [i32], Box<Cells<'a>>),
    Map(&'a [i32], Box<[Cells<'a>; 2]>),
    Struct(Vec<(&'a str, Cells<'a>)>),
}

impl<'a> Cells<'a> {
    fn new(array: &'a dyn Array, rules: &'a ValueRules) -> Result<Self> {
        let shape = match array.data_type() {
            DataType::List(_) => Shape::List(
                array.as_list::<i32>().value_offsets(),
                Box::new(Self::new(array.as_list::<i32>().values(), rules)?),
            ),
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(
                    map.value_offsets(),
                    Box::new([Self::new(map.keys(), rules)?, Self::new(map.values(), rules)?]),
                )
            }
            DataType::Struct(fields) => Shape::Struct(Self::named(fields, array.as_struct().columns(), rules)?),
            _ => Shape::Scalar(Spelling::for_table(array, rules)?),
        };
        Ok(Self { array, shape })
    }

    fn named(fields: &'a Fields, columns: &'a [Arc<dyn Array>], rules: &'a ValueRules) -> Result<Vec<(&'a str, Self)>> {
        fields
            .iter()
            .zip(columns)
            .map(|(field, column)| Ok((field.name().as_str(), Self::new(column, rules)?)))
            .collect()
    }
}

pub(super) fn entries(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub(super) fn encode_base64(out: &mut Vec<u8>, start: usize) {
    use base64::Engine;
    let encoded = base64::prelude::BASE64_STANDARD.encode(out.split_off(start));
    out.extend_from_slice(encoded.as_bytes());
}

pub(crate) struct TextWriter {
    plan: Arc<ReadPlan>,
    text: Text,
    options: TextOptions,
    codec: Codec,
    started: bool,
}

impl TextWriter {
    pub fn new(plan: Arc<ReadPlan>, text: Text, options: TextOptions, codec: Codec) -> Self {
        Self { plan, text, options, codec, started: false }
    }

    /// Appends rows to `out`, compressed as a member of their own.
    pub fn write(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = Cells::named(batch.schema_ref().fields(), batch.columns(), &self.plan.rules)?;
        let newline = self.options.line_delimiter;
        let mut lines = Vec::new();
        for row in 0..batch.num_rows() {
            match &self.text {
                Text::Delimited(dialect) => write_delimited::row(dialect, newline, &columns, row, &mut lines)?,
                Text::Json => write_json::object(&columns, row, &mut lines)?,
            }
            lines.push(newline);
        }
        let is_first = !std::mem::replace(&mut self.started, true);
        if is_first {
            lines.splice(..0, self.opening(&lines)?);
        }
        self.emit(&lines, is_first, out)
    }

    pub fn finish(self, out: &mut Vec<u8>) -> Result<()> {
        self.emit(&self.names_line().repeat(self.options.footer_lines), false, out)
    }

    fn opening(&self, rows: &[u8]) -> Result<Vec<u8>> {
        // A reader drops one byte order mark, which must not be the data's.
        let needs_mark =
            rows.starts_with("\u{feff}".as_bytes()) || [UTF_16LE, UTF_16BE].contains(&self.options.encoding());
        let mut opening = if needs_mark { "\u{feff}".into() } else { Vec::new() };
        match (self.options.header, &self.text) {
            (Header::Lines(lines), _) => opening.extend(self.names_line().repeat(lines)),
            (Header::Detect, Text::Delimited(dialect)) => {
                let first =
                    Splitter { dialect, newline: self.options.line_delimiter }.texts(rows, 0).unwrap_or_default().0;
                header::detect(&self.plan, dialect, &first)
                    .map_err(|error| error.about("a row would not read back"))?;
            }
            (Header::Detect, Text::Json) => {}
        }
        Ok(opening)
    }

    fn names_line(&self) -> Vec<u8> {
        let delimiter = match &self.text {
            Text::Delimited(dialect) => String::from_utf8_lossy(&dialect.delimiter),
            Text::Json => ",".into(),
        };
        let plain = |name: &str| {
            name.replace(|c: char| c.is_control() || c == '"' || c == char::from(self.options.line_delimiter), "_")
        };
        let mut line = self.plan.columns.iter().map(|column| plain(&column.name)).join(&delimiter).into_bytes();
        line.push(self.options.line_delimiter);
        line
    }

    fn emit(&self, lines: &[u8], is_first: bool, out: &mut Vec<u8>) -> Result<()> {
        let Ok(text) = simdutf8::basic::from_utf8(lines) else {
            bail!(BadData, "a BINARY value is not valid text, so this format can't hold it");
        };
        let encoding = self.options.encoding();
        let encoded = match encoding {
            _ if lines.is_empty() => return Ok(()),
            _ if encoding == UTF_8 => lines.into(),
            _ if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => match encoding.encode(text) {
                (encoded, _, false) => encoded,
                _ => bail!(BadData, "a value has a character that {} can't hold", encoding.name()),
            },
        };
        let is_misread = || {
            let is_compressed = matches!(self.codec, Codec::Gzip | Codec::Zstd);
            (!is_compressed && Compression::detect(&encoded, "").is_some())
                || binary_format(&encoded).is_some()
                || Encoding::for_bom(&encoded).is_some_and(|(marked, _)| marked != encoding)
        };
        if is_first && is_misread() {
            bail!(BadData, "a value starts as another kind of file does, so it would not read back as a file's first");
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
