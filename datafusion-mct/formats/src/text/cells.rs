//! A column's values, as the text writers walk them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Fields};
use mct_common::error::Result;
use mct_common::types::ColumnType;

use crate::options::ValueRules;
use crate::value::arrow_types::{is_binary, plain_type};
use crate::value::{Spelling, conform};

/// A column's values, ready to be written one at a time.
pub(super) struct Cells<'a> {
    pub array: &'a dyn Array,
    /// Whether JSON spells bytes as Arrow does.
    pub follows_arrow: bool,
    pub shape: Shape<'a>,
}

pub(super) enum Shape<'a> {
    Scalar(Spelling<'a>),
    List(&'a [i32], Box<Cells<'a>>),
    Map(&'a [i32], Box<[Cells<'a>; 2]>),
    Struct(Vec<(&'a str, Cells<'a>)>),
}

impl<'a> Cells<'a> {
    pub fn new(array: &'a dyn Array, rules: &'a ValueRules) -> Result<Self> {
        let shape = match array.data_type() {
            DataType::List(_) => Shape::List(
                array.as_list::<i32>().value_offsets(),
                Box::new(Self::new(array.as_list::<i32>().values(), rules)?),
            ),
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(
                    map.value_offsets(),
                    Box::new([
                        Self::new(map.keys(), rules)?,
                        Self::new(map.values(), rules)?,
                    ]),
                )
            }
            DataType::Struct(fields) => {
                Shape::Struct(Self::named(fields, array.as_struct().columns(), rules)?)
            }
            _ => Shape::Scalar(Spelling::for_table(array, rules)?),
        };
        Ok(Self {
            array,
            shape,
            follows_arrow: rules.follows_arrow,
        })
    }

    pub fn named(
        fields: &'a Fields,
        columns: &'a [Arc<dyn Array>],
        rules: &'a ValueRules,
    ) -> Result<Vec<(&'a str, Self)>> {
        fields
            .iter()
            .zip(columns)
            .map(|(field, column)| Ok((field.name().as_str(), Self::new(column, rules)?)))
            .collect()
    }
}

pub(super) fn entries(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub(super) fn encode_base64(out: &mut Vec<u8>, start: usize) {
    use base64::Engine;
    let encoded = base64::prelude::BASE64_STANDARD.encode(out.split_off(start));
    out.extend_from_slice(encoded.as_bytes());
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
