//! DataFusion takes the keys of an ORDER BY for more arguments, in an aggregate that no order
//! affects. `count(v ORDER BY k)` skips the rows where `k` is NULL, and in groups such aggregates
//! panic. The ORDER BY is dropped.
//!
//! The other aggregates panic or fail at a key that is repeated, so the repeat is dropped.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, drop_order),
    // The optimizer makes keys equal, and turns DISTINCT ON into an aggregate.
    Hook::Expression(ExprStage::Optimized, drop_repeated_keys),
];

/// Aggregates of a set of values: they skip NULLs, and the order of the rest makes no difference.
pub(crate) const OF_SETS: &[&str] = &[
    "approx_distinct",
    "approx_median",
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "max",
    "median",
    "min",
    "regr_avgx",
    "regr_avgy",
    "regr_count",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
    "stddev",
    "stddev_pop",
    "sum",
    "var",
    "var_pop",
];

fn drop_order(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::AggregateFunction(call) = &mut expr
        && !call.params.order_by.is_empty()
        && OF_SETS.contains(&call.func.name())
    {
        call.params.order_by.clear();
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

fn drop_repeated_keys(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let Expr::AggregateFunction(call) = &mut expr else {
        return Ok(Transformed::no(expr));
    };
    let keys = &mut call.params.order_by;
    let written = keys.len();
    let mut seen = HashSet::new();
    keys.retain(|key| seen.insert(key.expr.clone().unalias_nested().data));
    let changed = keys.len() < written;
    Ok(Transformed::new_transformed(expr, changed))
}
