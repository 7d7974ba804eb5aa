//! Arithmetic as a function that fails where it would overflow.
//!
//! `a + b * 2 - c` becomes `mct_arithmetic('+ -', a, mct_arithmetic('*', b, 2), c)`. A chain is one
//! call, since DataFusion's planning is cubic in the depth of calls.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, downcast_integer,
};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, internal_err, plan_datafusion_err, plan_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr_common::datum::apply;
use mct_guard_core::scalar_patch::of_arrays;

use super::check_digits;

const NAME: &str = "mct_arithmetic";

const OPERATORS: [(Operator, &str); 7] = [
    (Operator::Plus, "+"),
    (Operator::Minus, "-"),
    (Operator::Multiply, "*"),
    (Operator::Divide, "/"),
    (Operator::Modulo, "%"),
    (Operator::BitwiseShiftLeft, "<<"),
    (Operator::BitwiseShiftRight, ">>"),
];

static FUNCTION: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(Checked(Signature::variadic_any(Volatility::Immutable)).into()));

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    vec![Arc::clone(&FUNCTION)]
}

/// Whether it is a call of this function.
pub(crate) fn is_checked(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Checked>())
}

pub(super) fn is_arithmetic(operator: Operator) -> bool {
    OPERATORS.iter().any(|(known, _)| *known == operator)
}

/// The call that stands for an operator.
pub(super) fn checked(BinaryExpr { left, op, right }: BinaryExpr) -> Expr {
    let mut left = *left;
    if is_checked(&left)
        && let Expr::ScalarFunction(call) = &mut left
        && let Some(Expr::Literal(ScalarValue::Utf8(Some(symbols)), _)) = call.args.first_mut()
    {
        symbols.push_str(&format!(" {op}"));
        call.args.push(*right);
        return left;
    }
    FUNCTION.call(vec![lit(op.to_string()), left, *right])
}

/// The operators that a call's first argument lists.
fn operators(symbols: Option<&ScalarValue>) -> Result<Vec<Operator>> {
    let symbols = symbols.and_then(ScalarValue::try_as_str).flatten();
    let known = |symbol| OPERATORS.iter().find(|(_, known)| *known == symbol);
    let operators = symbols.and_then(|symbols| {
        symbols
            .split(' ')
            .map(|symbol| Some(known(symbol)?.0))
            .collect()
    });
    operators.ok_or_else(|| plan_datafusion_err!("{NAME} takes a list of operators first"))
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

/// Applies operators from left to right, to integers of one type or to decimals.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Signature);

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {NAME} depends on its operators")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let [_, first, rest @ ..] = args.arg_fields else {
            return plan_err!("{NAME} takes operators and their operands");
        };
        let mut data_type = first.data_type().clone();
        for (operator, operand) in operators(args.scalar_arguments[0])?.into_iter().zip(rest) {
            data_type = result_type(&data_type, operator, operand.data_type())?;
        }
        let is_nullable = args.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Arc::new(Field::new(NAME, data_type, is_nullable)))
    }

    /// So a filter on the result still turns an outer join into an inner one.
    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut args = args.args.into_iter();
        let (Some(ColumnarValue::Scalar(symbols)), Some(mut result)) = (args.next(), args.next())
        else {
            return internal_err!("{NAME} takes operators and their operands");
        };
        for (operator, operand) in operators(Some(&symbols))?.into_iter().zip(args) {
            result = evaluate(result, operator, operand)?;
        }
        Ok(result)
    }
}

fn evaluate(
    left: ColumnarValue,
    operator: Operator,
    right: ColumnarValue,
) -> Result<ColumnarValue> {
    let kernel = match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Divide => numeric::div,
        Operator::Modulo => numeric::rem,
        _ => return of_arrays(&[left, right], |arrays| shift(arrays, operator)),
    };
    let result = apply(&left, &right, kernel)?;
    match &result {
        ColumnarValue::Array(values) => check_digits(values, "a result")?,
        ColumnarValue::Scalar(value) => check_digits(&value.to_array()?, "a result")?,
    }
    Ok(result)
}

/// DataFusion shifts by the distance modulo the type's width, and drops the bits that leave.
fn shift(arrays: &[ArrayRef], operator: Operator) -> Result<ArrayRef> {
    if arrays[0].data_type() != arrays[1].data_type() {
        return internal_err!("the operands of a shift differ in type");
    }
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
