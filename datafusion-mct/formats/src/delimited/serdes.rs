//! The names of the SerDes and storage handlers that read delimited text.

use std::sync::Arc;

use mct_common::error::Result;
use mct_format_core::text::{Header, TextOptions};
use mct_format_core::{Declaration, Format, FormatSettings, Registration};

use super::DelimitedFormat;
use super::options::{Dialect, Serde, Syntax};

fn parse(serde: Serde, settings: FormatSettings<'_>) -> Result<Format> {
    let default_header = match serde.dialect() {
        Dialect::Csv => Header::Detect,
        _ => Header::Lines(0),
    };
    let text = TextOptions::parse(settings.properties, default_header)?;
    let mut syntax = Syntax::parse(serde, &text, settings.properties)?;
    if settings.follows_arrow {
        syntax.follow_arrow();
    }
    Ok(Arc::new(DelimitedFormat { syntax, text }))
}

pub const CSV: Registration = Registration {
    stored_name: "csv",
    name: "csv",
    keywords: &["CSV"],
    classes: &[],
    input_formats: &[],
    declaration: Declaration::Keyword,
    is_text: true,
    extensions: &["csv", "tsv", "psv", "tbl"],
    written_extension: "csv",
    spark_provider: "csv",
    takes_spark_options: true,
    ignored_properties: &[],
    switches: &[],
    parse: |settings| parse(Serde::Csv, settings),
};

pub const TSV: Registration = Registration {
    stored_name: "tsv",
    name: "tsv",
    keywords: &["TSV"],
    written_extension: "tsv",
    parse: |settings| parse(Serde::Tsv, settings),
    ..CSV
};

/// MaxCompute's handler, which takes quotes for data unless it is told otherwise.
pub const CSV_HANDLER: Registration = Registration {
    stored_name: "csv_handler",
    keywords: &[],
    classes: &["com.aliyun.odps.CsvStorageHandler"],
    declaration: Declaration::StorageHandler,
    takes_spark_options: false,
    parse: |settings| parse(Serde::CsvHandler, settings),
    ..CSV
};

pub const TSV_HANDLER: Registration = Registration {
    stored_name: "tsv_handler",
    name: "tsv",
    classes: &["com.aliyun.odps.TsvStorageHandler"],
    written_extension: "tsv",
    spark_provider: "tsv",
    parse: |settings| parse(Serde::TsvHandler, settings),
    ..CSV_HANDLER
};

/// Hive's SerDe for quoted fields.
pub const OPEN_CSV: Registration = Registration {
    stored_name: "open_csv",
    keywords: &[],
    classes: &["org.apache.hadoop.hive.serde2.OpenCSVSerde"],
    declaration: Declaration::Serde,
    takes_spark_options: false,
    ignored_properties: &[
        "field.delim",
        "quote.delim",
        "escape.delim",
        "serialization.last.column.takes.rest",
    ],
    parse: |settings| parse(Serde::OpenCsv, settings),
    ..CSV
};

/// Hive's default format.
pub const TEXTFILE: Registration = Registration {
    stored_name: "textfile",
    name: "textfile",
    keywords: &["TEXTFILE"],
    classes: &["org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"],
    input_formats: &["TextInputFormat"],
    written_extension: "txt",
    spark_provider: "textfile",
    takes_spark_options: false,
    ignored_properties: &["separatorChar", "escapeChar"],
    parse: |settings| parse(Serde::LazySimple, settings),
    ..CSV
};

/// TEXTFILE with a delimiter of several characters.
pub const MULTI_DELIMIT: Registration = Registration {
    stored_name: "multi_delimit",
    keywords: &[],
    classes: &[
        "org.apache.hadoop.hive.serde2.MultiDelimitSerDe",
        "org.apache.hadoop.hive.contrib.serde2.MultiDelimitSerDe",
    ],
    input_formats: &[],
    declaration: Declaration::Serde,
    parse: |settings| parse(Serde::MultiDelimit, settings),
    ..TEXTFILE
};
