//! Keeps timestamps out of nanoseconds, which end in the year 2262, unless they were declared so.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast;

/// Makes `TIMESTAMP '..'` and `CAST('..' AS TIMESTAMP)` microseconds, as a TIMESTAMP column is, if that loses no digit.
pub(crate) fn widen_literal(expr: &mut ast::Expr) {
    let (data_type, value) = match expr {
        ast::Expr::TypedString(typed) => (&mut typed.data_type, &typed.value.value),
        ast::Expr::Cast { data_type, expr, .. } => match &**expr {
            ast::Expr::Value(value) => (data_type, &value.value),
            _ => return,
        },
        _ => return,
    };
    if let (ast::DataType::Timestamp(precision @ None, _), ast::Value::SingleQuotedString(text)) = (data_type, value)
        && text.split_once('.').is_none_or(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6)
    {
        *precision = Some(6);
    }
}

/// Gives the strings, dates and constants that are compared with a timestamp its unit.
#[derive(Debug)]
pub(crate) struct TimestampUnits;

impl FunctionRewrite for TimestampUnits {
    fn name(&self) -> &str {
        "mct_timestamp_units"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator as O;
        let operands: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(
                    binary.op,
                    O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::IsDistinctFrom | O::IsNotDistinctFrom
                ) =>
            {
                vec![&mut binary.left, &mut binary.right]
            }
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(list) => std::iter::once(&mut *list.expr).chain(&mut list.list).collect(),
            _ => return Ok(Transformed::no(expr)),
        };
        let types: Vec<_> = operands.iter().map(|operand| operand.get_type(schema).ok()).collect();
        let is_coarse = |found: &DataType| {
            matches!(found, DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None))
        };
        let columns_first = (0..operands.len()).filter(|&at| operands[at].any_column_refs()).chain(0..operands.len());
        let Some(target) = columns_first
            .filter_map(|at| types[at].clone())
            .find(|found| matches!(found, DataType::Timestamp(..)))
            .filter(is_coarse)
        else {
            return Ok(Transformed::no(expr));
        };
        let mut changed = false;
        for (operand, found) in operands.into_iter().zip(types) {
            let follows = match found {
                Some(DataType::Timestamp(TimeUnit::Nanosecond, None)) => !operand.any_column_refs(),
                Some(found) => found.is_string() || matches!(found, DataType::Date32 | DataType::Date64),
                None => false,
            };
            if follows {
                // Text goes straight to the unit, not by way of nanoseconds.
                let inner = match std::mem::take(operand) {
                    Expr::Cast(cast)
                        if matches!(cast.field.data_type(), DataType::Timestamp(..))
                            && cast.expr.get_type(schema)?.is_string() =>
                    {
                        cast.expr
                    }
                    other => Box::new(other),
                };
                (*operand, changed) = (Expr::Cast(Cast::new(inner, target.clone())), true);
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    }
}
