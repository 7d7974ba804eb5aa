//! DataFusion runs each side of an AND on rows that the other rules out, so `b <> 0 AND a / b > 1`
//! fails. A test that can fail is run only where the plain tests of its columns hold.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, when};
use itertools::Itertools;
use mct_guard_core::hooks::{Hook, Rewritten};
use mct_guard_core::walk::{input_schema, rewrite_nodes};
use mct_value_guards::scalars::failure::can_fail;

pub const HOOKS: &[Hook] = &[Hook::AfterOptimizer(|plan| {
    rewrite_nodes(plan, rewrite_node)
})];

fn rewrite_node(mut node: LogicalPlan) -> Rewritten {
    let is_and =
        |test: &Expr| matches!(test, Expr::BinaryExpr(binary) if binary.op == Operator::And);
    let has_several = match &node {
        LogicalPlan::Filter(filter) => is_and(&filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_ref().is_some_and(is_and),
        LogicalPlan::TableScan(scan) => scan.filters.len() > 1,
        _ => false,
    };
    if !has_several {
        return Ok(Transformed::no(node));
    }
    let schema = input_schema(&node)?;
    let condition = match &mut node {
        LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_mut(),
        LogicalPlan::TableScan(scan) => {
            shelter(&mut scan.filters, &schema)?;
            None
        }
        _ => None,
    };
    if let Some(condition) = condition
        && can_fail(condition, &schema)
    {
        let mut tests = split_conjunction_owned(condition.clone());
        if shelter(&mut tests, &schema)? {
            *condition = tests.into_iter().tree_reduce(Expr::and).unwrap_or_default();
        }
    }
    Ok(Transformed::yes(node))
}

/// Puts each test that can fail in a CASE. Returns whether there was any.
fn shelter(tests: &mut [Expr], schema: &DFSchema) -> Result<bool> {
    let (failing, plain): (Vec<_>, Vec<_>) =
        tests.iter_mut().partition(|test| can_fail(test, schema));
    let mut changed = false;
    for test in failing {
        // With no other columns, a test of partitions stays one.
        let columns = test.column_refs();
        let is_guard = |other: &&&mut Expr| {
            !other.is_volatile()
                && other.any_column_refs()
                && other.column_refs().is_subset(&columns)
        };
        let guards = plain
            .iter()
            .filter(is_guard)
            .map(|guard| Expr::clone(guard));
        if let Some(guard) = guards.tree_reduce(Expr::and) {
            *test = when(guard, test.clone()).end()?;
            changed = true;
        }
    }
    Ok(changed)
}
