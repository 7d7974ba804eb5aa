//! How delimited text parts, quotes and escapes its fields.

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::{Properties, keys};

use super::StoredAs;
use super::format::TextOptions;

/// Hive's separators for each level of nesting in TEXTFILE, from the fields down.
const NESTING_SEPARATORS: [u8; 24] = [
    1, 2, 3, 4, 5, 6, 7, 8, 11, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28, 29,
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Csv,
    Handler,
    OpenCsv,
    LazySimple,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Delimited {
    pub dialect: Dialect,
    pub delimiter: Vec<u8>,
    /// Hive takes a delimiter such as `þ` for the one byte 0xFE, and other programs write it in UTF-8.
    /// This is the form that was not declared, which a file may turn out to have.
    pub other_delimiter: Option<Vec<u8>>,
    /// The separators inside nested values, outermost first.
    pub nested: Vec<u8>,
    pub quoting: Option<Quoting>,
    /// Makes the next byte plain text where there is no quoting.
    pub escape: Option<u8>,
    pub escape_line_ends: bool,
    pub null: Option<Vec<u8>>,
    /// The NULL marker counts even in quotes.
    pub quoted_null: bool,
    /// Short rows are padded and long ones cut.
    pub any_width: bool,
    pub last_column_takes_rest: bool,
    /// `None` makes a blank line a row only in a one-column table.
    pub skip_blank_lines: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quoting {
    pub quote: u8,
    /// Makes a following quote, or itself, plain text.
    pub escape: Option<u8>,
}

impl Delimited {
    pub(super) fn parse(
        stored_as: StoredAs,
        dialect: Dialect,
        options: &TextOptions,
        properties: &Properties,
    ) -> Result<Self> {
        let lazy = dialect == Dialect::LazySimple;
        // Text in another encoding is split once it is UTF-8, where no byte above 127 stands alone.
        let splits_bytes =
            stored_as == StoredAs::Textfile && options.encoding() == encoding_rs::UTF_8;
        let (delimiter, other_delimiter) = field_delimiter(stored_as, splits_bytes, properties)?;
        let nested_separator = |keys: &[&str]| match properties
            .first(keys)
            .and_then(|(_, value)| high_byte(value))
        {
            Some(byte) if splits_bytes => Ok(Some(byte)),
            _ => single_byte(properties, keys),
        };
        let mut nested = NESTING_SEPARATORS[1..].to_vec();
        nested[0] =
            nested_separator(&["collection.delim", "colelction.delim"])?.unwrap_or(nested[0]);
        nested[1] = nested_separator(&["mapkey.delim"])?.unwrap_or(nested[1]);

        let quote = single_byte(properties, &["quoteChar", "quote.delim"])?;
        let escape = single_byte(properties, &["escapeChar", "escape.delim"])?;
        let quoted_by_default = matches!(dialect, Dialect::Csv | Dialect::OpenCsv);
        let quotes = properties
            .flag("odps.text.option.use.quote")?
            .unwrap_or(quoted_by_default || (!lazy && quote.is_some()));
        let quoting = quotes.then(|| {
            let quote = quote.unwrap_or(b'"');
            let escape = escape.or((dialect == Dialect::OpenCsv).then_some(b'\\'));
            Quoting {
                quote,
                escape: escape.filter(|&escape| escape != quote),
            }
        });
        let escape = escape.filter(|_| !quotes);
        let line_delimiter = options.line_delimiter.as_deref().unwrap_or(b"\n");
        let holds_mark = [escape, quoting.map(|it| it.quote)]
            .iter()
            .flatten()
            .any(|mark| delimiter.contains(mark));
        if holds_mark || memchr::memmem::find(&delimiter, line_delimiter).is_some() {
            bail!(
                Invalid,
                "the field delimiter must differ from the line delimiter, the quote and the escape character"
            );
        }
        let null = properties.first(&[
            "odps.text.option.null.indicator",
            "serialization.null.format",
        ]);
        let truncate = properties.choice(
            &[keys::MISMATCH_MODE],
            &[("error", false), ("truncate", true)],
        )?;
        Ok(Self {
            dialect,
            delimiter,
            other_delimiter,
            nested,
            quoting,
            escape,
            escape_line_ends: properties
                .flag("serialization.escape.crlf")?
                .unwrap_or(false),
            null: match (null, dialect) {
                (Some((_, null)), _) => Some(null.into()),
                (None, Dialect::LazySimple) => Some(b"\\N".into()),
                (None, Dialect::Csv | Dialect::Handler) => Some(Vec::new()),
                (None, Dialect::OpenCsv) => None,
            },
            quoted_null: false,
            any_width: truncate.unwrap_or(lazy),
            last_column_takes_rest: properties
                .flag("serialization.last.column.takes.rest")?
                .unwrap_or(false),
            skip_blank_lines: properties.flag("odps.text.option.ignore.empty.lines")?,
        })
    }

    /// Reads CSV as Arrow does: `""` is NULL, and a blank line is no row even in a table of one column.
    pub(super) fn follow_arrow(&mut self) {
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
    pub fn high_separators(&self) -> impl Iterator<Item = u8> + Clone {
        let delimiter = self.delimiter.first().filter(|_| self.delimiter.len() == 1);
        delimiter
            .into_iter()
            .chain(&self.nested[..2])
            .copied()
            .filter(|byte| !byte.is_ascii())
    }
}

/// The delimiter as it was declared, and its other form.
fn field_delimiter(
    stored_as: StoredAs,
    splits_bytes: bool,
    properties: &Properties,
) -> Result<(Vec<u8>, Option<Vec<u8>>)> {
    let is_lazy = matches!(stored_as, StoredAs::Textfile | StoredAs::MultiDelimit);
    let named = properties.first(&["separatorChar", "odps.text.option.delimiter", "field.delim"]);
    let Some((key, value)) = named.or_else(|| {
        properties
            .first(&["serialization.format"])
            .filter(|_| is_lazy)
    }) else {
        let default = match stored_as {
            StoredAs::Tsv | StoredAs::TsvHandler => b'\t',
            _ if is_lazy => NESTING_SEPARATORS[0],
            _ => b',',
        };
        return Ok((vec![default], None));
    };
    let is_number = value.parse::<i8>().is_ok();
    let takes_numbers = !matches!(stored_as, StoredAs::OpenCsv | StoredAs::MultiDelimit)
        || key == "serialization.format";
    let text = if is_number && !takes_numbers {
        value.into()
    } else {
        separator(value)
    };
    match text.chars().count() {
        0 => bail!(Invalid, "'{key}' is empty"),
        2.. if stored_as == StoredAs::Textfile
            || (stored_as == StoredAs::OpenCsv && key == "separatorChar") =>
        {
            bail!(
                Invalid,
                "Hive would use only the first character of the delimiter {}. To use all of it, write \
             ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.MultiDelimitSerDe' WITH SERDEPROPERTIES ('field.delim' = ..), \
             or STORED AS CSV if fields are quoted",
                quoted(&text)
            )
        }
        _ => {}
    }
    Ok(match high_byte(value).filter(|_| splits_bytes) {
        Some(byte) if is_number => (vec![byte], Some(text.into())),
        byte => (text.into(), byte.map(|byte| vec![byte])),
    })
}

/// A separator is written as itself or, as Hive allows, as the number of its byte.
fn separator(value: &str) -> String {
    match value.parse::<i8>() {
        Ok(number) => char::from(number as u8).into(),
        Err(_) if value == "\\t" => "\t".into(),
        Err(_) => value.into(),
    }
}

/// The byte above 127 that Hive takes a separator for.
fn high_byte(value: &str) -> Option<u8> {
    let only: char = separator(value).parse().ok()?;
    u8::try_from(only).ok().filter(|byte| !byte.is_ascii())
}

pub(super) fn single_byte(properties: &Properties, keys: &[&str]) -> Result<Option<u8>> {
    let Some((key, value)) = properties.first(keys) else {
        return Ok(None);
    };
    match separator(value).as_bytes() {
        &[byte] => Ok(Some(byte)),
        _ => bail!(
            Invalid,
            "'{key}' must be one ASCII character, not {}",
            quoted(value)
        ),
    }
}
