//! DataFusion lifts a correlated filter out of its subquery, even over operators whose rows that changes.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, Result, not_impl_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, SkipType, Window};

use crate::guards::filter_pushdown::has_total;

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

/// Refuses a subquery whose join would give other rows. For an EXISTS, only whether there are any matters.
pub(super) fn check_can_be_joined(mut rows: &LogicalPlan, is_exists: bool) -> Result<()> {
    while is_exists
        && let LogicalPlan::Limit(limit) = rows
        && matches!(limit.get_skip_type()?, SkipType::Literal(0))
    {
        rows = &limit.input;
    }
    let mut has_met_correlation = false;
    // DataFusion goes up the plan in this order too.
    rows.clone().transform_up(|node| {
        let is_above = |input: &LogicalPlan| {
            Ok::<_, datafusion::error::DataFusionError>(
                has_met_correlation && is_correlated(input)?,
            )
        };
        let obstacle = match &node {
            LogicalPlan::Aggregate(aggregate)
                if has_total(aggregate) && is_above(&aggregate.input)? =>
            {
                Some("a total that is joined, rolled up or aggregated again")
            }
            LogicalPlan::Window(window)
                if is_above(&window.input)? && !keeps_whole_partitions(window)? =>
            {
                Some("a window function")
            }
            LogicalPlan::Join(join) => {
                let pads_left = matches!(join.join_type, JoinType::Right | JoinType::Full);
                let pads_right = matches!(
                    join.join_type,
                    JoinType::Left | JoinType::Full | JoinType::LeftAnti
                );
                ((pads_left && is_above(&join.left)?) || (pads_right && is_above(&join.right)?))
                    .then_some("an outer join")
            }
            // In an EXISTS it drops every LIMIT that it meets after the correlation.
            LogicalPlan::Limit(limit)
                if is_above(&limit.input)? || (is_exists && has_met_correlation) =>
            {
                Some("a LIMIT or OFFSET")
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return not_impl_err!(
                "a subquery that refers to its outer query beside {obstacle}. Write it as a join"
            );
        }
        has_met_correlation |= node.contains_outer_reference();
        Ok(datafusion::common::tree_node::Transformed::no(node))
    })?;
    Ok(())
}
