//! CSV, TSV, JSON and NDJSON: every row, and every value in full.

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt};

use super::cells::{Texts, json, write_json};
use super::{Format, Printer};
use crate::failure::Failure;

pub(super) async fn print(
    printer: &Printer,
    rows: SendableRecordBatchStream,
) -> Result<(), Failure> {
    let (format, mut opening) = (printer.format, Vec::new());
    if let Some(delimiter) = delimiter(format) {
        for (index, field) in rows.schema().fields().iter().enumerate() {
            opening.extend((index > 0).then_some(delimiter));
            write_field(field.name(), delimiter, &mut opening);
        }
        opening.push(b'\n');
    }
    opening.extend((format == Format::Json).then_some(b'['));
    // Turning rows into text costs more than most queries do, so it runs on every core.
    let encode = |batch: datafusion::error::Result<RecordBatch>| async move {
        let batch = batch?;
        tokio::spawn(async move { encode(&batch, format) })
            .await
            .map_err(|error| Failure::about("printing", error))?
    };
    let mut texts = rows
        .map(encode)
        .buffered(std::thread::available_parallelism().map_or(2, usize::from) + 1);
    // Nothing is printed until the first rows come, so that a query which fails at once leaves no header.
    let mut opening = Some(opening);
    while let Some(text) = texts.try_next().await? {
        match opening.take_if(|_| !text.is_empty()) {
            Some(opening) => {
                printer.write(&[&opening, &text[usize::from(format == Format::Json)..]].concat())?
            }
            None => printer.write(&text)?,
        }
    }
    printer.write(
        &[
            &opening.unwrap_or_default()[..],
            if format == Format::Json {
                b"\n]\n"
            } else {
                b""
            },
        ]
        .concat(),
    )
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
    if text.is_empty()
        || text
            .bytes()
            .any(|byte| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r'))
    {
        out.extend_from_slice(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

/// In a JSON array, each row comes with the comma before it.
fn encode(batch: &RecordBatch, format: Format) -> Result<Vec<u8>, Failure> {
    let (columns, mut out) = (
        batch.schema_ref().fields().iter().zip(batch.columns()),
        Vec::new(),
    );
    if let Some(delimiter) = delimiter(format) {
        let (mut columns, mut text) = (
            columns
                .map(|(field, array)| Texts::new(field, array))
                .collect::<Result<Vec<_>, _>>()?,
            String::new(),
        );
        for row in 0..batch.num_rows() {
            for (index, column) in columns.iter_mut().enumerate() {
                out.extend((index > 0).then_some(delimiter));
                if column.get(row, &mut text)? {
                    write_field(&text, delimiter, &mut out);
                }
            }
            out.push(b'\n');
        }
        return Ok(out);
    }
    let key = |index, name: &str| {
        format!(
            "{}{}:",
            if index > 0 { "," } else { "" },
            serde_json::Value::from(name)
        )
    };
    let columns = columns
        .enumerate()
        .map(|(index, (field, array))| Ok((key(index, field.name()), json(field, array)?)));
    let mut columns = columns.collect::<Result<Vec<_>, Failure>>()?;
    let (open, close): (&[u8], &[u8]) = if format == Format::Json {
        (b",\n{", b"}")
    } else {
        (b"{", b"}\n")
    };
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
