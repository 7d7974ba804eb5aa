//! SQL's order of floats: every NaN is one value, above all others, and the two zeros are equal.
//!
//! Arrow compares bits, which gives that order once each NaN is the positive one and each zero is
//! 0.0.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::Result;

use crate::nested::{has_scalar, map_scalars};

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

fn is_float(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Float32 | DataType::Float64)
}

/// Whether a type holds floats, at any depth.
pub fn has_floats(data_type: &DataType) -> bool {
    has_scalar(data_type, is_float)
}

/// The same values, with one NaN and one zero at every depth.
pub fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    map_scalars(values, is_float, |floats| {
        Ok(match floats.data_type() {
            DataType::Float32 => of_primitive(floats.as_primitive::<Float32Type>()),
            _ => of_primitive(floats.as_primitive::<Float64Type>()),
        })
    })
}

fn of_primitive<T: ArrowPrimitiveType<Native: Float>>(values: &PrimitiveArray<T>) -> ArrayRef {
    Arc::new(values.unary::<_, T>(Float::comparable))
}
