//! DataFusion takes the keys of an ORDER BY for more arguments, in an aggregate that no order
//! affects. `count(v ORDER BY k)` skips the rows where `k` is NULL, and in groups such aggregates
//! panic. The ORDER BY is dropped.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;

use super::hooks::{ExprContext, ExprStage, Hook};

pub(super) const HOOKS: &[Hook] = &[Hook::Expression(ExprStage::Written, drop_order)];

/// Aggregates of a set of values: they skip NULLs, and the order of the rest makes no difference.
pub(super) const OF_SETS: &[&str] = &[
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
