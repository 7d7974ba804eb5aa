//! A sort with a LIMIT drops rows that `<` puts after its last one. For structs and lists that puts
//! NULLs first, wherever the sort wants them. Such a sort orders all its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use mct_guard_core::hooks::{Hook, Place, Plan};

// Any earlier, and a rule would put the limit back.
pub const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_nested_top_k",
    place: Place::Last,
    rewrite: |plan| plan.transform_up(limit_after_sorting).data(),
}];

fn limit_after_sorting(node: Plan) -> Result<Transformed<Plan>> {
    let Some((sort, Some(rows))) = node
        .downcast_ref::<SortExec>()
        .map(|sort| (sort, sort.fetch()))
    else {
        return Ok(Transformed::no(node));
    };
    let schema = sort.input().schema();
    let mut types = sort.expr().iter().map(|key| key.expr.data_type(&schema));
    if !types.any(|key| key.is_ok_and(|key| key.is_nested())) {
        return Ok(Transformed::no(node));
    }
    let whole = SortExec::new(sort.expr().clone(), Arc::clone(sort.input()))
        .with_preserve_partitioning(sort.preserve_partitioning());
    Ok(Transformed::yes(Arc::new(LocalLimitExec::new(
        Arc::new(whole),
        rows,
    ))))
}
