//! DataFusion computes an aggregate's arguments for the rows that its FILTER rules out too, so
//! `sum(100 / x) FILTER (WHERE x <> 0)` divides by zero.
//!
//! An argument or key that can fail becomes `CASE WHEN filter THEN argument END`.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Case, Expr, when};
use mct_guard_core::aggregate_patch::aggregate_call;
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

use crate::scalars::failure::might_fail;

// The optimizer would move an argument that two calls share to a projection below.
pub const HOOKS: &[Hook] = &[Hook::Expression(ExprStage::Coerced, rewrite)];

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
            && might_fail(value, context.schema)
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
