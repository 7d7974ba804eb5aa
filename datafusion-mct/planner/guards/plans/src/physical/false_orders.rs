//! DataFusion leaves out a sort because it takes rows to be in an order that they aren't in.
//!
//! - Grouping sets claim their input's order, though they add rows with NULL keys.
//! - A union's inputs may each be in two orders, of a key and of its rank. A merge keeps just one.
//! - Two calls of `random()` count as equal, so a sort by one would do for the other.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use itertools::Itertools;
use mct_guard_core::hooks::{Hook, Place, Plan};

use super::constants::ForgetConstantsExec;

pub const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_false_orders",
    place: Place::Before("EnsureRequirements"),
    rewrite: |plan| plan.transform_up(forget_order).data(),
}];

fn forget_order(node: Plan) -> Result<Transformed<Plan>> {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>()
        && !aggregate.group_expr().is_single()
    {
        return node.map_children(ForgetConstantsExec::hide);
    }
    let is_window =
        |below: &Plan| Ok(below.is::<BoundedWindowAggExec>() || below.is::<WindowAggExec>());
    if (node.is::<UnionExec>() && node.exists(is_window)?) || repeats_volatile(&node) {
        return ForgetConstantsExec::hide(node);
    }
    Ok(Transformed::no(node))
}

fn repeats_volatile(node: &Plan) -> bool {
    node.downcast_ref::<ProjectionExec>()
        .is_some_and(|projection| {
            let items = projection.expr().iter().map(|item| &item.expr);
            !items.filter(|item| is_volatile(item)).all_unique()
        })
}
