//! DataFusion's file formats and their options, as our formats and properties.

use datafusion::catalog::Session;
use datafusion::common::parsers::CompressionTypeVariant;
use datafusion::config::{CsvOptions, JsonOptions};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use mct_common::error::{Result, bail};
use mct_common::properties::{Properties, keys};
use mct_formats::options::StoredAs;

/// Parquet files are written with Snappy in place of any other.
const WRITTEN_CODECS: [&str; 4] = ["uncompressed", "snappy", "gzip", "zstd"];

/// A format of ours with the properties that make it read and write as DataFusion's does.
pub(super) struct Translation {
    pub stored_as: StoredAs,
    pub properties: Properties,
}

/// Refuses an option that would change rows or files and that has no property.
pub(super) fn translate(format: &dyn FileFormat, state: &dyn Session) -> Result<Translation> {
    let mut properties = Properties::default();
    let stored_as = if let Some(parquet) = format.downcast_ref::<ParquetFormat>() {
        let crypto = &parquet.options().crypto;
        let is_encrypted = crypto.file_decryption.is_some()
            || crypto.file_encryption.is_some()
            || crypto.factory_id.is_some();
        refuse_any(&[("crypto", is_encrypted)])?;
        // DataFusion's names may have a level, as in `zstd(3)`.
        let codec = parquet
            .options()
            .global
            .compression
            .iter()
            .flat_map(|name| name.split('('))
            .next();
        if let Some(codec) =
            codec.filter(|codec| WRITTEN_CODECS.contains(&codec.to_lowercase().as_str()))
        {
            properties.set("parquet.compression", codec);
        }
        StoredAs::Parquet
    } else if let Some(csv) = format.downcast_ref::<CsvFormat>() {
        set_csv(csv.options(), state, &mut properties)?;
        StoredAs::Csv
    } else if let Some(json) = format.downcast_ref::<JsonFormat>() {
        let JsonOptions {
            compression,
            newline_delimited,
            ..
        } = json.options();
        refuse_any(&[("newline_delimited = false", !newline_delimited)])?;
        set_compression(*compression, &mut properties)?;
        StoredAs::Json
    } else {
        bail!(
            Invalid,
            "the format {} is not supported. Use Parquet, CSV or JSON",
            format.get_ext()
        );
    };
    Ok(Translation {
        stored_as,
        properties,
    })
}

fn set_csv(options: &CsvOptions, state: &dyn Session, properties: &mut Properties) -> Result<()> {
    let time_formats = [
        &options.date_format,
        &options.datetime_format,
        &options.timestamp_format,
        &options.timestamp_tz_format,
        &options.time_format,
    ];
    refuse_any(&[
        ("comment", options.comment.is_some()),
        ("null_regex", options.null_regex.is_some()),
        (
            "null_value",
            options
                .null_value
                .as_ref()
                .is_some_and(|null| !null.is_empty()),
        ),
        ("double_quote = false", options.double_quote == Some(false)),
        (
            "ignore_leading_whitespace",
            options.ignore_leading_whitespace == Some(true),
        ),
        (
            "ignore_trailing_whitespace",
            options.ignore_trailing_whitespace == Some(true),
        ),
        (
            "for the format of dates or times",
            time_formats.iter().any(|format| format.is_some()),
        ),
        (
            "delimiter, unless it is ASCII,",
            !options.delimiter.is_ascii(),
        ),
    ])?;
    let has_header = options
        .has_header
        .unwrap_or(state.config_options().catalog.has_header);
    properties.set(keys::HEADER_LINES, if has_header { "1" } else { "0" });
    let marks = [
        ("field.delim", Some(options.delimiter)),
        ("quoteChar", Some(options.quote)),
        ("escapeChar", options.escape),
        ("line.delim", options.terminator),
    ];
    for (key, byte) in marks {
        // As a number, which can't be taken for anything else.
        if let Some(byte) = byte {
            properties.set(key, (byte as i8).to_string());
        }
    }
    if options.truncated_rows == Some(true) {
        properties.set(keys::MISMATCH_MODE, "truncate");
    }
    set_compression(options.compression, properties)
}

/// Reading needs no property, but written files must be what DataFusion would expect.
fn set_compression(compression: CompressionTypeVariant, properties: &mut Properties) -> Result<()> {
    match compression {
        CompressionTypeVariant::UNCOMPRESSED => {}
        CompressionTypeVariant::GZIP => {
            properties.set("odps.text.option.gzip.output.enabled", "true")
        }
        CompressionTypeVariant::ZSTD => {
            properties.set("odps.text.option.zstd.output.enabled", "true")
        }
        CompressionTypeVariant::BZIP2 => {
            bail!(
                Invalid,
                "bzip2 can be read but not written. Leave the compression out: it is found file by file"
            )
        }
        CompressionTypeVariant::XZ => bail!(Invalid, "xz compression is not supported"),
    }
    Ok(())
}

/// Takes options with whether each is set.
fn refuse_any(options: &[(&str, bool)]) -> Result<()> {
    match options.iter().find(|(_, is_set)| *is_set) {
        Some((name, _)) => bail!(Invalid, "the option {name} is not supported"),
        None => Ok(()),
    }
}
