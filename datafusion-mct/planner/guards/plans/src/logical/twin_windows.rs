//! DataFusion takes two calls over a window that differ only in the order of operands, or only in
//! their names, for a common subexpression. It moves that to a projection, where it can't run.

use datafusion::common::cse::NormalizeEq;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use itertools::Itertools;
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::has_node;

pub const HOOKS: &[Hook] = &[Hook::AroundOptimizer {
    rule: "common_sub_expression_eliminate",
    around: AroundOptimizer::WholePlan(run_without_twins),
}];

fn run_without_twins(
    stock: &dyn OptimizerRule,
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if has_node(&plan, |node| Ok(has_twins(node)))? {
        return Ok(Transformed::no(plan));
    }
    stock.rewrite(plan, config)
}

/// The rule looks at adjacent windows together.
fn has_twins(mut node: &LogicalPlan) -> bool {
    let mut calls = Vec::new();
    while let LogicalPlan::Window(window) = node {
        calls.extend(window.window_expr.iter().map(without_alias));
        node = &window.input;
    }
    let mut pairs = calls.into_iter().tuple_combinations();
    pairs.any(|(first, second)| first.normalize_eq(second))
}

fn without_alias(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => without_alias(&alias.expr),
        other => other,
    }
}
