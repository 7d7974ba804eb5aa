//! A hash join can't spill. Where a buffer that spills would have to fit in one, the join sorts
//! instead.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use mct_common::buffer::BufferSource;

use super::Plan;

/// A guess at the size of a string or a nested value.
const VARIABLE_WIDTH_BYTES: usize = 64;
/// What the hash table itself takes for each row.
const HASH_ENTRY_BYTES: usize = 32;
/// The join copies its input once more, and other operators need room too.
const MARGIN_OF_EXACT_COUNT: usize = 3;
/// An estimate can be low by a good factor.
const MARGIN_OF_ESTIMATE: usize = 12;

/// Whether a hash join builds its table from a buffer that may not fit in the session's memory.
pub(super) fn hash_join_may_overflow(plan: &Plan, state: &SessionState) -> Result<bool> {
    let MemoryLimit::Finite(limit) = state.runtime_env().memory_pool.memory_limit() else {
        return Ok(false);
    };
    plan.exists(|node| match node.downcast_ref::<HashJoinExec>() {
        Some(join) if reads_buffer(join.left())? => {
            Ok(hash_table_bytes(join.left())?.is_none_or(|bytes| bytes > limit))
        }
        _ => Ok(false),
    })
}

fn reads_buffer(plan: &Plan) -> Result<bool> {
    plan.exists(|node| {
        let source = node.downcast_ref::<DataSourceExec>();
        Ok(source.is_some_and(|source| source.data_source().is::<BufferSource>()))
    })
}

/// The memory to allow for a hash table of a plan's rows. `None` if their number is unknown.
fn hash_table_bytes(input: &Plan) -> Result<Option<usize>> {
    let statistics = StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new())?;
    let margin = match statistics.num_rows.is_exact() {
        Some(true) => MARGIN_OF_EXACT_COUNT,
        _ => MARGIN_OF_ESTIMATE,
    };
    let width_of = |field: &FieldRef| {
        let width = field.data_type().primitive_width();
        width.unwrap_or(VARIABLE_WIDTH_BYTES)
    };
    let row_bytes = input.schema().fields().iter().map(width_of).sum::<usize>() + HASH_ENTRY_BYTES;
    let rows = statistics.num_rows.get_value();
    Ok(rows.map(|rows| rows.saturating_mul(row_bytes * margin)))
}

pub(super) fn preferring_sort_merge_joins(state: &SessionState) -> SessionState {
    let mut state = state.clone();
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = false;
    // With one partition DataFusion always hashes.
    options.execution.target_partitions = options.execution.target_partitions.max(2);
    state
}
