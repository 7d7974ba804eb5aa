//! Keeps a decimal's digits. DataFusion reads `0.1` as a DOUBLE, and turns a DOUBLE that meets a decimal
//! into a decimal with binary noise, so that a stored 129.99 would not equal `129.99`.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo};
use itertools::Itertools;

/// The digits, precision and scale of a number that is written without an exponent, if a decimal holds it.
fn as_decimal(text: &str) -> Option<(i128, u8, i8)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    let digits = format!("{whole}{fraction}").parse().ok().filter(|_| precision <= DECIMAL128_MAX_PRECISION.into())?;
    Some((digits, precision as u8, fraction.len() as i8))
}

/// The text of a number, with its sign.
pub(super) fn number_in(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, false), .. }) => Some(text.clone()),
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => {
            number_in(expr).filter(|text| !text.starts_with('-')).map(|text| format!("-{text}"))
        }
        _ => None,
    }
}

pub(super) fn cast_of(expr: ast::Expr, data_type: ast::DataType) -> ast::Expr {
    ast::Expr::Cast { kind: ast::CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

/// A number as text, which reaches a decimal without passing through floating point.
pub(super) fn quote_number(expr: &mut ast::Expr) {
    if let Some(text) = number_in(expr).filter(|text| as_decimal(text).is_some()) {
        *expr = ast::Expr::value(ast::Value::SingleQuotedString(text));
    }
}

/// Keeps the digits of a literal that is cast to a decimal, is compared, or is a whole number.
///
/// In arithmetic a fraction stays a DOUBLE, because a quotient of decimals keeps few digits.
pub(super) fn exact_literals(expr: &mut ast::Expr) {
    use ast::{BinaryOperator as O, DataType as Sql, Expr as E};
    match expr {
        E::Cast { expr, data_type: Sql::Decimal(_) | Sql::Numeric(_), .. } => quote_number(expr),
        E::BinaryOp { left, op: O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::Spaceship, right }
        | E::IsDistinctFrom(left, right)
        | E::IsNotDistinctFrom(left, right) => [left, right].into_iter().for_each(|side| widen_long(side)),
        E::Between { low, high, .. } => [low, high].into_iter().for_each(|end| widen_long(end)),
        E::InList { list, .. } => list.iter_mut().for_each(widen_long),
        E::Value(_) if number_in(expr).is_some_and(|text| !text.contains('.')) => widen_long(expr),
        _ => {}
    }
}

/// Makes a number a decimal if it has more digits than a DOUBLE keeps.
fn widen_long(expr: &mut ast::Expr) {
    let Some(text) = number_in(expr).filter(|text| text.trim_start_matches('-').parse::<u64>().is_err()) else {
        return;
    };
    let as_double = text.parse::<f64>().ok().and_then(|double| as_decimal(&double.to_string()));
    if let Some((_, precision, scale)) = as_decimal(&text).filter(|exact| Some(*exact) != as_double) {
        let quoted = ast::Expr::value(ast::Value::SingleQuotedString(text));
        *expr =
            cast_of(quoted, ast::DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into())));
    }
}

fn is(operand: &Expr, test: fn(&DataType) -> bool, schema: &DFSchema) -> bool {
    operand.get_type(schema).is_ok_and(|found| test(&found))
}

fn exact(operand: &Expr) -> Option<(i128, u8, i8)> {
    let Expr::Literal(ScalarValue::Float64(Some(double)), _) = operand else { return None };
    as_decimal(&double.to_string())
}

/// Literals that are compared with a decimal become decimals. Beside any other float, decimals become floats.
pub(super) fn compare_exactly(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    let floats = operands.iter().filter(|operand| is(operand, DataType::is_floating, schema)).collect_vec();
    if floats.is_empty() || !operands.iter().any(|operand| is(operand, DataType::is_decimal, schema)) {
        return false;
    }
    let widest =
        floats.iter().filter(|float| exact(float).is_none()).filter_map(|float| float.get_type(schema).ok()).max();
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
    let fits =
        |&(_, precision, scale): &(i128, u8, i8)| scale <= SCALE && precision as i8 - scale <= PRECISION as i8 - SCALE;
    let has_decimal = operands.iter().any(|operand| is(operand, DataType::is_decimal, schema));
    let mut changed = false;
    for operand in operands.iter_mut().filter(|_| has_decimal) {
        if let Some((digits, _, scale)) = exact(operand).filter(fits) {
            let digits = digits * 10_i128.pow((SCALE - scale) as u32);
            (**operand, changed) = (lit(ScalarValue::Decimal128(Some(digits), PRECISION, SCALE)), true);
        }
    }
    changed
}
