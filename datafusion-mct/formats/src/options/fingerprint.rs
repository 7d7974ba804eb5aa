//! A hash of all that decides which rows a table's files give. Statistics and copies count only while it matches.
//!
//! The hashed JSON is a stored form: a change to it voids every cache. A new setting goes in `later`, and only
//! where it is not at its default.

use std::collections::BTreeMap;

use itertools::Itertools;
use mct_common::error::Result;
use mct_common::properties::keys;
use mct_common::types::Column;
use serde::Serialize;

use super::FileSpec;
use super::delimited::{Delimited, Dialect};
use super::format::{Format, Header, Text, TextOptions};

#[derive(Serialize)]
enum StoredFormat<'a> {
    Text(StoredText<'a>, StoredTextOptions),
    Parquet {
        by_position: bool,
    },
    Orc {
        by_position: Option<bool>,
    },
    /// The table has a property that is refused, so nothing that was read from it counts.
    Refused,
}

#[derive(Serialize)]
enum StoredText<'a> {
    Delimited {
        dialect: &'static str,
        delimiter: &'a [u8],
        nested: &'a [u8],
        quoting: Option<StoredQuoting>,
        escape: Option<u8>,
        escape_line_ends: bool,
        null: Option<&'a [u8]>,
        any_width: bool,
        last_column_takes_rest: bool,
        skip_blank_lines: Option<bool>,
    },
    Json,
}

#[derive(Serialize)]
struct StoredQuoting {
    quote: u8,
    escape: Option<u8>,
}

#[derive(Serialize)]
struct StoredTextOptions {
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

#[derive(Serialize)]
struct StoredRules<'a> {
    bad_is_null: bool,
    time_formats: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    later: BTreeMap<&'static str, &'a [u8]>,
}

impl FileSpec<'_> {
    /// Changes whenever the same files would give other rows.
    pub fn fingerprint(&self) -> Result<String> {
        let properties = self.all_properties();
        let format = self.checked_format();
        let rules = self.value_rules()?;
        let mut later = BTreeMap::new();
        later.extend(
            properties
                .get(keys::GENERATION)
                .map(|generation| ("generation", generation.as_bytes())),
        );
        if rules.follows_arrow {
            later.insert("follows_arrow", b"");
        }
        let stored_format = match &format {
            Ok(Format::Text(text, options)) => {
                let (stored_options, record_delimiter) = stored_options(options);
                later.extend(record_delimiter.map(|delimiter| ("record_delimiter", delimiter)));
                let stored_text = match text {
                    Text::Delimited(delimited) => stored_delimited(delimited),
                    Text::Json => StoredText::Json,
                };
                StoredFormat::Text(stored_text, stored_options)
            }
            Ok(Format::Parquet { by_position }) => StoredFormat::Parquet {
                by_position: *by_position,
            },
            Ok(Format::Orc { by_position }) => StoredFormat::Orc {
                by_position: *by_position,
            },
            Err(_) => StoredFormat::Refused,
        };
        let stored_rules = StoredRules {
            bad_is_null: rules.bad_is_null,
            time_formats: &rules.time_formats,
            later,
        };
        let typed = |columns: &[Column]| {
            columns
                .iter()
                .map(|c| (c.name.clone(), c.kind.to_string()))
                .collect_vec()
        };
        let stored = (
            typed(self.columns),
            typed(self.partition_columns),
            stored_format,
            stored_rules,
        );
        Ok(format!(
            "{:016x}",
            twox_hash::XxHash64::oneshot(0, &serde_json::to_vec(&stored)?)
        ))
    }
}

/// Also returns a line delimiter that one byte doesn't describe. There, LF stands for any line end.
fn stored_options(options: &TextOptions) -> (StoredTextOptions, Option<&[u8]>) {
    let (line_delimiter, record_delimiter) = match options.line_delimiter.as_deref() {
        Some(&[byte]) if byte != b'\n' => (byte, None),
        other => (b'\n', other),
    };
    let stored = StoredTextOptions {
        header: match options.header {
            Header::Detect => StoredHeader::Detect,
            Header::Lines(lines) => StoredHeader::Lines(lines),
        },
        footer_lines: options.footer_lines,
        line_delimiter,
        encoding: options.encoding().name(),
    };
    (stored, record_delimiter)
}

fn stored_delimited(delimited: &Delimited) -> StoredText<'_> {
    // Every field is named, so that a new one has to be thought of here.
    let Delimited {
        dialect,
        delimiter,
        other_delimiter: _,
        nested,
        quoting,
        escape,
        escape_line_ends,
        null,
        quoted_null: _,
        any_width,
        last_column_takes_rest,
        skip_blank_lines,
    } = delimited;
    StoredText::Delimited {
        dialect: match dialect {
            Dialect::Csv => "Csv",
            Dialect::Handler => "Handler",
            Dialect::OpenCsv => "OpenCsv",
            Dialect::LazySimple => "LazySimple",
        },
        delimiter,
        nested,
        quoting: quoting.map(|quoting| StoredQuoting {
            quote: quoting.quote,
            escape: quoting.escape,
        }),
        escape: *escape,
        escape_line_ends: *escape_line_ends,
        null: null.as_deref(),
        any_width: *any_width,
        last_column_takes_rest: *last_column_takes_rest,
        skip_blank_lines: *skip_blank_lines,
    }
}
