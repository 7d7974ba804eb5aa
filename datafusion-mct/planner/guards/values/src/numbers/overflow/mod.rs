//! DataFusion's integers wrap, and its decimals outgrow their digits.
//!
//! Arithmetic that could overflow becomes a function that gives the right value or an error.

mod operators;
mod sum;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

pub(crate) use self::operators::is_checked;

pub const HOOKS: &[Hook] = &[
    // Constants are folded by the optimizer, which also makes arithmetic of its own.
    Hook::Expression(ExprStage::Coerced, check_arithmetic),
    Hook::Expression(ExprStage::Optimized, check_arithmetic),
    // The optimizer knows DataFusion's SUM by name.
    Hook::Expression(ExprStage::Optimized, sum::check),
    Hook::Functions(operators::functions),
    Hook::Aggregates(sum::functions),
];

fn check_arithmetic(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    match expr {
        // The simplifier would also take this for a bitwise NOT.
        Expr::Negative(operand) if type_of(&operand, context.schema).is_integer() => {
            let zero = ScalarValue::new_zero(&operand.get_type(context.schema)?)?;
            let difference = check_arithmetic(lit(zero) - *operand, context)?;
            Ok(Transformed::yes(difference.data))
        }
        Expr::BinaryExpr(binary) if may_overflow(&binary, context.schema)? => {
            Ok(Transformed::yes(operators::checked(binary)))
        }
        other => Ok(Transformed::no(other)),
    }
}

/// A parameter has no type yet. Its plan is analyzed again once it has.
fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).unwrap_or(DataType::Null)
}

fn may_overflow(binary: &BinaryExpr, schema: &DFSchema) -> Result<bool> {
    if !operators::is_arithmetic(binary.op) {
        return Ok(false);
    }
    let right = type_of(&binary.right, schema);
    if !right.is_integer() && !right.is_decimal() {
        return Ok(false);
    }
    // The rest of a chain joins its call, whose type would be slow to find at each link.
    if is_checked(&binary.left) {
        return Ok(true);
    }
    let left = type_of(&binary.left, schema);
    if right.is_integer() {
        return Ok(left == right && integers_may_overflow(binary, &right, schema));
    }
    if !left.is_decimal() {
        return Ok(false);
    }
    // The simplifier makes `x % 1` zero, and `x * 0` a zero of the wrong scale.
    let is_misjudged = match binary.op {
        Operator::Modulo | Operator::Multiply => {
            !binary.left.nullable(schema)? && !binary.right.nullable(schema)?
        }
        _ => false,
    };
    let result = operators::result_type(&left, binary.op, &right)?;
    Ok(is_misjudged || has_all_digits(&result))
}

fn integers_may_overflow(binary: &BinaryExpr, data_type: &DataType, schema: &DFSchema) -> bool {
    match binary.op {
        // Arrow checks these itself.
        Operator::Divide | Operator::Modulo => false,
        _ if data_type.is_unsigned_integer() => true,
        _ => bits_of_result(binary, schema).is_none_or(|bits| bits >= bits_of_type(data_type)),
    }
}

/// No integer of the type is further from zero than two to this power.
fn bits_of_type(data_type: &DataType) -> u32 {
    let width = data_type.primitive_width().unwrap_or(size_of::<i128>()) as u32;
    width * u8::BITS - u32::from(data_type.is_signed_integer())
}

/// The same bound for an expression. An INT that meets a literal becomes a BIGINT with room to spare.
fn bits_of_value(expr: &Expr, schema: &DFSchema) -> u32 {
    let known = match expr {
        Expr::Literal(value, _) => match value.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(Some(value))) => {
                Some(i64::BITS - value.unsigned_abs().leading_zeros())
            }
            _ => None,
        },
        Expr::Cast(cast) if type_of(&cast.expr, schema).is_integer() => {
            Some(bits_of_value(&cast.expr, schema))
        }
        Expr::BinaryExpr(binary) => bits_of_result(binary, schema),
        _ => None,
    };
    known.unwrap_or_else(|| bits_of_type(&type_of(expr, schema)))
}

fn bits_of_result(binary: &BinaryExpr, schema: &DFSchema) -> Option<u32> {
    let bits = |operand| bits_of_value(operand, schema);
    match binary.op {
        Operator::Plus | Operator::Minus => Some(bits(&binary.left).max(bits(&binary.right)) + 1),
        Operator::Multiply => Some(bits(&binary.left) + bits(&binary.right)),
        _ => None,
    }
}

/// Whether a decimal's type is as wide as can be. Any narrower result has been given room enough.
fn has_all_digits(data_type: &DataType) -> bool {
    match *data_type {
        DataType::Decimal32(precision, _) => precision == Decimal32Type::MAX_PRECISION,
        DataType::Decimal64(precision, _) => precision == Decimal64Type::MAX_PRECISION,
        DataType::Decimal128(precision, _) => precision == Decimal128Type::MAX_PRECISION,
        DataType::Decimal256(precision, _) => precision == Decimal256Type::MAX_PRECISION,
        _ => false,
    }
}

fn out_of_range(what: &str, data_type: &DataType) -> DataFusionError {
    exec_datafusion_err!("Arithmetic overflow: {what} is out of range for {data_type}")
}

/// Fails if a decimal has more digits than its type. It would be printed and stored without them.
fn check_digits(values: &dyn Array, what: &str) -> Result<()> {
    fn fits<T: DecimalType>(values: &dyn Array, precision: u8) -> bool {
        let mut values = values.as_primitive::<T>().iter().flatten();
        values.all(|value| T::is_valid_decimal_precision(value, precision))
    }
    let all_fit = match *values.data_type() {
        DataType::Decimal32(precision, _) => fits::<Decimal32Type>(values, precision),
        DataType::Decimal64(precision, _) => fits::<Decimal64Type>(values, precision),
        DataType::Decimal128(precision, _) => fits::<Decimal128Type>(values, precision),
        DataType::Decimal256(precision, _) => fits::<Decimal256Type>(values, precision),
        _ => true,
    };
    if all_fit {
        Ok(())
    } else {
        Err(out_of_range(what, values.data_type()))
    }
}
