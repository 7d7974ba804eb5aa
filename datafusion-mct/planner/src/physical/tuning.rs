//! Join settings for one statement, in place of DataFusion's defaults.

use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::LogicalPlan;
use mct_guard_core::tables::{TableFacts, facts_of, table_of};

use crate::cte::body_of_shared;

/// The key slots, of four bytes each, that all partitions of a join may index in place of hashing.
const KEY_SLOTS: usize = 4 << 20;
/// A side this small is shared by all partitions, which spares repartitioning the other.
const SHARED_BYTES: usize = 10 << 20;
const SHARED_ROWS: usize = 512 << 10;

static STOCK: LazyLock<ConfigOptions> = LazyLock::new(ConfigOptions::new);

/// Applies to joins of tables that ask for it, where there is no memory limit.
///
/// The key slots are read when the plan runs, so they take effect only if it runs with this
/// session.
pub fn tune_joins(state: &mut SessionState, plan: &LogicalPlan) -> Result<()> {
    if let MemoryLimit::Finite(_) = state.runtime_env().memory_pool.memory_limit() {
        return Ok(());
    }
    let mut scans = Scans::default();
    scans.add(plan, &*facts_of(state))?;
    if scans.count < 2 || !scans.any_is_tuned {
        return Ok(());
    }
    let options = state.config_mut().options_mut();
    raise(
        &mut options.execution.perfect_hash_join_small_build_threshold,
        STOCK.execution.perfect_hash_join_small_build_threshold,
        KEY_SLOTS / options.execution.target_partitions.max(1),
    );
    raise(
        &mut options.optimizer.hash_join_single_partition_threshold,
        STOCK.optimizer.hash_join_single_partition_threshold,
        SHARED_BYTES,
    );
    raise(
        &mut options.optimizer.hash_join_single_partition_threshold_rows,
        STOCK.optimizer.hash_join_single_partition_threshold_rows,
        SHARED_ROWS,
    );
    Ok(())
}

/// Raises a setting that the session has left at its default.
fn raise(setting: &mut usize, default: usize, tuned: usize) {
    if *setting == default {
        *setting = tuned.max(default);
    }
}

/// The scans of a plan, and of the shared CTEs that it reads.
#[derive(Default)]
struct Scans {
    count: usize,
    any_is_tuned: bool,
    seen_bodies: HashSet<*const LogicalPlan>,
}

impl Scans {
    fn add(&mut self, plan: &LogicalPlan, facts: &dyn TableFacts) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(_) = node {
                self.count += 1;
                if let Some(table) = table_of(node) {
                    self.any_is_tuned |= facts.has_tuned_joins(&*table);
                    if let Some(body) = body_of_shared(&*table)
                        && self.seen_bodies.insert(body)
                    {
                        self.add(body, facts)?;
                    }
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }
}
