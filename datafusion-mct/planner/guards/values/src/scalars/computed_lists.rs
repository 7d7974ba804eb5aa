//! DataFusion tries the items of an IN list on no rows, to see if they are constants. A CASE then
//! gives one, which stands for it on every row. Such a list becomes ORs.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

// The simplifier would make a list of the ORs again.
pub const HOOKS: &[Hook] = &[Hook::Expression(ExprStage::Optimized, compare_each)];

/// Whether an expression of columns may be evaluated without them.
fn may_skip_columns(item: &Expr) -> bool {
    let skips = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => binary.op.is_logic_operator(),
        other => matches!(
            other,
            Expr::Case(_) | Expr::ScalarFunction(_) | Expr::InList(_) | Expr::Between(_)
        ),
    };
    item.any_column_refs() && item.exists(|part| Ok(skips(part))).unwrap_or(true)
}

fn compare_each(expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let test = match expr {
        Expr::InList(test) if test.list.iter().any(may_skip_columns) => test,
        other => return Ok(Transformed::no(other)),
    };
    let equalities = test
        .list
        .into_iter()
        .map(|item| Expr::clone(&test.expr).eq(item));
    let any = equalities.tree_reduce(Expr::or).unwrap_or_default();
    Ok(Transformed::yes(if test.negated { !any } else { any }))
}
