//! DataFusion pools the keys of inner joins, and builds the joins anew.
//!
//! A join has one rule for NULL in all its keys, so those of `=` and of IS NOT DISTINCT FROM end up
//! under the same one. And a key that reads two tables is lost if it fits no join in the new order.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use itertools::Itertools;
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::{has_node, rewrite_nodes};

pub const HOOKS: &[Hook] = &[
    Hook::AroundOptimizer {
        rule: "eliminate_cross_join",
        around: AroundOptimizer::WholePlan(reorder_the_others),
    },
    Hook::AroundOptimizer {
        rule: "extract_equijoin_predicate",
        around: AroundOptimizer::EachCall(add_no_key),
    },
];

fn null_safe_join(node: &LogicalPlan) -> Option<&Join> {
    match node {
        LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => Some(join),
        _ => None,
    }
}

/// An equality then stays in the join's filter.
fn add_no_key(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if null_safe_join(&node).is_some() {
        return Ok(Transformed::no(node));
    }
    stock.rewrite(node, config)
}

/// Whether the node is an inner join whose keys must stay out of the pool.
fn has_own_keys(node: &LogicalPlan) -> bool {
    let LogicalPlan::Join(join) = node else {
        return false;
    };
    let may_span_tables = |key: &Expr| {
        let columns = key.column_refs();
        let table = columns
            .iter()
            .map(|column| &column.relation)
            .all_equal_value();
        columns.len() > 1 && !matches!(table, Ok(Some(_)))
    };
    let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    join.join_type == JoinType::Inner
        && (null_safe_join(node).is_some() || keys.any(may_span_tables))
}

/// The rule doesn't look through a projection, so each such join gets one on every side.
/// A later rule removes them.
fn reorder_the_others(
    stock: &dyn OptimizerRule,
    mut plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if has_node(&plan, |node| Ok(has_own_keys(node)))? {
        plan = rewrite_nodes(plan, |node| {
            if !has_own_keys(&node) {
                return Ok(Transformed::no(node));
            }
            fenced(node.map_children(fenced)?.data)
        })?;
    }
    stock.rewrite(plan, config)
}

fn fenced(node: LogicalPlan) -> Rewritten {
    let schema = Arc::clone(node.schema());
    let projection = Projection::new_from_schema(Arc::new(node), schema);
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}
