//! Arithmetic operators as functions that fail where they would overflow.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, downcast_integer,
};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::{
    ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

use super::check_digits;
use crate::guards::scalar_patch::of_arrays;

const NAMES: [(Operator, &str); 7] = [
    (Operator::Plus, "mct_add"),
    (Operator::Minus, "mct_subtract"),
    (Operator::Multiply, "mct_multiply"),
    (Operator::Divide, "mct_divide"),
    (Operator::Modulo, "mct_remainder"),
    (Operator::BitwiseShiftLeft, "mct_shift_left"),
    (Operator::BitwiseShiftRight, "mct_shift_right"),
];

static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; NAMES.len()]> = LazyLock::new(|| {
    NAMES.map(|(operator, name)| {
        Arc::new(ScalarUDF::from(Checked {
            name,
            operator,
            signature: Signature::any(2, Volatility::Immutable),
        }))
    })
});

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    FUNCTIONS.to_vec()
}

/// Whether it is one of these functions.
pub(in crate::guards) fn is_checked(function: &ScalarUDF) -> bool {
    function.inner().is::<Checked>()
}

pub(super) fn function_for(operator: Operator) -> Option<&'static ScalarUDF> {
    let at = NAMES.iter().position(|(known, _)| *known == operator)?;
    Some(&FUNCTIONS[at])
}

pub(super) fn result_type(
    left: &DataType,
    operator: Operator,
    right: &DataType,
) -> Result<DataType> {
    if left.is_integer() {
        return Ok(left.clone());
    }
    BinaryTypeCoercer::new(left, &operator, right).get_result_type()
}

/// An operator on two integers of one type, or on two decimals.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: &'static str,
    operator: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        result_type(&types[0], self.operator, &types[1])
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let [left, right] = args.arg_fields else {
            return internal_err!("{} takes two arguments", self.name);
        };
        let data_type = result_type(left.data_type(), self.operator, right.data_type())?;
        let is_nullable = left.is_nullable() || right.is_nullable();
        Ok(Arc::new(Field::new(self.name, data_type, is_nullable)))
    }

    /// So a filter on the result still turns an outer join into an inner one.
    fn is_strict(&self) -> bool {
        true
    }

    fn evaluate_bounds(&self, inputs: &[&Interval]) -> Result<Interval> {
        let types: Vec<_> = inputs.iter().map(|input| input.data_type()).collect();
        Interval::make_unbounded(&self.return_type(&types).unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            Operator::Divide => numeric::div,
            Operator::Modulo => numeric::rem,
            _ => return of_arrays(&args.args, |arrays| shift(arrays, self.operator)),
        };
        let result = apply(&args.args[0], &args.args[1], kernel)?;
        match &result {
            ColumnarValue::Array(values) => check_digits(values, "a result")?,
            ColumnarValue::Scalar(value) => check_digits(&value.to_array()?, "a result")?,
        }
        Ok(result)
    }
}

/// DataFusion shifts by the distance modulo the type's width, and drops the bits that leave.
fn shift(arrays: &[ArrayRef], operator: Operator) -> Result<ArrayRef> {
    macro_rules! of_type {
        ($type:ty) => {
            shift_each::<$type>(&arrays[0], &arrays[1], operator)
        };
    }
    downcast_integer! {
        arrays[0].data_type() => (of_type),
        other => internal_err!("{other} can't be shifted"),
    }
}

fn shift_each<T>(values: &ArrayRef, distances: &ArrayRef, operator: Operator) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
{
    let width = i128::from(size_of::<T::Native>() as u32 * u8::BITS);
    let shift_one = |value: T::Native, distance: T::Native| {
        let number: i128 = value.into();
        let distance: i128 = distance.into();
        let is_within = (0..width).contains(&distance);
        let shifted = match operator {
            Operator::BitwiseShiftRight if is_within => Some(number >> distance),
            // As in DuckDB.
            Operator::BitwiseShiftRight => Some(0),
            _ if is_within => number.checked_mul(1 << distance),
            _ => (value.is_zero() && distance >= 0).then_some(0),
        };
        shifted
            .and_then(|shifted| T::Native::try_from(shifted).ok())
            .ok_or_else(|| ArrowError::ArithmeticOverflow(format!("{number} << {distance}")))
    };
    let values = values.as_primitive::<T>();
    let shifted: PrimitiveArray<T> = try_binary(values, distances.as_primitive::<T>(), shift_one)?;
    Ok(Arc::new(shifted))
}
