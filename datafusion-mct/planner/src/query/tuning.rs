//! Join settings for one statement, in place of DataFusion's defaults.

use std::sync::LazyLock;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::LogicalPlan;

use crate::tables::facts_of;

/// The key slots, of four bytes each, that all partitions of a join may index directly in place of hashing.
const KEY_SLOTS: usize = 4 << 20;
/// A side this small is shared by all partitions, which spares repartitioning the other.
const SHARED_BYTES: usize = 10 << 20;
const SHARED_ROWS: usize = 512 << 10;

/// Applies to joins of stored tables, without a memory limit, and to settings that the session has left alone.
pub(super) fn tune_joins(state: &mut SessionState, plan: &LogicalPlan) -> Result<()> {
    let facts = facts_of(state);
    let (mut scans, mut reads_stored) = (0, false);
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            scans += 1;
            reads_stored |=
                source_as_provider(&scan.source).is_ok_and(|table| facts.has_tuned_joins(&*table));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if scans < 2
        || !reads_stored
        || matches!(
            state.runtime_env().memory_pool.memory_limit(),
            MemoryLimit::Finite(_)
        )
    {
        return Ok(());
    }
    static STOCK: LazyLock<ConfigOptions> = LazyLock::new(ConfigOptions::new);
    let (
        ConfigOptions {
            execution,
            optimizer,
            ..
        },
        stock,
    ) = (state.config_mut().options_mut(), &*STOCK);
    let slots = KEY_SLOTS / execution.target_partitions.max(1);
    for (setting, default, tuned) in [
        (
            &mut execution.perfect_hash_join_small_build_threshold,
            stock.execution.perfect_hash_join_small_build_threshold,
            slots,
        ),
        (
            &mut optimizer.hash_join_single_partition_threshold,
            stock.optimizer.hash_join_single_partition_threshold,
            SHARED_BYTES,
        ),
        (
            &mut optimizer.hash_join_single_partition_threshold_rows,
            stock.optimizer.hash_join_single_partition_threshold_rows,
            SHARED_ROWS,
        ),
    ] {
        if *setting == default {
            *setting = tuned.max(default);
        }
    }
    Ok(())
}
