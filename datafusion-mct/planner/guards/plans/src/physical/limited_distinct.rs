//! DataFusion lets a DISTINCT below a LIMIT stop early, and fails to run it if its input
//! later turns out to be sorted.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::aggregates::AggregateExec;
use mct_guard_core::hooks::{Hook, Place, Plan};

pub const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_sorted_distinct",
    place: Place::Last,
    rewrite: |plan| plan.transform_up(remove_limit).data(),
}];

fn cannot_stop_early(distinct: &AggregateExec) -> bool {
    distinct.aggr_expr().is_empty()
        && distinct
            .limit_options()
            .is_some_and(|limit| limit.descending().is_none())
        && !distinct.is_unordered_unfiltered_group_by_distinct()
}

/// Takes the limit from such a DISTINCT. The LIMIT above it stays.
fn remove_limit(node: Plan) -> Result<Transformed<Plan>> {
    match node.downcast_ref() {
        Some(distinct) if cannot_stop_early(distinct) => Ok(Transformed::yes(Arc::new(
            distinct.with_new_limit_options(None),
        ))),
        _ => Ok(Transformed::no(node)),
    }
}
