//! DataFusion runs EXCEPT ALL and INTERSECT ALL as an anti and a semi join, which don't count duplicates.
//!
//! Numbering each side's copies of a row, and joining on that number too, makes them count.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder,
};

const LEFT_COPY: &str = "left copy#";
const RIGHT_COPY: &str = "right copy#";

pub(super) fn count_duplicates(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let join = match plan {
        LogicalPlan::Join(join) if is_set_operation_with_all(&join)? => join,
        other => return Ok(Transformed::no(other)),
    };
    let columns = join.schema.columns();
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    let numbered = |side, keys, name| {
        LogicalPlanBuilder::from(side)
            .window([row_number().partition_by(keys).build()?.alias(name)])?
            .build()
    };
    let copy = |name| Expr::Column(Column::new_unqualified(name));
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
        false,
    )?;
    LogicalPlanBuilder::from(LogicalPlan::Join(counting))
        .project(columns)?
        .build()
        .map(Transformed::yes)
}

fn is_set_operation_with_all(join: &Join) -> Result<bool> {
    let has_the_shape = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.schema.fields().len()
        && !join.schema.has_column_with_unqualified_name(LEFT_COPY)
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)));
    // The optimizer gives that shape to EXISTS too, and an optimized plan may be run again.
    let is_optimized = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(it) if it.projection.is_some()))
    };
    Ok(has_the_shape && !join.left.exists(is_optimized)?)
}
