//! DataFusion's sort-merge join, which runs where a hash join might not fit in memory, gives its
//! filter the wrong columns, skips a filter that reads none, and can't compare every type of key.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, Result};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};
use mct_guard_core::hooks::{Hook, Place, Plan};

use super::barrier::with_barriers;

pub const HOOKS: &[Hook] = &[
    Hook::Physical {
        name: "mct_merge_joins",
        place: Place::Before("EnsureRequirements"),
        rewrite: |plan| plan.transform_up(hash_where_needed).data(),
    },
    // The join takes a projection into its inputs, and leaves its filter as it was.
    Hook::AroundPhysical {
        prefix: "ProjectionPushdown",
        around: |stock, plan| {
            with_barriers(stock, plan, |node| has_filter(node).then(HashSet::new))
        },
    },
];

fn has_filter(node: &Plan) -> bool {
    let join = node.downcast_ref::<SortMergeJoinExec>();
    join.is_some_and(|join| join.filter.is_some())
}

fn can_compare(key: &DataType) -> bool {
    use DataType::{Boolean, Date32, Date64, Decimal128, Float32, Float64, Timestamp};
    key.is_integer()
        || key.is_string()
        || key.is_binary()
        || matches!(
            key,
            Boolean | Date32 | Date64 | Decimal128(..) | Float32 | Float64 | Timestamp(_, None)
        )
}

fn can_merge(join: &SortMergeJoinExec) -> Result<bool> {
    for (key, _) in &join.on {
        if !can_compare(&key.data_type(&join.left.schema())?) {
            return Ok(false);
        }
    }
    Ok(join.filter.as_ref().is_none_or(|filter| {
        // It is always given the left side's columns first.
        let columns = filter.column_indices();
        !columns.is_empty() && columns.is_sorted_by_key(|column| column.side == JoinSide::Right)
    }))
}

fn hash_where_needed(node: Plan) -> Result<Transformed<Plan>> {
    let Some(join) = node.downcast_ref::<SortMergeJoinExec>() else {
        return Ok(Transformed::no(node));
    };
    if can_merge(join)? {
        return Ok(Transformed::no(node));
    }
    let is_null_aware = false;
    let hashing = HashJoinExec::try_new(
        Arc::clone(&join.left),
        Arc::clone(&join.right),
        join.on.clone(),
        join.filter.clone(),
        &join.join_type,
        None,
        PartitionMode::Partitioned,
        join.null_equality,
        is_null_aware,
    )?;
    Ok(Transformed::yes(Arc::new(hashing)))
}
