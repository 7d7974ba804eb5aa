//! DataFusion gives a function's result bounds of no type. Comparing or negating those fails, so it
//! can't tell that rows are sorted by a key such as `length(s) > 2`, and refuses its own plan.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDF, lit};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::Hook;
use mct_guard_core::walk::{has_expr, rewrite_exprs, rewrite_nodes};

pub const HOOKS: &[Hook] = &[
    Hook::AfterOptimizer(|plan| rewrite_nodes(plan, rewrite_node)),
    Hook::Functions(|| vec![Arc::clone(&TYPED)]),
];

/// `mct_typed(value, NULL of its type)` is the value, with bounds of that type.
static TYPED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_typed", CastKind::Strict, |values, _| {
        Ok(Arc::clone(values))
    })
});

/// Gives typed bounds to the functions in a sort, a window or an ordered aggregate.
fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_ordered = |expr: &Expr| match expr {
        Expr::AggregateFunction(call) => !call.params.order_by.is_empty(),
        _ => false,
    };
    if !matches!(plan, LogicalPlan::Sort(_) | LogicalPlan::Window(_))
        && !has_expr(&plan, is_ordered)?
    {
        return Ok(Transformed::no(plan));
    }
    let schema = merge_schema(&plan.inputs());
    let typed = |operand: Expr| {
        if !matches!(operand.clone().unalias(), Expr::ScalarFunction(call) if call.func != *TYPED) {
            return Ok(Transformed::no(operand));
        }
        let null = ScalarValue::try_from(operand.get_type(&schema)?)?;
        Ok(Transformed::yes(TYPED.call(vec![operand, lit(null)])))
    };
    let rewrite = |expr: Expr| match expr {
        Expr::BinaryExpr(_) | Expr::Negative(_) => expr.map_children(typed),
        Expr::ScalarFunction(ref call) if call.func != *TYPED => expr.map_children(typed),
        other => Ok(Transformed::no(other)),
    };
    rewrite_exprs(plan, |expr| expr.transform_up(rewrite))
}
