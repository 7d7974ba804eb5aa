//! Writes rows of JSON, in the spellings that Spark and Hive read, or under an Arrow schema in
//! Arrow's.

use std::io::Write;

use datafusion::arrow::datatypes::DataType;
use mct_common::error::{Result, bail};
use mct_format_core::text::{Cells, NamedCells, Shape, encode_base64, entries};

/// Where a value stands.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A map's key, which must be a string.
    Key,
    Value,
}

/// Appends a row, or a struct.
pub fn write_object(members: &[NamedCells<'_>], row: usize, out: &mut Vec<u8>) -> Result<()> {
    write_enclosed(*b"{}", members, out, |member, out| {
        serde_json::to_writer(&mut *out, member.name)?;
        out.push(b':');
        write_value(&member.cells, row, Role::Value, out)
    })
}

/// Appends items between two brackets, with commas.
fn write_enclosed<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write_item: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(item, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_value(cells: &Cells<'_>, row: usize, role: Role, out: &mut Vec<u8>) -> Result<()> {
    if cells.array.is_null(row) {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    match &cells.shape {
        Shape::Scalar(spelling) => {
            let start = out.len();
            spelling.write(row, out)?;
            encode_scalar(cells, role, start, out)
        }
        Shape::List { offsets, items } => {
            write_enclosed(*b"[]", entries(offsets, row), out, |item, out| {
                write_value(items, item, Role::Value, out)
            })
        }
        Shape::Map {
            offsets,
            keys,
            values,
        } => write_enclosed(*b"{}", entries(offsets, row), out, |entry, out| {
            write_value(keys, entry, Role::Key, out)?;
            out.push(b':');
            write_value(values, entry, Role::Value, out)
        }),
        Shape::Struct(members) => write_object(members, row, out),
    }
}

/// Turns the text from `start` on into JSON.
fn encode_scalar(cells: &Cells<'_>, role: Role, start: usize, out: &mut Vec<u8>) -> Result<()> {
    let data_type = cells.array.data_type();
    if *data_type == DataType::Binary {
        if cells.rules.follows_arrow {
            for byte in out.split_off(start) {
                write!(out, "{byte:02x}")?;
            }
        } else if role == Role::Value {
            encode_base64(out, start);
        }
    }
    // NaN and Infinity are no numbers in JSON.
    let is_number = data_type.is_numeric() && out.last().is_some_and(u8::is_ascii_digit);
    if role == Role::Value && (is_number || *data_type == DataType::Boolean) {
        return Ok(());
    }
    let text = out.split_off(start);
    let Ok(text) = simdutf8::basic::from_utf8(&text) else {
        bail!(
            BadData,
            "a map's BINARY key is not valid text, so JSON can't hold it"
        );
    };
    Ok(serde_json::to_writer(out, text)?)
}
