//! DataFusion pushes a sort's LIMIT down to any sort below that gives the same order, past an
//! OFFSET, a DISTINCT or a window. And it pushes a sort below another LIMIT. So an operator that
//! needs an order is told nothing of its input's, where a limit is involved.
//!
//! It also drops the sort below an OFFSET, if a projection between them leaves out the sort's key.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use mct_guard_core::hooks::{Hook, Place, Plan};

use super::constants::ForgetConstantsExec;

pub const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_limits",
    place: Place::Before("EnsureRequirements"),
    rewrite: |plan| {
        plan.transform_up(|node| move_to_sort(node)?.transform_data(keep_apart))
            .data()
    },
}];

fn has_limit(node: &Plan) -> bool {
    node.fetch().is_some() || node.is::<GlobalLimitExec>()
}

/// Whether an operator sorts its input, or may have it sorted.
fn needs_order(node: &Plan) -> bool {
    // That one only repeats the query's own ORDER BY, which lies below it.
    if node.is::<OutputRequirementExec>() {
        return false;
    }
    node.is::<SortExec>() || node.required_input_ordering().iter().any(Option::is_some)
}

/// Moves a limit below the projections that lie between it and its sort.
fn move_to_sort(node: Plan) -> Result<Transformed<Plan>> {
    let Some(limit) = node.downcast_ref::<GlobalLimitExec>() else {
        return Ok(Transformed::no(node));
    };
    let mut projections = Vec::new();
    let mut below = limit.input();
    while let Some(projection) = below.downcast_ref::<ProjectionExec>() {
        projections.push(Arc::clone(below));
        below = projection.input();
    }
    if projections.is_empty() || !below.is::<SortExec>() || has_limit(below) {
        return Ok(Transformed::no(node));
    }
    let mut moved: Plan = Arc::new(GlobalLimitExec::new(
        Arc::clone(below),
        limit.skip(),
        limit.fetch(),
    ));
    for projection in projections.into_iter().rev() {
        moved = projection
            .map_children(|_| Ok(Transformed::yes(Arc::clone(&moved))))?
            .data;
    }
    Ok(Transformed::yes(moved))
}

fn keep_apart(node: Plan) -> Result<Transformed<Plan>> {
    if !needs_order(&node) {
        return Ok(Transformed::no(node));
    }
    let is_top_k = has_limit(&node);
    node.map_children(|input| {
        let is_at_risk = |below: &Plan| Ok(has_limit(below) || (is_top_k && needs_order(below)));
        if input.exists(is_at_risk)? {
            return ForgetConstantsExec::hide(input);
        }
        Ok(Transformed::no(input))
    })
}
