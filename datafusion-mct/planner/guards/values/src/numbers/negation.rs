//! DataFusion refuses to negate a rank or a difference of timestamps, and misreads a minus before a
//! negative interval.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, lit};
use datafusion::sql::sqlparser::ast::{self, UnaryOperator};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::kernel::Kernel;
use mct_guard_core::syntax::call;

pub const HOOKS: &[Hook] = &[
    Hook::SqlExpr(put_off),
    Hook::Expression(ExprStage::Written, negate),
    Hook::Functions(|| vec![Arc::clone(&NEGATIVE)]),
];

const NAME: &str = "mct_negative";

/// Carries a minus past DataFusion's SQL planner, to where its operand's type is known.
static NEGATIVE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let run = |_: &[_], _: &_| internal_err!("{NAME} should have become a minus");
    Kernel::new(NAME, 1, result_type, run)
        .written_as("-")
        .build()
});

fn result_type(types: &[DataType]) -> Result<DataType> {
    match &types[0] {
        DataType::Dictionary(_, values) => result_type(&[DataType::clone(values)]),
        unsigned if unsigned.is_unsigned_integer() => Ok(DataType::Int64),
        known @ (DataType::Interval(_)
        | DataType::Duration(_)
        | DataType::Timestamp(..)
        | DataType::Null) => Ok(known.clone()),
        number if number.is_numeric() => Ok(number.clone()),
        other => plan_err!("a minus takes a number or an interval, and not {other}"),
    }
}

/// A literal keeps its minus, which is part of it.
fn put_off(expr: &mut ast::Expr) {
    if let ast::Expr::UnaryOp {
        op: UnaryOperator::Minus,
        expr: operand,
    } = expr
        && !matches!(**operand, ast::Expr::Value(_))
    {
        let operand = std::mem::replace(&mut **operand, ast::Expr::value(ast::Value::Null));
        *expr = call(NAME, [operand]);
    }
}

fn negate(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let mut operand = match expr {
        Expr::ScalarFunction(mut call) if call.name() == NAME => call.args.swap_remove(0),
        other => return Ok(Transformed::no(other)),
    };
    let given = operand.get_type(context.schema)?;
    let wanted = result_type(std::slice::from_ref(&given))?;
    if wanted != given {
        operand = cast(operand, wanted.clone());
    }
    Ok(Transformed::yes(match wanted {
        DataType::Duration(_) => lit(ScalarValue::new_zero(&wanted)?) - operand,
        _ => -operand,
    }))
}
