//! DataFusion runs EXCEPT ALL and INTERSECT ALL as an anti and a semi join, which don't count
//! duplicates.
//!
//! Numbering each side's copies of a row, and joining on that number too, makes them count.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, TableScan,
};
use datafusion::optimizer::OptimizerConfig;
use mct_guard_core::hooks::{Hook, Place, Rewritten};
use mct_guard_core::walk::rewrite_nodes;

pub const HOOKS: &[Hook] = &[
    Hook::AfterCoercion {
        name: "mct_set_operations",
        rewrite: |plan, _| rewrite_nodes(plan, rewrite_analyzed),
    },
    Hook::Optimizer {
        name: "mct_prepared_set_operations",
        place: Place::First,
        rewrite: rewrite_prepared,
    },
];

/// The columns that hold each side's numbers.
const LEFT_COPY: &str = "left copy#";
const RIGHT_COPY: &str = "right copy#";

/// The optimizer gives EXISTS the same shape, and an optimized plan may be analyzed again.
fn rewrite_analyzed(node: LogicalPlan) -> Rewritten {
    match node {
        LogicalPlan::Join(join) if has_the_shape(&join) && !has_scan(&join.left, is_optimized)? => {
            count_duplicates(join)
        }
        other => Ok(Transformed::no(other)),
    }
}

/// DataFusion's PREPARE optimizes a plan without analyzing it, and with no start time.
///
/// Only a scan shows that this is the first pass, so a left side that reads no table stays as it
/// is.
fn rewrite_prepared(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    if config.query_execution_start_time().is_some() {
        return Ok(Transformed::no(plan));
    }
    plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Join(join) if has_scan(&join.left, |scan| !is_optimized(scan))? => {
            rewrite_analyzed(node)
        }
        _ => Ok(Transformed::no(node)),
    })
}

fn has_scan(plan: &LogicalPlan, test: fn(&TableScan) -> bool) -> Result<bool> {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(scan) if test(scan))))
}

/// Each pass of the optimizer ends by choosing the columns of every scan.
fn is_optimized(scan: &TableScan) -> bool {
    scan.projection.is_some()
}

fn count_duplicates(join: Join) -> Rewritten {
    let columns = join.schema.columns();
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    let numbered = |side, keys, name| {
        LogicalPlanBuilder::from(side)
            .window([row_number().partition_by(keys).build()?.alias(name)])?
            .build()
    };
    let copy = |name| Expr::Column(Column::new_unqualified(name));
    let is_null_aware = false;
    let counting = Join::try_new(
        numbered(join.left, left_keys, LEFT_COPY)?.into(),
        numbered(join.right, right_keys, RIGHT_COPY)?.into(),
        join.on
            .into_iter()
            .chain([(copy(LEFT_COPY), copy(RIGHT_COPY))])
            .collect(),
        None,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        is_null_aware,
    )?;
    LogicalPlanBuilder::from(LogicalPlan::Join(counting))
        .project(columns)?
        .build()
        .map(Transformed::yes)
}

/// Whether a join is like those that DataFusion makes of EXCEPT ALL and INTERSECT ALL.
fn has_the_shape(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.schema.fields().len()
        && !join.schema.has_column_with_unqualified_name(LEFT_COPY)
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
}
