//! Which expressions can fail. Several guards keep those from rows that a condition rules out.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use mct_guard_core::walk::is_constant;

use super::cast_comparisons::digits;
use super::casts::CAST_LIKE;
use crate::numbers::overflow::is_checked;

/// Whether any part of an expression divides, may overflow, parses text or narrows a value.
pub fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    expr.exists(|part| Ok(operation_can_fail(part, schema)))
        .unwrap_or(true)
}

/// The same, or calls any function. That is for where a false alarm costs no pruning.
pub fn might_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let fails =
        |part: &Expr| matches!(part, Expr::ScalarFunction(_)) || operation_can_fail(part, schema);
    expr.exists(|part| Ok(fails(part))).unwrap_or(true)
}

fn operation_can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Divide | Operator::Modulo) => {
            let is_nonzero = binary.right.as_literal().is_some_and(|value| {
                ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero != *value)
            });
            !is_nonzero && !expr.get_type(schema).is_ok_and(|found| found.is_floating())
        }
        Expr::Cast(cast) if !is_constant(&cast.expr) => {
            let source = cast.expr.get_type(schema).unwrap_or(DataType::Null);
            cast_can_fail(&source, cast.field.data_type())
        }
        Expr::ScalarFunction(call) => is_checked(expr) || call.name() == CAST_LIKE,
        _ => false,
    }
}

fn cast_can_fail(source: &DataType, target: &DataType) -> bool {
    if source.is_string() {
        return !target.is_string();
    }
    let is_exact_number = target.is_integer() || target.is_decimal();
    is_exact_number
        && match (digits(source), digits(target)) {
            (Some((whole, _)), Some((new_whole, _))) => new_whole < whole,
            _ => source.is_floating(),
        }
}
