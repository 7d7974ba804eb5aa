//! CSV, TSV, JSON and NDJSON: every row, and every value in full.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::cells::{Texts, json_encoder, write_json};
use super::{Format, Printer};
use crate::failure::Failure;

/// The number of cores to assume where the system doesn't tell.
const DEFAULT_CORES: usize = 2;

/// Prints the rows in the printer's format, which is not `table`.
pub(super) async fn print(
    printer: &Printer,
    rows: SendableRecordBatchStream,
) -> Result<(), Failure> {
    let format = printer.format;
    // The opening waits for the first rows, so that a query which fails at once leaves no header.
    let mut unprinted_opening = Some(opening(&rows.schema(), format));

    // Turning rows into text costs more than most queries do, so it runs on every core.
    let encode_in_task = |batch: Result<RecordBatch, DataFusionError>| async move {
        let batch = batch?;
        let task = tokio::spawn(async move { encode(&batch, format) });
        task.await
            .map_err(|error| Failure::about("printing", error))?
    };
    let cores = std::thread::available_parallelism().map_or(DEFAULT_CORES, usize::from);
    let mut texts = rows.map(encode_in_task).buffered(cores + 1);
    while let Some(text) = texts.try_next().await? {
        if !text.is_empty()
            && let Some(mut first) = unprinted_opening.take()
        {
            // The first row of a JSON array drops its comma.
            let start = if format == Format::Json { 1 } else { 0 };
            first.extend_from_slice(&text[start..]);
            printer.write(&first)?;
        } else {
            printer.write(&text)?;
        }
    }

    let mut last = unprinted_opening.unwrap_or_default();
    if format == Format::Json {
        last.extend_from_slice(b"\n]\n");
    }
    printer.write(&last)
}

/// What comes before the rows: a line of names, or the start of an array.
fn opening(schema: &Schema, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    if let Some(delimiter) = delimiter(format) {
        for (index, field) in schema.fields().iter().enumerate() {
            if index > 0 {
                out.push(delimiter);
            }
            write_field(field.name(), delimiter, &mut out);
        }
        out.push(b'\n');
    } else if format == Format::Json {
        out.push(b'[');
    }
    out
}

fn delimiter(format: Format) -> Option<u8> {
    match format {
        Format::Csv => Some(b','),
        Format::Tsv => Some(b'\t'),
        _ => None,
    }
}

/// An empty field is NULL, so the empty string is quoted.
fn write_field(text: &str, delimiter: u8, out: &mut Vec<u8>) {
    let is_special = |byte| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r');
    if text.is_empty() || text.bytes().any(is_special) {
        out.extend_from_slice(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

fn encode(batch: &RecordBatch, format: Format) -> Result<Vec<u8>, Failure> {
    match delimiter(format) {
        Some(delimiter) => encode_delimited(batch, delimiter),
        // In a JSON array, each row comes with the comma before it.
        None if format == Format::Json => encode_objects(batch, b",\n{", b"}"),
        None => encode_objects(batch, b"{", b"}\n"),
    }
}

fn encode_delimited(batch: &RecordBatch, delimiter: u8) -> Result<Vec<u8>, Failure> {
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push(Texts::new(field, array)?);
    }
    let mut out = Vec::new();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (index, column) in columns.iter_mut().enumerate() {
            if index > 0 {
                out.push(delimiter);
            }
            if column.get(row, &mut text)? {
                write_field(&text, delimiter, &mut out);
            }
        }
        out.push(b'\n');
    }
    Ok(out)
}

/// Each row's members of a JSON object, between `open` and `close`.
fn encode_objects(batch: &RecordBatch, open: &[u8], close: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let comma = if columns.is_empty() { "" } else { "," };
        let name = serde_json::Value::from(field.name().as_str());
        columns.push((format!("{comma}{name}:"), json_encoder(field, array)?));
    }
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        out.extend_from_slice(open);
        for (key, encoder) in &mut columns {
            out.extend_from_slice(key.as_bytes());
            write_json(encoder, row, &mut out);
        }
        out.extend_from_slice(close);
    }
    Ok(out)
}
