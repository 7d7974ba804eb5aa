//! Keeps a literal's digits. DataFusion reads `0.1` as a DOUBLE, which has too few for some.

use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo};
use mct_planner::guards::Decimal;

/// The text of a number, with its sign.
pub(super) fn number_in(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::Number(text, false),
            ..
        }) => Some(text.clone()),
        ast::Expr::UnaryOp {
            op: ast::UnaryOperator::Minus,
            expr,
        } => number_in(expr)
            .filter(|text| !text.starts_with('-'))
            .map(|text| format!("-{text}")),
        _ => None,
    }
}

pub(super) fn cast_of(expr: ast::Expr, data_type: ast::DataType) -> ast::Expr {
    ast::Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(expr),
        data_type,
        array: false,
        format: None,
    }
}

/// Turns a number into text, which reaches a decimal without passing through floating point.
pub(super) fn quote_number(expr: &mut ast::Expr) {
    if let Some(text) = number_in(expr).filter(|text| Decimal::parse(text).is_some()) {
        *expr = ast::Expr::value(ast::Value::SingleQuotedString(text));
    }
}

/// Keeps the digits of a literal that is cast to a decimal, is compared, or is a whole number.
///
/// In arithmetic a fraction stays a DOUBLE, because a quotient of decimals keeps few digits.
pub(super) fn exact_literals(expr: &mut ast::Expr) {
    use ast::{BinaryOperator as O, DataType as Sql, Expr as E};
    match expr {
        E::Cast {
            expr,
            data_type: Sql::Decimal(_) | Sql::Numeric(_),
            ..
        } => quote_number(expr),
        E::BinaryOp {
            left,
            op: O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::Spaceship,
            right,
        }
        | E::IsDistinctFrom(left, right)
        | E::IsNotDistinctFrom(left, right) => {
            widen_long(left);
            widen_long(right);
        }
        E::Between { low, high, .. } => {
            widen_long(low);
            widen_long(high);
        }
        E::InList { list, .. } => list.iter_mut().for_each(widen_long),
        E::Value(_) if number_in(expr).is_some_and(|text| !text.contains('.')) => widen_long(expr),
        E::AnyOp { right, .. } | E::AllOp { right, .. } => {
            if let E::Array(written) = &mut **right {
                written.elem.iter_mut().for_each(widen_long);
            }
        }
        _ => {}
    }
}

/// Makes a number a decimal if it has more digits than a DOUBLE keeps.
fn widen_long(expr: &mut ast::Expr) {
    let Some(text) = number_in(expr) else {
        return;
    };
    // DataFusion reads these as integers, which lose nothing.
    if text.trim_start_matches('-').parse::<u64>().is_ok() {
        return;
    }
    let double = text.parse::<f64>().ok();
    let through_double = double.and_then(|double| Decimal::parse(&double.to_string()));
    if Decimal::parse(&text) != through_double {
        make_decimal(expr);
    }
}

/// Makes a number a decimal, if one holds it.
pub(super) fn make_decimal(expr: &mut ast::Expr) {
    if let Some(text) = number_in(expr)
        && let Some(Decimal {
            precision, scale, ..
        }) = Decimal::parse(&text)
    {
        let quoted = ast::Expr::value(ast::Value::SingleQuotedString(text));
        *expr = cast_of(
            quoted,
            ast::DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
                precision.into(),
                scale.into(),
            )),
        );
    }
}

/// Whether it is a number with a fraction, and more than `most` significant digits.
pub(super) fn has_more_digits_than(expr: &ast::Expr, most: usize) -> bool {
    match number_in(expr).and_then(|text| Decimal::parse(&text)) {
        Some(decimal) => {
            decimal.scale > 0 && decimal.digits.unsigned_abs().to_string().len() > most
        }
        None => false,
    }
}
