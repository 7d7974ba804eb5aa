//! DataFusion turns a DOUBLE that meets a decimal into a decimal with binary noise, so a stored 129.99 would not equal `129.99`.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use itertools::Itertools;

/// The digits, precision and scale of a number that is written without an exponent, if a decimal holds it.
pub fn as_decimal(text: &str) -> Option<(i128, u8, i8)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    let digits = format!("{whole}{fraction}")
        .parse()
        .ok()
        .filter(|_| precision <= DECIMAL128_MAX_PRECISION.into())?;
    Some((digits, precision as u8, fraction.len() as i8))
}

fn is(operand: &Expr, test: fn(&DataType) -> bool, schema: &DFSchema) -> bool {
    operand.get_type(schema).is_ok_and(|found| test(&found))
}

fn exact(operand: &Expr) -> Option<(i128, u8, i8)> {
    let Expr::Literal(ScalarValue::Float64(Some(double)), _) = operand else {
        return None;
    };
    as_decimal(&double.to_string())
}

/// Literals that are compared with a decimal become decimals. Beside any other float, decimals become floats.
pub(super) fn compare_exactly(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    let floats = operands
        .iter()
        .filter(|operand| is(operand, DataType::is_floating, schema))
        .collect_vec();
    if floats.is_empty()
        || !operands
            .iter()
            .any(|operand| is(operand, DataType::is_decimal, schema))
    {
        return false;
    }
    let widest = floats
        .iter()
        .filter(|float| exact(float).is_none())
        .filter_map(|float| float.get_type(schema).ok())
        .max();
    for operand in operands {
        match (&widest, exact(operand)) {
            (Some(float), _) if is(operand, DataType::is_decimal, schema) => {
                **operand = cast(std::mem::take(operand), float.clone())
            }
            (None, Some((digits, precision, scale))) => {
                **operand = lit(ScalarValue::Decimal128(Some(digits), precision, scale))
            }
            _ => {}
        }
    }
    true
}

/// Among results of which one is a decimal, literals get the type that DataFusion would give them, without the noise.
pub(super) fn choose_exactly(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    const PRECISION: u8 = 30;
    const SCALE: i8 = 15;
    let fits = |&(_, precision, scale): &(i128, u8, i8)| {
        scale <= SCALE && precision as i8 - scale <= PRECISION as i8 - SCALE
    };
    let has_decimal = operands
        .iter()
        .any(|operand| is(operand, DataType::is_decimal, schema));
    let mut changed = false;
    for operand in operands.iter_mut().filter(|_| has_decimal) {
        if let Some((digits, _, scale)) = exact(operand).filter(fits) {
            let digits = digits * 10_i128.pow((SCALE - scale) as u32);
            (**operand, changed) = (
                lit(ScalarValue::Decimal128(Some(digits), PRECISION, SCALE)),
                true,
            );
        }
    }
    changed
}
