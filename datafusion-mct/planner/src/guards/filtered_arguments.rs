//! DataFusion computes an aggregate's arguments for the rows that its FILTER rules out too, so
//! `sum(100 / x) FILTER (WHERE x <> 0)` divides by zero.
//!
//! An argument or key that can fail becomes `CASE WHEN filter THEN argument END`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Operator, when};

use super::aggregate_patch::aggregate_call;
use super::hooks::{ExprContext, ExprStage, Hook};

// The optimizer would move an argument that two calls share to a projection below.
pub(super) const HOOKS: &[Hook] = &[Hook::Expression(ExprStage::Coerced, rewrite)];

fn rewrite(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let Some(call) = aggregate_call(&mut expr) else {
        return Ok(Transformed::no(expr));
    };
    // A copy of a volatile filter would choose other rows.
    let Some(filter) = call
        .filter
        .as_deref()
        .filter(|filter| !filter.is_volatile())
    else {
        return Ok(Transformed::no(expr));
    };
    let mut changed = false;
    let keys = call.order_by.iter_mut().map(|key| &mut key.expr);
    for value in call.args.iter_mut().chain(keys) {
        if value.any_column_refs()
            && !is_only_computed_if(value, filter)
            && value.exists(|part| Ok(can_fail(part, context.schema)))?
        {
            *value = when(filter.clone(), std::mem::take(value)).end()?;
            changed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}

fn is_only_computed_if(value: &Expr, condition: &Expr) -> bool {
    let Expr::Case(Case {
        expr: None,
        when_then_expr: branches,
        else_expr: None,
    }) = value
    else {
        return false;
    };
    matches!(&branches[..], [(only, _)] if **only == *condition)
}

/// Whether an operation fails for some operands. Integer arithmetic that can is a function by now.
fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    match expr {
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Divide | Operator::Modulo => !type_of(expr).is_floating(),
            Operator::Plus | Operator::Minus | Operator::Multiply => !type_of(expr).is_numeric(),
            Operator::RegexMatch
            | Operator::RegexIMatch
            | Operator::RegexNotMatch
            | Operator::RegexNotIMatch => true,
            _ => false,
        },
        Expr::Cast(cast) => match cast.expr.as_literal() {
            Some(constant) => ScalarValue::cast_to(constant, cast.field.data_type()).is_err(),
            None => !is_widening(&type_of(&cast.expr), cast.field.data_type()),
        },
        Expr::ScalarFunction(_) => true,
        _ => false,
    }
}

/// These are the casts that coercion puts around the argument of a plain SUM or AVG.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    match to {
        DataType::Float64 => from.is_numeric(),
        DataType::Int64 => from.is_signed_integer(),
        _ => from == to,
    }
}
