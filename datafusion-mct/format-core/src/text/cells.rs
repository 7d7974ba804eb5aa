//! A column's values, as the text writers walk them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Fields};
use mct_common::error::Result;
use mct_common::types::ColumnType;

use crate::value::arrow_types::{is_binary, plain_type};
use crate::value::{Spelling, ValueRules, conform};

/// A column's values, ready to be written one at a time.
pub struct Cells<'a> {
    pub array: &'a dyn Array,
    pub shape: Shape<'a>,
    /// The rules of the table that will read them back.
    pub rules: &'a ValueRules,
}

/// A column of a table, or a member of a struct.
pub struct NamedCells<'a> {
    pub name: &'a str,
    pub cells: Cells<'a>,
}

/// What is in each value. The [`entries`] between two offsets are one row's.
pub enum Shape<'a> {
    Scalar(Spelling<'a>),
    List {
        offsets: &'a [i32],
        items: Box<Cells<'a>>,
    },
    Map {
        offsets: &'a [i32],
        keys: Box<Cells<'a>>,
        values: Box<Cells<'a>>,
    },
    Struct(Vec<NamedCells<'a>>),
}

impl<'a> Cells<'a> {
    pub(super) fn new(array: &'a dyn Array, rules: &'a ValueRules) -> Result<Self> {
        let inner = |array: &'a ArrayRef| Self::new(array, rules).map(Box::new);
        let shape = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Shape::List {
                    offsets: list.value_offsets(),
                    items: inner(list.values())?,
                }
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map {
                    offsets: map.value_offsets(),
                    keys: inner(map.keys())?,
                    values: inner(map.values())?,
                }
            }
            DataType::Struct(fields) => {
                Shape::Struct(Self::named(fields, array.as_struct().columns(), rules)?)
            }
            _ => Shape::Scalar(Spelling::for_table(array, rules)?),
        };
        Ok(Self {
            array,
            shape,
            rules,
        })
    }

    pub(super) fn named(
        fields: &'a Fields,
        columns: &'a [ArrayRef],
        rules: &'a ValueRules,
    ) -> Result<Vec<NamedCells<'a>>> {
        let mut named = Vec::new();
        for (field, column) in fields.iter().zip(columns) {
            named.push(NamedCells {
                name: field.name(),
                cells: Self::new(column, rules)?,
            });
        }
        Ok(named)
    }
}

/// Where one row of a list or a map has its items.
#[inline]
pub fn entries(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// Converts a column of an application's own type to one of those that [`Cells`] knows.
pub(super) fn writable(array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef> {
    let ColumnType::Arrow(data_type) = kind else {
        return Ok(Arc::clone(array));
    };
    let plain = plain_type(data_type, |scalar| match scalar {
        // An array of this type has no NULL flags.
        DataType::Null => DataType::Utf8,
        _ if is_binary(scalar) => DataType::Binary,
        _ => scalar.clone(),
    });
    conform(array, &ColumnType::Arrow(plain), &Arc::default())
}

/// Replaces the bytes from `start` on with their Base64, which is how Hive writes BINARY.
pub fn encode_base64(out: &mut Vec<u8>, start: usize) {
    let encoded = BASE64_STANDARD.encode(out.split_off(start));
    out.extend_from_slice(encoded.as_bytes());
}

/// Reads BINARY as Hive does: text that isn't Base64 is taken as it is.
pub fn decode_base64(text: &[u8]) -> Cow<'_, [u8]> {
    BASE64_STANDARD.decode(text).map_or(text.into(), Cow::Owned)
}
