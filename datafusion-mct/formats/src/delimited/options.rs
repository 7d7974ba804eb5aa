//! How delimited text parts, quotes and escapes its fields, as a table's SerDe and properties say.

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::{Properties, keys};
use mct_format_core::text::{TextOptions, separator_text, single_byte};

/// Hive's default field delimiter in TEXTFILE.
const LAZY_DELIMITER: u8 = 1;
/// Hive's default separators for each level of nesting inside a field.
const NESTED_SEPARATORS: [u8; 23] = [
    2, 3, 4, 5, 6, 7, 8, 11, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28, 29,
];
/// The properties that set the first levels. Hive has long misspelled one of them.
const NESTED_SEPARATOR_KEYS: [&[&str]; 2] =
    [&["collection.delim", "colelction.delim"], &["mapkey.delim"]];
/// Hive's default NULL marker.
pub const LAZY_NULL: &[u8] = b"\\N";

/// The SerDe or storage handler that a table names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Serde {
    Csv,
    Tsv,
    CsvHandler,
    TsvHandler,
    OpenCsv,
    LazySimple,
    MultiDelimit,
}

/// A family of SerDes that differ only in their delimiter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    /// CSV as most programs write it.
    Csv,
    /// MaxCompute's storage handlers.
    Handler,
    /// Hive's OpenCSVSerde.
    OpenCsv,
    /// Hive's TEXTFILE.
    LazySimple,
}

impl Serde {
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Csv | Self::Tsv => Dialect::Csv,
            Self::CsvHandler | Self::TsvHandler => Dialect::Handler,
            Self::OpenCsv => Dialect::OpenCsv,
            Self::LazySimple | Self::MultiDelimit => Dialect::LazySimple,
        }
    }

    fn default_delimiter(self) -> u8 {
        match self {
            Self::Csv | Self::CsvHandler | Self::OpenCsv => b',',
            Self::Tsv | Self::TsvHandler => b'\t',
            Self::LazySimple | Self::MultiDelimit => LAZY_DELIMITER,
        }
    }
}

/// How a record is made of fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Syntax {
    pub dialect: Dialect,
    pub delimiter: Vec<u8>,
    /// Hive takes a delimiter such as `þ` for the one byte 0xFE, and other programs write it in
    /// UTF-8. This is the form that was not declared, which a file may turn out to have.
    pub other_delimiter: Option<Vec<u8>>,
    /// The separators inside nested values, outermost first.
    pub nested: Vec<u8>,
    pub quoting: Option<Quoting>,
    /// Makes the next byte plain text where there is no quoting.
    pub escape: Option<u8>,
    /// The escape followed by `n` or `r` stands for a line end.
    pub escape_line_ends: bool,
    /// The text that stands for NULL.
    pub null: Option<Vec<u8>>,
    /// That text stands for NULL even in quotes.
    pub quoted_null: bool,
    /// Short rows are padded and long ones cut.
    pub any_width: bool,
    /// The last column gets the rest of a long row, delimiters and all.
    pub last_column_takes_rest: bool,
    /// `None` makes a blank line a row only in a one-column table.
    pub skip_blank_lines: Option<bool>,
}

/// How a field is enclosed so that it can hold delimiters and line ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quoting {
    pub quote: u8,
    /// Makes a following quote, or itself, plain text.
    pub escape: Option<u8>,
}

impl Syntax {
    pub fn parse(serde: Serde, text: &TextOptions, properties: &Properties) -> Result<Self> {
        let dialect = serde.dialect();
        // Text in another encoding is split once it is UTF-8, where no byte above 127 stands alone.
        let takes_high_bytes = serde == Serde::LazySimple && text.encoding == encoding_rs::UTF_8;
        let delimiter = FieldDelimiter::parse(serde, takes_high_bytes, properties)?;
        let nested = nested_separators(takes_high_bytes, properties)?;
        let quote = single_byte(properties, &["quoteChar", "quote.delim"])?;
        let escape = single_byte(properties, &["escapeChar", "escape.delim"])?;
        let quoting = quoting(dialect, quote, escape, properties)?;
        let escape = escape.filter(|_| quoting.is_none());

        let line_delimiter = text.line_delimiter.as_deref().unwrap_or(b"\n");
        let quote_or_escape = quoting.map(|quoting| quoting.quote).or(escape);
        if quote_or_escape.is_some_and(|byte| delimiter.declared.contains(&byte))
            || memchr::memmem::find(&delimiter.declared, line_delimiter).is_some()
        {
            bail!(
                Invalid,
                "the field delimiter must differ from the line delimiter, the quote and the escape character"
            );
        }
        let any_width = properties.choice(
            &[keys::MISMATCH_MODE],
            &[("error", false), ("truncate", true)],
        )?;
        Ok(Self {
            dialect,
            delimiter: delimiter.declared,
            other_delimiter: delimiter.other,
            nested,
            quoting,
            escape,
            escape_line_ends: properties
                .flag("serialization.escape.crlf")?
                .unwrap_or(false),
            null: null_marker(dialect, properties),
            quoted_null: false,
            any_width: any_width.unwrap_or(dialect == Dialect::LazySimple),
            last_column_takes_rest: properties
                .flag("serialization.last.column.takes.rest")?
                .unwrap_or(false),
            skip_blank_lines: properties.flag("odps.text.option.ignore.empty.lines")?,
        })
    }

    /// Reads CSV as Arrow does: `""` is NULL, and a blank line is no row even in a table of one
    /// column.
    pub fn follow_arrow(&mut self) {
        if self.dialect == Dialect::Csv
            && self.quoting.is_some()
            && self.null.as_deref() == Some(b"")
        {
            self.quoted_null = true;
            self.skip_blank_lines.get_or_insert(true);
        }
    }

