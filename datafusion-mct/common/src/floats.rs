//! SQL's order of floats: every NaN is one value, above all others, and the two zeros are equal.
//!
//! Arrow compares bits, which gives that order once each NaN is the positive one and each zero is
//! 0.0.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, make_array};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::Result;

/// The name of the SQL function that applies [`comparable`].
pub const COMPARABLE: &str = "mct_comparable";

/// `f32` or `f64`.
pub trait Float: Copy {
    /// The one NaN for any NaN, and 0.0 for either zero.
    fn comparable(self) -> Self;
}

impl Float for f32 {
    fn comparable(self) -> Self {
        // Adding 0.0 changes only -0.0.
        if self.is_nan() { Self::NAN } else { self + 0.0 }
    }
}

impl Float for f64 {
    fn comparable(self) -> Self {
        if self.is_nan() { Self::NAN } else { self + 0.0 }
    }
}

/// Whether a type holds floats, at any depth.
pub fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Float32 | DataType::Float64 => true,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => has_floats(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        _ => false,
    }
}

/// The same values, with one NaN and one zero at every depth.
pub fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float32 => of_primitive(values.as_primitive::<Float32Type>()),
        DataType::Float64 => of_primitive(values.as_primitive::<Float64Type>()),
        nested if has_floats(nested) => {
            let data = values.to_data();
            let mut children = Vec::new();
            for child in data.child_data() {
                children.push(comparable(&make_array(child.clone()))?.to_data());
            }
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => Arc::clone(values),
    })
}

fn of_primitive<T: ArrowPrimitiveType<Native: Float>>(values: &PrimitiveArray<T>) -> ArrayRef {
    Arc::new(values.unary::<_, T>(Float::comparable))
}
