//! The options that all text formats take.

use encoding_rs::Encoding;
use mct_common::error::{Result, bail, quoted};
use mct_common::properties::{Properties, keys};
use serde::Serialize;

use super::LineEnd;
use crate::{Codec, FormatFingerprint};

/// The most lines that a header or a footer may have.
const MAX_SKIPPED_LINES: u64 = 1_000_000;

/// How a text file is encoded, and which of its lines are rows.
#[derive(Debug, Clone, PartialEq)]
pub struct TextOptions {
    pub header: Header,
    pub footer_lines: usize,
    /// `None` is any of LF, CRLF and CR.
    pub line_delimiter: Option<Vec<u8>>,
    pub encoding: &'static Encoding,
}

/// What comes before a file's first row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Header {
    /// A first line made of the column names is a header.
    Detect,
    /// So many lines are skipped.
    Lines(usize),
}

impl TextOptions {
    pub fn parse(properties: &Properties, default_header: Header) -> Result<Self> {
        let header_keys = [keys::HEADER_LINES, "odps.text.option.header.lines.count"];
        let header_lines = properties.number(&header_keys, 0..=MAX_SKIPPED_LINES)?;
        let encoding = encoding(properties)?;
        // Compression is told by a file's content, so this is only checked.
        properties.flag("odps.text.option.gzip.input.enabled")?;
        let footer_lines = properties.number(&[keys::FOOTER_LINES], 0..=MAX_SKIPPED_LINES)?;
        Ok(Self {
            header: header_lines.map_or(default_header, |lines| Header::Lines(lines as usize)),
            footer_lines: footer_lines.unwrap_or(0) as usize,
            line_delimiter: line_delimiter(properties)?,
            encoding,
        })
    }

    pub fn line_end(&self) -> LineEnd {
        LineEnd::new(self.line_delimiter.as_deref())
    }

    /// The fingerprint of a text format, whose own options are `syntax`.
    pub fn fingerprint(&self, syntax: impl Serialize) -> Result<FormatFingerprint> {
        // In the stored byte, LF stands for any line end. A delimiter that the byte can't describe
        // is stored apart.
        let own_byte = match self.line_delimiter.as_deref() {
            Some(&[byte]) if byte != b'\n' => Some(byte),
            _ => None,
        };
        let options = StoredOptions {
            header: match self.header {
                Header::Detect => StoredHeader::Detect,
                Header::Lines(lines) => StoredHeader::Lines(lines),
            },
            footer_lines: self.footer_lines,
            line_delimiter: own_byte.unwrap_or(b'\n'),
            encoding: self.encoding.name(),
        };
        let mut fingerprint = FormatFingerprint::new(&StoredFormat::Text(syntax, options))?;
        if let Some(delimiter) = &self.line_delimiter
            && own_byte.is_none()
        {
            fingerprint
                .later
                .push(("record_delimiter", delimiter.clone()));
        }
        Ok(fingerprint)
    }
}

#[derive(Serialize)]
enum StoredFormat<T> {
    Text(T, StoredOptions),
}

#[derive(Serialize)]
struct StoredOptions {
    header: StoredHeader,
    footer_lines: usize,
    line_delimiter: u8,
    encoding: &'static str,
}

#[derive(Serialize)]
enum StoredHeader {
    Detect,
    Lines(usize),
}

/// The compression that a table's properties ask of new text files.
pub fn write_codec(properties: &Properties) -> Result<Codec> {
    if properties.flag("odps.text.option.gzip.output.enabled")? == Some(true) {
        Ok(Codec::Gzip)
    } else if properties.flag("odps.text.option.zstd.output.enabled")? == Some(true) {
        Ok(Codec::Zstd)
    } else {
        Ok(Codec::None)
    }
}

fn encoding(properties: &Properties) -> Result<&'static Encoding> {
    let Some((key, label)) =
        properties.first(&["odps.text.option.encoding", "serialization.encoding"])
    else {
        return Ok(encoding_rs::UTF_8);
    };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(encoding),
        None => bail!(
            Invalid,
            "'{key}' must name an encoding such as UTF-8, UTF-16, GBK or ISO-8859-1, not {}",
            quoted(label)
        ),
    }
}

fn line_delimiter(properties: &Properties) -> Result<Option<Vec<u8>>> {
    match properties.get(keys::RECORD_DELIMITER) {
        Some("") => bail!(Invalid, "'{}' is empty", keys::RECORD_DELIMITER),
        // Hadoop takes its record delimiter as it stands, so with one of LF, a CR is data.
        Some(delimiter) => Ok(Some(delimiter.into())),
        None if properties.get("line.delim") == Some("\r\n") => Ok(None),
        None => match single_byte(properties, &["line.delim"])? {
            None | Some(b'\n') => Ok(None),
            Some(byte) => Ok(Some(vec![byte])),
        },
    }
}

/// The separator that a property's value stands for: itself or, as Hive allows, the byte of that
/// number.
pub fn separator_text(value: &str) -> String {
    match value.parse::<i8>() {
        Ok(number) => char::from(number as u8).into(),
        Err(_) if value == "\\t" => "\t".into(),
        Err(_) => value.into(),
    }
}

/// The separator in the first of these properties, which must be one ASCII character.
pub fn single_byte(properties: &Properties, keys: &[&str]) -> Result<Option<u8>> {
    let Some((key, value)) = properties.first(keys) else {
        return Ok(None);
    };
    match separator_text(value).as_bytes() {
        &[byte] => Ok(Some(byte)),
        _ => bail!(
            Invalid,
            "'{key}' must be one ASCII character, not {}",
            quoted(value)
        ),
    }
}