    /// The property that sets the field delimiter, as this dialect's users know it.
    pub fn delimiter_property(&self) -> &'static str {
        match self.dialect {
            Dialect::OpenCsv => "separatorChar",
            Dialect::Handler => "odps.text.option.delimiter",
            Dialect::Csv | Dialect::LazySimple => "field.delim",
        }
    }

    /// The separators that are single bytes above 127, which are no part of the text's UTF-8.
    pub fn high_separators(&self) -> Vec<u8> {
        let delimiter = self.delimiter.first().filter(|_| self.delimiter.len() == 1);
        let declared = delimiter
            .into_iter()
            .chain(&self.nested[..NESTED_SEPARATOR_KEYS.len()]);
        declared.copied().filter(|byte| !byte.is_ascii()).collect()
    }

    /// What stands for NULL inside a nested value. Outside TEXTFILE, an empty item is an empty
    /// string.
    pub fn nested_null(&self) -> &[u8] {
        match self.null.as_deref() {
            Some(null) if !null.is_empty() || self.dialect == Dialect::LazySimple => null,
            _ => LAZY_NULL,
        }
    }

    /// Whether BINARY values are in Base64.
    #[inline]
    pub fn has_base64(&self) -> bool {
        self.dialect == Dialect::LazySimple
    }
}

/// See [`Syntax::other_delimiter`].
struct FieldDelimiter {
    declared: Vec<u8>,
    other: Option<Vec<u8>>,
}

impl FieldDelimiter {
    fn parse(serde: Serde, takes_high_bytes: bool, properties: &Properties) -> Result<Self> {
        const FALLBACK_KEY: &str = "serialization.format";
        let mut named =
            properties.first(&["separatorChar", "odps.text.option.delimiter", "field.delim"]);
        if named.is_none() && serde.dialect() == Dialect::LazySimple {
            named = properties.first(&[FALLBACK_KEY]);
        }
        let Some((key, value)) = named else {
            return Ok(Self {
                declared: vec![serde.default_delimiter()],
                other: None,
            });
        };
        let is_number = value.parse::<i8>().is_ok();
        // These two SerDes take digits for the delimiter itself, and the others for the number of a
        // byte.
        let takes_digits =
            matches!(serde, Serde::OpenCsv | Serde::MultiDelimit) && key != FALLBACK_KEY;
        let text = if is_number && takes_digits {
            value.into()
        } else {
            separator_text(value)
        };
        if text.is_empty() {
            bail!(Invalid, "'{key}' is empty");
        }
        let takes_one_character =
            serde == Serde::LazySimple || (serde == Serde::OpenCsv && key == "separatorChar");
        if takes_one_character && text.chars().count() > 1 {
            bail!(
                Invalid,
                "Hive would use only the first character of the delimiter {}. To use all of it, write \
                 ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.MultiDelimitSerDe' WITH SERDEPROPERTIES ('field.delim' = ..), \
                 or STORED AS CSV if fields are quoted",
                quoted(&text)
            );
        }
        Ok(match high_byte(value).filter(|_| takes_high_bytes) {
            Some(byte) if is_number => Self {
                declared: vec![byte],
                other: Some(text.into()),
            },
            byte => Self {
                declared: text.into(),
                other: byte.map(|byte| vec![byte]),
            },
        })
    }
}

fn nested_separators(takes_high_bytes: bool, properties: &Properties) -> Result<Vec<u8>> {
    let mut separators = NESTED_SEPARATORS.to_vec();
    for (separator, keys) in separators.iter_mut().zip(NESTED_SEPARATOR_KEYS) {
        let Some((_, value)) = properties.first(keys) else {
            continue;
        };
        *separator = match high_byte(value) {
            Some(byte) if takes_high_bytes => byte,
            _ => single_byte(properties, keys)?.unwrap_or(*separator),
        };
    }
    Ok(separators)
}

/// `quote` and `escape` are the characters that the table declares.
fn quoting(
    dialect: Dialect,
    quote: Option<u8>,
    escape: Option<u8>,
    properties: &Properties,
) -> Result<Option<Quoting>> {
    let by_default = match dialect {
        Dialect::Csv | Dialect::OpenCsv => true,
        Dialect::Handler => quote.is_some(),
        Dialect::LazySimple => false,
    };
    if !properties
        .flag("odps.text.option.use.quote")?
        .unwrap_or(by_default)
    {
        return Ok(None);
    }
    let quote = quote.unwrap_or(b'"');
    let escape = escape.or((dialect == Dialect::OpenCsv).then_some(b'\\'));
    // A doubled quote is always read, so a quote that escapes itself adds nothing.
    Ok(Some(Quoting {
        quote,
        escape: escape.filter(|&escape| escape != quote),
    }))
}

fn null_marker(dialect: Dialect, properties: &Properties) -> Option<Vec<u8>> {
    if let Some((_, marker)) = properties.first(&[
        "odps.text.option.null.indicator",
        "serialization.null.format",
    ]) {
        return Some(marker.into());
    }
    match dialect {
        Dialect::LazySimple => Some(LAZY_NULL.into()),
        Dialect::Csv | Dialect::Handler => Some(Vec::new()),
        Dialect::OpenCsv => None,
    }
}

/// The byte above 127 that Hive takes a separator for.
fn high_byte(value: &str) -> Option<u8> {
    let only: char = separator_text(value).parse().ok()?;
    u8::try_from(only).ok().filter(|byte| !byte.is_ascii())
}
