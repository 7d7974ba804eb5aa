//! DataFusion lifts a correlated filter out of its subquery, even over operators whose rows that
//! changes.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, not_impl_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, SkipType, Window};

use crate::guards::filter_pushdown::has_total;

/// What the outer query needs of a subquery.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needed {
    Rows,
    /// Only whether it has any.
    Existence,
}

/// Whether a subquery refers to its outer query.
pub(super) fn is_correlated(rows: &LogicalPlan) -> Result<bool> {
    rows.exists(|node| Ok(node.contains_outer_reference()))
}

/// Whether the correlation below a window reads only what each of its functions partitions by.
fn keeps_whole_partitions(window: &Window) -> Result<bool> {
    let LogicalPlan::Filter(filter) = &*window.input else {
        return Ok(false);
    };
    let correlations = split_conjunction(&filter.predicate)
        .into_iter()
        .filter(|test| test.contains_outer());
    let keys: Vec<_> = correlations
        .flat_map(Expr::column_refs)
        .map(|key| Expr::Column(key.clone()))
        .collect();
    let partitions_by_keys = |function: &Expr| {
        matches!(function.clone().unalias(), Expr::WindowFunction(call)
            if keys.iter().all(|key| call.params.partition_by.contains(key)))
    };
    Ok(window.window_expr.iter().all(partitions_by_keys) && !is_correlated(&filter.input)?)
}

/// Refuses a subquery whose join would give other rows.
pub(super) fn check_can_be_joined(mut rows: &LogicalPlan, needed: Needed) -> Result<()> {
    while needed == Needed::Existence
        && let LogicalPlan::Limit(limit) = rows
        && matches!(limit.get_skip_type()?, SkipType::Literal(0))
    {
        rows = &limit.input;
    }
    let mut has_met_correlation = false;
    // DataFusion goes up the plan in this order too.
    rows.clone().transform_up(|node| {
        if has_met_correlation && let Some(obstacle) = obstacle_in(&node, needed)? {
            return not_impl_err!(
                "a subquery that refers to its outer query beside {obstacle}. Write it as a join"
            );
        }
        has_met_correlation |= node.contains_outer_reference();
        Ok(Transformed::no(node))
    })?;
    Ok(())
}

/// Why a correlated filter can't be lifted past a node, if it can't.
fn obstacle_in(node: &LogicalPlan, needed: Needed) -> Result<Option<&'static str>> {
    Ok(match node {
        LogicalPlan::Aggregate(aggregate)
            if has_total(aggregate) && is_correlated(&aggregate.input)? =>
        {
            Some("a total that is joined, rolled up or aggregated again")
        }
        LogicalPlan::Window(window)
            if is_correlated(&window.input)? && !keeps_whole_partitions(window)? =>
        {
            Some("a window function")
        }
        LogicalPlan::Join(join) if pads_correlated_side(join)? => Some("an outer join"),
        // In an EXISTS, DataFusion drops every LIMIT that it meets after the correlation.
        LogicalPlan::Limit(limit)
            if needed == Needed::Existence || is_correlated(&limit.input)? =>
        {
            Some("a LIMIT or OFFSET")
        }
        _ => None,
    })
}

/// Whether a join keeps the rows that find no match in a side which is correlated.
fn pads_correlated_side(join: &Join) -> Result<bool> {
    let pads_left = matches!(join.join_type, JoinType::Right | JoinType::Full);
    let pads_right = matches!(
        join.join_type,
        JoinType::Left | JoinType::Full | JoinType::LeftAnti
    );
    Ok((pads_left && is_correlated(&join.left)?) || (pads_right && is_correlated(&join.right)?))
}
