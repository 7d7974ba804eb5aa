//! A join has one rule for NULL in all its keys. DataFusion pools the keys of `=` and of IS NOT
//! DISTINCT FROM under one of them, when it reorders inner joins and when it adds a key to a join.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Join, LogicalPlan, Projection};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::hooks::{AroundOptimizer, Hook, Rewritten};
use super::{has_node, rewrite_nodes};

pub(super) const HOOKS: &[Hook] = &[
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

/// The rule doesn't look through a projection, so each null-safe join gets one on every side.
/// A later rule removes them.
fn reorder_the_others(
    stock: &dyn OptimizerRule,
    mut plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let is_pooled = |node: &LogicalPlan| {
        null_safe_join(node).is_some_and(|join| join.join_type == JoinType::Inner)
    };
    if has_node(&plan, |node| Ok(is_pooled(node)))? {
        plan = rewrite_nodes(plan, |node| {
            if !is_pooled(&node) {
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
