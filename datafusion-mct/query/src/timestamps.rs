//! Keeps timestamps out of nanoseconds, which end in the year 2262, unless they were declared so.

use datafusion::sql::sqlparser::ast;

/// The digits after the second, which is how SQL names a timestamp's unit.
pub(super) const MILLISECOND_DIGITS: u64 = 3;
pub(super) const MICROSECOND_DIGITS: u64 = 6;

/// Gives `TIMESTAMP '..'` and `CAST('..' AS TIMESTAMP)` the unit of a TIMESTAMP column, which is
/// microseconds, if that loses no digit.
pub(super) fn widen_literal(expr: &mut ast::Expr) {
    let (data_type, value) = match expr {
        ast::Expr::TypedString(typed) => (&mut typed.data_type, &typed.value.value),
        ast::Expr::Cast {
            data_type, expr, ..
        } => match &**expr {
            ast::Expr::Value(value) => (data_type, &value.value),
            _ => return,
        },
        _ => return,
    };
    if let ast::DataType::Timestamp(precision @ None, _) = data_type
        && let ast::Value::SingleQuotedString(text) = value
        && fraction_digits(text) <= MICROSECOND_DIGITS
    {
        *precision = Some(MICROSECOND_DIGITS);
    }
}

fn fraction_digits(timestamp: &str) -> u64 {
    let (_, fraction) = timestamp.split_once('.').unwrap_or_default();
    fraction.bytes().take_while(u8::is_ascii_digit).count() as u64
}
