//! Evaluates expressions that read no column.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use mct_common::error::{Result, bail};

use crate::guards::to_decimal;

/// The value for a statement, with its start time and its settings.
pub fn constant(expr: Expr, state: &SessionState) -> Result<ScalarValue> {
    let context = SimplifyContext::builder()
        .with_query_execution_start_time(state.execution_props().query_execution_start_time)
        .with_config_options(Arc::clone(state.config_options()));
    evaluate(expr, context.build())
}

pub fn constant_at(expr: Expr, now: DateTime<Utc>) -> Result<ScalarValue> {
    evaluate(
        expr,
        SimplifyContext::builder()
            .with_query_execution_start_time(Some(now))
            .build(),
    )
}

fn evaluate(expr: Expr, context: SimplifyContext) -> Result<ScalarValue> {
    let simplifier = ExprSimplifier::new(context);
    match simplifier.simplify(simplifier.coerce(expr, &DFSchema::empty())?)? {
        Expr::Literal(value, _) => Ok(value),
        other => bail!(Invalid, "{other} is not a constant"),
    }
}

/// A value as CAST gives it.
pub fn convert(value: &ScalarValue, target: &DataType) -> Result<ScalarValue> {
    Ok(match target {
        DataType::Decimal128(..) if value.data_type().is_floating() => {
            ScalarValue::try_from_array(&to_decimal(&value.to_array()?, target, false)?, 0)?
        }
        _ => value.cast_to(target)?,
    })
}
