//! Before it pushes a filter down, DataFusion drops the comparisons of a column that others imply.
//! It misjudges those with the constant on the left, and those with a NULL.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};

pub const HOOKS: &[Hook] = &[Hook::AroundOptimizer {
    rule: "push_down_filter",
    around: AroundOptimizer::EachCall(push_down_in_one_form),
}];

fn push_down_in_one_form(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    // The rule merges a filter with those just below it.
    let node = node.transform_down(|node| match node {
        LogicalPlan::Filter(_) => {
            node.map_expressions(|test| test.transform_down(put_constant_right))
        }
        other => Ok(Transformed::new(other, false, TreeNodeRecursion::Jump)),
    })?;
    stock.rewrite(node.data, config)
}

/// Rewrites the tests that only ANDs connect.
fn put_constant_right(test: Expr) -> Result<Transformed<Expr>> {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq};
    let done = |test, changed| Ok(Transformed::new(test, changed, TreeNodeRecursion::Jump));
    let mut binary = match test {
        Expr::BinaryExpr(ref binary) if binary.op == And => return Ok(Transformed::no(test)),
        Expr::BinaryExpr(binary) if matches!(binary.op, Eq | Gt | GtEq | Lt | LtEq) => binary,
        other => return done(other, false),
    };
    let is_null = |side: &Expr| side.as_literal().is_some_and(|value| value.is_null());
    if is_null(&binary.left) || is_null(&binary.right) {
        return done(lit(false), true);
    }
    let is_reversed = binary.left.as_literal().is_some() && binary.right.try_as_col().is_some();
    if is_reversed && let Some(swapped) = binary.op.swap() {
        std::mem::swap(&mut binary.left, &mut binary.right);
        binary.op = swapped;
    }
    done(Expr::BinaryExpr(binary), is_reversed)
}
