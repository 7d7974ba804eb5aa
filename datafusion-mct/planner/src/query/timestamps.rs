//! Keeps timestamps out of nanoseconds, which end in the year 2262, unless they were declared so.

use datafusion::sql::sqlparser::ast;

/// Makes `TIMESTAMP '..'` and `CAST('..' AS TIMESTAMP)` microseconds, as a TIMESTAMP column is, if that loses no digit.
pub fn widen_literal(expr: &mut ast::Expr) {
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
    if let (ast::DataType::Timestamp(precision @ None, _), ast::Value::SingleQuotedString(text)) =
        (data_type, value)
        && text.split_once('.').is_none_or(|(_, fraction)| {
            fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6
        })
    {
        *precision = Some(6);
    }
}
