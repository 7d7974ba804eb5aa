//! What a table's storage clause and properties say about its files.

use encoding_rs::Encoding;
use mct_common::error::{Result, bail, error, quoted};
use mct_common::properties::{Properties, keys};

use super::StoredAs;
use super::delimited::{Delimited, Dialect, single_byte};

#[derive(Debug, Clone, PartialEq)]
pub enum Format {
    Text(Text, TextOptions),
    Parquet {
        by_position: bool,
    },
    /// `None` leaves the choice to each file's column names.
    Orc {
        by_position: Option<bool>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Text {
    Delimited(Delimited),
    Json,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TextOptions {
    pub header: Header,
    pub footer_lines: usize,
    /// `None` is any of LF, CRLF and CR.
    pub line_delimiter: Option<Vec<u8>>,
    encoding: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Header {
    /// A first line made of the column names is a header.
    Detect,
    Lines(usize),
}

/// The compression of the files that we write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Zstd,
}

impl Format {
    pub fn parse(stored_as: StoredAs, properties: &Properties) -> Result<Self> {
        let dialect = match stored_as {
            StoredAs::Parquet => {
                let by_position = properties
                    .flag("parquet.column.index.access")?
                    .unwrap_or(false);
                return Ok(Self::Parquet { by_position });
            }
            StoredAs::Orc => {
                let chosen = properties.choice(
                    &["mcfed.orc.schema.resolution"],
                    &[("position", true), ("name", false)],
                )?;
                let forced = properties
                    .flag("orc.force.positional.evolution")?
                    .filter(|&forced| forced);
                return Ok(Self::Orc {
                    by_position: chosen.or(forced),
                });
            }
            StoredAs::Json => {
                return Ok(Self::Text(
                    Text::Json,
                    TextOptions::parse(properties, Header::Lines(0))?,
                ));
            }
            StoredAs::Csv | StoredAs::Tsv => Dialect::Csv,
            StoredAs::CsvHandler | StoredAs::TsvHandler => Dialect::Handler,
            StoredAs::OpenCsv => Dialect::OpenCsv,
            StoredAs::Textfile | StoredAs::MultiDelimit => Dialect::LazySimple,
        };
        let header = if dialect == Dialect::Csv {
            Header::Detect
        } else {
            Header::Lines(0)
        };
        let options = TextOptions::parse(properties, header)?;
        Ok(Self::Text(
            Text::Delimited(Delimited::parse(stored_as, dialect, &options, properties)?),
            options,
        ))
    }

    pub fn is_columnar(&self) -> bool {
        !matches!(self, Self::Text(..))
    }

    pub fn write_codec(&self, properties: &Properties) -> Result<Codec> {
        let keys: &[&str] = match self {
            Self::Parquet { .. } => &["parquet.compression", "mcfed.parquet.compression"],
            Self::Orc { .. } => &["orc.compress", "mcfed.orc.compress"],
            Self::Text(..)
                if properties.flag("odps.text.option.gzip.output.enabled")? == Some(true) =>
            {
                return Ok(Codec::Gzip);
            }
            Self::Text(..)
                if properties.flag("odps.text.option.zstd.output.enabled")? == Some(true) =>
            {
                return Ok(Codec::Zstd);
            }
            Self::Text(..) => return Ok(Codec::None),
        };
        let codecs = [
            ("snappy", Codec::Snappy),
            ("zstd", Codec::Zstd),
            ("gzip", Codec::Gzip),
            ("zlib", Codec::Gzip),
            ("none", Codec::None),
            ("uncompressed", Codec::None),
        ];
        Ok(properties.choice(keys, &codecs)?.unwrap_or(Codec::Snappy))
    }
}

impl TextOptions {
    fn parse(properties: &Properties, default_header: Header) -> Result<Self> {
        const MAX_LINES: u64 = 1_000_000;
        let header = properties.number(
            &[keys::HEADER_LINES, "odps.text.option.header.lines.count"],
            0..=MAX_LINES,
        )?;
        let encoding = match properties.first(&["odps.text.option.encoding", "serialization.encoding"]) {
            None => encoding_rs::UTF_8,
            Some((key, label)) => Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                error!(
                    Invalid,
                    "'{key}' must name an encoding such as UTF-8, UTF-16, GBK or ISO-8859-1, not {}",
                    quoted(label)
                )
            })?,
        };
        properties.flag("odps.text.option.gzip.input.enabled")?;
        Ok(Self {
            header: header.map_or(default_header, |lines| Header::Lines(lines as usize)),
            footer_lines: properties
                .number(&[keys::FOOTER_LINES], 0..=MAX_LINES)?
                .unwrap_or(0) as usize,
            line_delimiter: line_delimiter(properties)?,
            encoding: encoding.name(),
        })
    }

    pub fn encoding(&self) -> &'static Encoding {
        if self.encoding == "UTF-8" {
            return encoding_rs::UTF_8;
        }
        Encoding::for_label(self.encoding.as_bytes()).unwrap_or(encoding_rs::UTF_8)
    }
}

/// Hadoop takes its record delimiter as it stands, so with one of LF, a CR is data.
fn line_delimiter(properties: &Properties) -> Result<Option<Vec<u8>>> {
    Ok(
        match (
            properties.get(keys::RECORD_DELIMITER),
            properties.get("line.delim"),
        ) {
            (Some(""), _) => bail!(Invalid, "'{}' is empty", keys::RECORD_DELIMITER),
            (Some(delimiter), _) => Some(delimiter.into()),
            (None, Some("\r\n")) => None,
            _ => single_byte(properties, &["line.delim"])?
                .filter(|&byte| byte != b'\n')
                .map(|byte| vec![byte]),
        },
    )
}
