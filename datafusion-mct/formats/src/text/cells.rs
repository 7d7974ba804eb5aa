//! A column's values, as the text writers walk them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Fields};
use mct_common::error::Result;

use crate::options::ValueRules;
use crate::value::Spelling;

/// A column's values, ready to be written one at a time.
pub(super) struct Cells<'a> {
    pub array: &'a dyn Array,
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
        Ok(Self { array, shape })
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
