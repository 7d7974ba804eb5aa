//! Plans expressions that stand outside any query, and evaluates those that read no column.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast;
use mct_common::error::{Result, bail};
use mct_planner::guards::{CastKind, to_decimal};
use mct_planner::stack::{Depth, with_large_stack};

use super::timestamps::widen_literal;
use super::tokens::tokenize;

/// Parses and plans an expression, within the limits on depth that a statement has.
pub fn parse_expression(text: &str, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
    with_large_stack(|| {
        tokenize(text, state)?;
        checked(state.create_logical_expr(text, schema)?, state)
    })
}

/// Plans an expression of a parsed statement. It may read no column.
pub fn plan_expression(expr: &ast::Expr, state: &SessionState) -> Result<Expr> {
    with_large_stack(|| {
        let mut expr = expr.clone();
        widen_literal(&mut expr);
        let expr = ast::ExprWithAlias { expr, alias: None };
        let planned = state.create_logical_expr_from_sql_expr(expr, &DFSchema::empty())?;
        checked(planned, state)
    })
}

fn checked(expr: Expr, state: &SessionState) -> Result<Expr> {
    Depth::of_expr(&expr)?.check(state.config_options())?;
    Ok(expr)
}

/// An expression's value in a statement, with its start time and its settings.
pub fn constant(expr: Expr, state: &SessionState) -> Result<ScalarValue> {
    let context = SimplifyContext::builder()
        .with_query_execution_start_time(state.execution_props().query_execution_start_time)
        .with_config_options(Arc::clone(state.config_options()));
    evaluate(expr, context.build())
}

/// An expression's value with `now()` at this time.
pub fn constant_at(expr: Expr, now: DateTime<Utc>) -> Result<ScalarValue> {
    let context = SimplifyContext::builder().with_query_execution_start_time(Some(now));
    evaluate(expr, context.build())
}

fn evaluate(expr: Expr, context: SimplifyContext) -> Result<ScalarValue> {
    with_large_stack(|| {
        let simplifier = ExprSimplifier::new(context);
        let coerced = simplifier.coerce(expr, &DFSchema::empty())?;
        match simplifier.simplify(coerced)? {
            Expr::Literal(value, _) => Ok(value),
            other => bail!(Invalid, "{other} is not a constant"),
        }
    })
}

/// A value as a guarded CAST gives it.
pub fn convert(value: &ScalarValue, target: &DataType) -> Result<ScalarValue> {
    if matches!(target, DataType::Decimal128(..)) && value.data_type().is_floating() {
        let decimal = to_decimal(&value.to_array()?, target, CastKind::Strict)?;
        return Ok(ScalarValue::try_from_array(&decimal, 0)?);
    }
    Ok(value.cast_to(target)?)
}
