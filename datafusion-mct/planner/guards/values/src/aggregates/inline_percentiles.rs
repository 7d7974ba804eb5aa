//! Where a percentile has an ORDER BY among its arguments, DataFusion drops the first argument and
//! takes the key for the value. So `quantile_cont(x, 0.5 ORDER BY id)` is the median of `id`, and
//! `approx_percentile_cont(0.5, 200 ORDER BY x)` loses its fraction.

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{is_call_of, number_in};

pub const HOOKS: &[Hook] = &[Hook::SqlExpr(rewrite)];

const UNWEIGHTED: &[&str] = &["approx_percentile_cont", "percentile_cont", "quantile_cont"];

/// Its first argument is the value if that is the key, and otherwise the weight.
const WEIGHTED: &[&str] = &["approx_percentile_cont_with_weight"];

fn rewrite(expr: &mut Expr) {
    let Expr::Function(function) = expr else {
        return;
    };
    let is_weighted = is_call_of(function, WEIGHTED);
    if (is_weighted || is_call_of(function, UNWEIGHTED))
        && function.within_group.is_empty()
        && let FunctionArguments::List(list) = &mut function.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(first)), _, ..] = &list.args[..]
        && let [FunctionArgumentClause::OrderBy(keys)] = &mut list.clauses[..]
        && let [key] = &mut keys[..]
        && key.expr != *first
    {
        if is_weighted || number_in(first).is_some() {
            function.within_group = std::mem::take(keys);
            list.clauses.clear();
        } else {
            // Only the key's direction is left to matter.
            key.expr = first.clone();
        }
    }
}
