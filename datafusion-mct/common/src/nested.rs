//! Reaches the scalars inside lists, maps and structs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, make_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

/// Whether a type is a scalar that passes a test, or holds one at any depth.
pub fn has_scalar(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => has_scalar(item.data_type(), test),
        DataType::Struct(fields) => fields
            .iter()
            .any(|field| has_scalar(field.data_type(), test)),
        scalar => test(scalar),
    }
}

/// Changes the scalars whose type passes a test, at every depth. They must keep that type.
pub fn map_scalars(
    values: &ArrayRef,
    test: fn(&DataType) -> bool,
    change: fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    if test(values.data_type()) {
        return change(values);
    }
    if !has_scalar(values.data_type(), test) {
        return Ok(Arc::clone(values));
    }
    let data = values.to_data();
    let mut children = Vec::new();
    for child in data.child_data() {
        children.push(map_scalars(&make_array(child.clone()), test, change)?.to_data());
    }
    Ok(make_array(
        data.into_builder().child_data(children).build()?,
    ))
}
