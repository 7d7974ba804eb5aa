//! DataFusion answers COUNT, MIN and MAX from statistics that are not those of the aggregate's
//! input.
//!
//! It looks past an aggregate with a FILTER to another below it, and it takes the bounds of a cast
//! for the casts of bounds. It counts one distinct value in a constant that is NULL, or has no rows.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateOutputMode,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use mct_guard_core::hooks::{Hook, Plan};

pub const HOOKS: &[Hook] = &[Hook::AroundPhysical {
    prefix: "aggregate_statistics",
    around: answer_from_scans_only,
}];

/// What the last stage of an aggregate with no groups reads, below its first stage. It is
/// `None` if the aggregate has a DISTINCT.
fn input_of_total(plan: &Plan) -> Option<&Plan> {
    let last = plan.downcast_ref::<AggregateExec>()?;
    let first = match last.mode().input_mode() {
        AggregateInputMode::Raw => last,
        AggregateInputMode::Partial => last.input().downcast_ref::<AggregateExec>()?,
    };
    let is_last = last.mode().output_mode() == AggregateOutputMode::Final;
    let has_distinct = first.aggr_expr().iter().any(|call| call.is_distinct());
    (is_last && !has_distinct && first.group_expr().is_true_no_grouping()).then(|| first.input())
}

/// Whether an operator does more than scan rows or pass them on.
fn changes_rows(plan: &Plan) -> bool {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => !projection
            .expr()
            .iter()
            .all(|item| item.expr.is::<Column>() || item.expr.is::<Literal>()),
        None => !plan.children().is_empty() && !plan.is::<UnionExec>(),
    }
}

/// Runs DataFusion's rule on just the aggregates whose input is the rows of scans as they are.
fn answer_from_scans_only(stock: &dyn Fn(Plan) -> Result<Plan>, plan: Plan) -> Result<Plan> {
    let answer = |node: Plan| match input_of_total(&node) {
        Some(input) if !input.exists(|below| Ok(changes_rows(below)))? => Ok(Transformed::new(
            stock(node)?,
            true,
            TreeNodeRecursion::Jump,
        )),
        _ => Ok(Transformed::no(node)),
    };
    plan.transform_down(answer).data()
}
