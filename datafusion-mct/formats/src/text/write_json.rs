//! Writes rows of JSON, in the spellings that Spark and Hive read.

use std::io::Write;

use datafusion::arrow::datatypes::DataType;
use mct_common::error::{Result, bail};

use super::cells::{Cells, Shape, encode_base64, entries};

pub(super) fn object(members: &[(&str, Cells<'_>)], row: usize, out: &mut Vec<u8>) -> Result<()> {
    enclose(*b"{}", members, out, |(name, cells), out| {
        serde_json::to_writer(&mut *out, name)?;
        out.push(b':');
        value(cells, row, false, out)
    })
}

fn enclose<T>(
    marks: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(marks[0]);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out)?;
    }
    out.push(marks[1]);
    Ok(())
}

fn value(cells: &Cells<'_>, row: usize, is_key: bool, out: &mut Vec<u8>) -> Result<()> {
    match &cells.shape {
        _ if cells.array.is_null(row) => out.extend_from_slice(b"null"),
        Shape::Scalar(spelling) => {
            let (start, data_type) = (out.len(), cells.array.data_type());
            spelling.write(row, out)?;
            if *data_type == DataType::Binary && (!is_key || cells.follows_arrow) {
                if cells.follows_arrow {
                    for byte in out.split_off(start) {
                        write!(out, "{byte:02x}")?;
                    }
                } else {
                    encode_base64(out, start);
                }
            }
            let is_number = data_type.is_numeric() && out.last().is_some_and(u8::is_ascii_digit);
            if is_key || !(is_number || *data_type == DataType::Boolean) {
                let text = out.split_off(start);
                let Ok(text) = simdutf8::basic::from_utf8(&text) else {
                    bail!(
                        BadData,
                        "a map's BINARY key is not valid text, so JSON can't hold it"
                    );
                };
                serde_json::to_writer(out, text)?;
            }
        }
        Shape::List(offsets, items) => enclose(*b"[]", entries(offsets, row), out, |item, out| {
            value(items, item, false, out)
        })?,
        Shape::Map(offsets, pair) => enclose(*b"{}", entries(offsets, row), out, |entry, out| {
            value(&pair[0], entry, true, out)?;
            out.push(b':');
            value(&pair[1], entry, false, out)
        })?,
        Shape::Struct(members) => object(members, row, out)?,
    }
    Ok(())
}
