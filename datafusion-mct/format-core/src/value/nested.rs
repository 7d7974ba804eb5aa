//! Makes arrays of lists and maps, with the field names that Hive's types have here.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field};
use mct_common::error::{Error, Result, bail, error};
use mct_common::types::ColumnType;

pub fn list_array(
    offsets: OffsetBuffer<i32>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
}

pub fn map_array(
    offsets: OffsetBuffer<i32>,
    keys: ArrayRef,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if keys.null_count() > 0 {
        return Err(null_key_error());
    }
    let field = ColumnType::map_entries(keys.data_type().clone(), values.data_type().clone());
    let DataType::Struct(pair) = field.data_type() else {
        bail!(Internal, "a map's entries are a struct");
    };
    let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(
        field, offsets, entries, nulls, false,
    )?))
}

pub(super) fn null_key_error() -> Error {
    error!(
        BadData,
        "a map has a key that is NULL or doesn't fit its type"
    )
}
