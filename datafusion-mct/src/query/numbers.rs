//! Keeps a decimal's digits. DataFusion reads `0.1` as a DOUBLE, and turns a DOUBLE that meets a decimal
//! into a decimal with binary noise, so that a stored 129.99 would not equal `129.99`.

use datafusion::arrow::datatypes::DECIMAL128_MAX_PRECISION;
use datafusion::arrow::datatypes::DataType::{self, Float64};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo};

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

/// Makes a literal a decimal if it is cast to one, or has more digits than a DOUBLE keeps.
pub(super) fn exact_literal(expr: &mut ast::Expr) {
    use ast::DataType as Sql;
    if let ast::Expr::Cast { expr, data_type: Sql::Decimal(_) | Sql::Numeric(_), .. } = expr {
        return quote_number(expr);
    }
    let ast::Expr::Value(_) = expr else { return };
    let Some(text) = number_in(expr).filter(|text| text.parse::<u64>().is_err()) else { return };
    let as_double = text.parse::<f64>().ok().and_then(|double| as_decimal(&double.to_string()));
    if let Some((_, precision, scale)) = as_decimal(&text).filter(|exact| Some(*exact) != as_double) {
        let quoted = ast::Expr::value(ast::Value::SingleQuotedString(text));
        *expr = cast_of(quoted, Sql::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into())));
    }
}

/// Beside a decimal, literals become decimals. Compared with any other float, decimals become DOUBLE, as in Hive.
pub(super) fn keep_digits(operands: &mut [&mut Expr], is_compared: bool, schema: &DFSchema) -> bool {
    let is = |operand: &Expr, test: fn(&DataType) -> bool| operand.get_type(schema).is_ok_and(|found| test(&found));
    let exact = |operand: &Expr| match operand {
        Expr::Literal(ScalarValue::Float64(Some(double)), _) => as_decimal(&double.to_string()),
        _ => None,
    };
    let floats: Vec<_> =
        operands.iter().filter(|operand| is(operand, DataType::is_floating)).map(|operand| exact(operand)).collect();
    if floats.is_empty() || !operands.iter().any(|operand| is(operand, DataType::is_decimal)) {
        return false;
    }
    let as_doubles = is_compared && floats.contains(&None);
    for operand in operands {
        match exact(operand) {
            _ if as_doubles && is(operand, DataType::is_decimal) => **operand = cast(std::mem::take(operand), Float64),
            Some((digits, precision, scale)) if !as_doubles => {
                **operand = lit(ScalarValue::Decimal128(Some(digits), precision, scale))
            }
            _ => {}
        }
    }
    true
}
