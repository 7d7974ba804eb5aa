//! What a table's storage clause and properties say about its files.

use encoding_rs::Encoding;
use serde::Serialize;

use super::properties::{Properties, keys};
use super::table::StoredAs;
use crate::error::{Result, bail, error, quoted};

/// Hive's separators for each level of nesting in TEXTFILE, from the fields down.
const NESTING_SEPARATORS: [u8; 24] =
    [1, 2, 3, 4, 5, 6, 7, 8, 11, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28, 29];

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) enum Format {
    Text(Text, TextOptions),
    Parquet {
        by_position: bool,
    },
    /// `None` leaves the choice to each file's column names.
    Orc {
        by_position: Option<bool>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) enum Text {
    Delimited(Delimited),
    Json,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct TextOptions {
    pub header: Header,
    pub footer_lines: usize,
    pub line_delimiter: u8,
    encoding: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Header {
    /// A first line made of the column names is a header.
    Detect,
    Lines(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Dialect {
    Csv,
    Handler,
    OpenCsv,
    LazySimple,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Delimited {
    pub dialect: Dialect,
    pub delimiter: Vec<u8>,
    /// The separators inside nested values, outermost first.
    pub nested: Vec<u8>,
    pub quoting: Option<Quoting>,
    /// Makes the next byte plain text where there is no quoting.
    pub escape: Option<u8>,
    pub escape_line_ends: bool,
    pub null: Option<Vec<u8>>,
    /// Short rows are padded and long ones cut.
    pub any_width: bool,
    pub last_column_takes_rest: bool,
    /// `None` makes a blank line a row only in a one-column table.
    pub skip_blank_lines: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Quoting {
    pub quote: u8,
    /// Makes a following quote, or itself, plain text.
    pub escape: Option<u8>,
}

/// How single values are read, in every format.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ValueRules {
    pub bad_is_null: bool,
    /// Extra spellings of dates and times, in chrono's notation.
    pub time_formats: Vec<String>,
    /// The values are being inserted: a float may be rounded, and no field of a struct may be dropped.
    #[serde(skip)]
    pub is_insert: bool,
}

/// The compression of the files that we write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Codec {
    None,
    Gzip,
    Snappy,
    Zstd,
}

impl Format {
    pub fn parse(stored_as: StoredAs, properties: &Properties) -> Result<Self> {
        let (dialect, delimiter) = match stored_as {
            StoredAs::Parquet => {
                let by_position = properties.flag("parquet.column.index.access")?.unwrap_or(false);
                return Ok(Self::Parquet { by_position });
            }
            StoredAs::Orc => {
                let chosen =
                    properties.choice(&["mcfed.orc.schema.resolution"], &[("position", true), ("name", false)])?;
                let forced = properties.flag("orc.force.positional.evolution")?.filter(|&forced| forced);
                return Ok(Self::Orc { by_position: chosen.or(forced) });
            }
            StoredAs::Json => return Ok(Self::Text(Text::Json, TextOptions::parse(properties, Header::Lines(0))?)),
            StoredAs::Csv => (Dialect::Csv, b','),
            StoredAs::Tsv => (Dialect::Csv, b'\t'),
            StoredAs::CsvHandler => (Dialect::Handler, b','),
            StoredAs::TsvHandler => (Dialect::Handler, b'\t'),
            StoredAs::OpenCsv => (Dialect::OpenCsv, b','),
            StoredAs::Textfile | StoredAs::MultiDelimit => (Dialect::LazySimple, 1),
        };
        let header = if dialect == Dialect::Csv { Header::Detect } else { Header::Lines(0) };
        let options = TextOptions::parse(properties, header)?;
        let delimited = Delimited::parse(dialect, delimiter, properties)?;
        if stored_as == StoredAs::Textfile && String::from_utf8_lossy(&delimited.delimiter).chars().count() > 1 {
            bail!(
                Invalid,
                "Hive would use only the first character of the delimiter {}. To use all of it, write \
                 ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.MultiDelimitSerDe' WITH SERDEPROPERTIES ('field.delim' = ..)",
                quoted(&delimited.delimiter)
            );
        }
        let marks = [Some(options.line_delimiter), delimited.escape, delimited.quoting.map(|quoting| quoting.quote)];
        if marks.iter().flatten().any(|mark| delimited.delimiter.contains(mark)) {
            bail!(
                Invalid,
                "the field delimiter must differ from the line delimiter, the quote and the escape character"
            );
        }
        Ok(Self::Text(Text::Delimited(delimited), options))
    }

    pub fn is_columnar(&self) -> bool {
        !matches!(self, Self::Text(..))
    }

    pub fn write_codec(&self, properties: &Properties) -> Result<Codec> {
        let keys: &[&str] = match self {
            Self::Parquet { .. } => &["parquet.compression", "mcfed.parquet.compression"],
            Self::Orc { .. } => &["orc.compress", "mcfed.orc.compress"],
            Self::Text(..) if properties.flag("odps.text.option.gzip.output.enabled")? == Some(true) => {
                return Ok(Codec::Gzip);
            }
            Self::Text(..) if properties.flag("odps.text.option.zstd.output.enabled")? == Some(true) => {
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
        const MOST_LINES: u64 = 1_000_000;
        let header = properties.number(&[keys::HEADER_LINES, "odps.text.option.header.lines.count"], 0..=MOST_LINES)?;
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
            footer_lines: properties.number(&[keys::FOOTER_LINES], 0..=MOST_LINES)?.unwrap_or(0) as usize,
            line_delimiter: match properties.get("line.delim") {
                Some("\r\n") => b'\n',
                _ => single_byte(properties, &["line.delim"])?.unwrap_or(b'\n'),
            },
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

impl Delimited {
    fn parse(dialect: Dialect, default_delimiter: u8, properties: &Properties) -> Result<Self> {
        let lazy = dialect == Dialect::LazySimple;
        let named = properties.first(&["separatorChar", "odps.text.option.delimiter", "field.delim"]);
        let delimiter = match named.or_else(|| properties.first(&["serialization.format"]).filter(|_| lazy)) {
            Some((key, "")) => bail!(Invalid, "'{key}' is empty"),
            Some((_, value)) => separator(value),
            None => vec![default_delimiter],
        };
        let mut nested = NESTING_SEPARATORS[1..].to_vec();
        nested[0] = single_byte(properties, &["collection.delim", "colelction.delim"])?.unwrap_or(nested[0]);
        nested[1] = single_byte(properties, &["mapkey.delim"])?.unwrap_or(nested[1]);

        let quote = single_byte(properties, &["quoteChar", "quote.delim"])?;
        let escape = single_byte(properties, &["escapeChar", "escape.delim"])?;
        let quoted_by_default = matches!(dialect, Dialect::Csv | Dialect::OpenCsv);
        let quotes =
            properties.flag("odps.text.option.use.quote")?.unwrap_or(quoted_by_default || (!lazy && quote.is_some()));
        let quoting = quotes.then(|| {
            let quote = quote.unwrap_or(b'"');
            let escape = escape.or((dialect == Dialect::OpenCsv).then_some(b'\\'));
            Quoting { quote, escape: escape.filter(|&escape| escape != quote) }
        });
        let null = properties.first(&["odps.text.option.null.indicator", "serialization.null.format"]);
        let truncate = properties.choice(&[keys::MISMATCH_MODE], &[("error", false), ("truncate", true)])?;
        Ok(Self {
            dialect,
            delimiter,
            nested,
            quoting,
            escape: escape.filter(|_| !quotes),
            escape_line_ends: properties.flag("serialization.escape.crlf")?.unwrap_or(false),
            null: match (null, dialect) {
                (Some((_, null)), _) => Some(null.into()),
                (None, Dialect::LazySimple) => Some(b"\\N".into()),
                (None, Dialect::Csv | Dialect::Handler) => Some(Vec::new()),
                (None, Dialect::OpenCsv) => None,
            },
            any_width: truncate.unwrap_or(lazy),
            last_column_takes_rest: properties.flag("serialization.last.column.takes.rest")?.unwrap_or(false),
            skip_blank_lines: properties.flag("odps.text.option.ignore.empty.lines")?,
        })
    }

    /// The property that sets the field delimiter, as this dialect's users know it.
    pub fn delimiter_property(&self) -> &'static str {
        match self.dialect {
            Dialect::OpenCsv => "separatorChar",
            Dialect::Handler => "odps.text.option.delimiter",
            Dialect::Csv | Dialect::LazySimple => "field.delim",
        }
    }
}

/// A separator is written as itself or, as Hive allows, as the number of its byte.
fn separator(value: &str) -> Vec<u8> {
    match value.parse::<i8>() {
        Ok(number) => char::from(number as u8).to_string().into(),
        Err(_) if value == "\\t" => vec![b'\t'],
        Err(_) => value.into(),
    }
}

fn single_byte(properties: &Properties, keys: &[&str]) -> Result<Option<u8>> {
    let Some((key, value)) = properties.first(keys) else { return Ok(None) };
    match separator(value)[..] {
        [byte] => Ok(Some(byte)),
        _ => bail!(Invalid, "'{key}' must be one ASCII character, not {}", quoted(value)),
    }
}

impl ValueRules {
    pub fn parse(properties: &Properties) -> Result<Self> {
        let patterns = properties.get(keys::TIME_FORMATS).into_iter().flat_map(|list| list.split(','));
        Ok(Self {
            is_insert: false,
            bad_is_null: properties.choice(&[keys::BAD_VALUE], &[("error", false), ("null", true)])?.unwrap_or(false),
            time_formats: patterns.map(|pattern| chrono_pattern(pattern.trim())).collect::<Result<_>>()?,
        })
    }
}

/// Translates a Java date pattern. Hive's `millis` stays as it is.
fn chrono_pattern(java: &str) -> Result<String> {
    if java == "millis" {
        return Ok(java.into());
    }
    let mut pattern = String::new();
    let mut literal = false;
    for (count, c) in itertools::Itertools::dedup_with_count(java.chars()) {
        match (c, count) {
            ('\'', 1) => literal = !literal,
            ('%', _) => pattern += &"%%".repeat(count),
            _ if literal || !c.is_ascii_alphabetic() => pattern.extend(std::iter::repeat_n(c, count)),
            ('S', _) if pattern.ends_with('.') => pattern.replace_range(pattern.len() - 1.., "%.f"),
            ('y' | 'u', 2) => pattern += "%y",
            ('y' | 'u', _) => pattern += "%Y",
            ('M', ..=2) => pattern += "%m",
            ('M', _) => pattern += "%B",
            ('d', _) => pattern += "%d",
            ('E', _) => pattern += "%A",
            ('H', _) => pattern += "%H",
            ('h', _) => pattern += "%I",
            ('a', _) => pattern += "%p",
            ('m', _) => pattern += "%M",
            ('s', _) => pattern += "%S",
            ('S', 3 | 6 | 9) => pattern += &format!("%{count}f"),
            ('X' | 'Z' | 'x', _) => pattern += "%#z",
            _ => bail!(
                Invalid,
                "'{}' has the pattern letter {c}, which is not supported, in {}",
                keys::TIME_FORMATS,
                quoted(java)
            ),
        }
    }
    Ok(pattern)
}
