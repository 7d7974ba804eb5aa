//! DataFusion joins a subquery only in a filter or a projection. One in a sort key, a window, an
//! aggregate, a DISTINCT ON or the condition of an outer join moves to a projection below.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result, not_impl_err};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, lit,
};
use mct_guard_core::hooks::Rewritten;
use mct_guard_core::walk::{has_expr, rewrite_exprs};

use super::correlation::{free_references, refuse};
use super::kinds::{has_part, is_correlated_scalar, is_test, subquery_of};
use super::lift::liftable_sides;

/// Whether a subquery can run only as a join.
pub(super) fn needs_join(expr: &Expr) -> bool {
    is_test(expr) || is_correlated_scalar(expr)
}

pub(super) fn place_subqueries(node: LogicalPlan) -> Rewritten {
    check_outer_references(&node)?;
    match node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => Ok(Transformed::no(node)),
        // It holds copies of its keys, whose subqueries would each be rewritten under other names.
        LogicalPlan::Distinct(Distinct::On(_)) => {
            project_below(node, |part| subquery_of(part).is_some())
        }
        _ if !has_expr(&node, needs_join)? => Ok(Transformed::no(node)),
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            filter_above(join).map(Transformed::yes)
        }
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Window(_) => project_below(node, needs_join),
        _ => Ok(Transformed::no(node)),
    }
}

/// Refuses what DataFusion's analyzer is about to call an invalid plan.
fn check_outer_references(node: &LogicalPlan) -> Result<()> {
    match node {
        LogicalPlan::Window(_) if node.contains_outer_reference() => refuse("in a window function"),
        LogicalPlan::Join(join) => {
            let (lifts_left, lifts_right) = liftable_sides(join.join_type);
            if (!lifts_left && join.left.contains_outer_reference())
                || (!lifts_right && join.right.contains_outer_reference())
            {
                return refuse("in an outer join, an INTERSECT or an EXCEPT");
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// An inner join, with its condition in a filter above it.
pub(super) fn filter_above(mut join: Join) -> Result<LogicalPlan> {
    let condition = join.filter.take().unwrap_or(lit(true));
    Filter::try_new(condition, Arc::new(LogicalPlan::Join(join))).map(LogicalPlan::Filter)
}

/// Computes some parts of a node's expressions below it, each in the input whose columns it reads.
pub(super) fn project_below(node: LogicalPlan, is_moved: fn(&Expr) -> bool) -> Rewritten {
    let own_columns = node.schema().columns();
    let mut moved: Vec<Expr> = Vec::new();
    let taken = merge_schema(&node.inputs());
    let name = |at: usize| {
        let mut name = format!("subquery#{at}");
        // Other subqueries of this node may have moved already.
        while taken.has_column_with_unqualified_name(&name) {
            name.push('#');
        }
        name
    };
    let mut take = |part: Expr| {
        if !is_moved(&part) {
            return Ok(Transformed::no(part));
        }
        let at = moved.iter().position(|known| *known == part);
        let at = at.unwrap_or_else(|| {
            moved.push(part);
            moved.len() - 1
        });
        let column = Column::new_unqualified(name(at)).into();
        Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
    };
    let node = rewrite_exprs(node, |expr| expr.transform_down(&mut take))?.data;
    if moved.is_empty() {
        return Ok(Transformed::no(node));
    }

    let mut waiting: Vec<_> = moved.into_iter().enumerate().collect();
    let is_join = matches!(node, LogicalPlan::Join(_));
    let node = node.map_children(|input| {
        let is_here = |(_, value): &mut (usize, Expr)| !is_join || reads_only(value, &input);
        let here = waiting.extract_if(.., is_here);
        let values: Vec<_> = here.map(|(at, value)| value.alias(name(at))).collect();
        let columns = input.schema().columns().into_iter().map(Expr::Column);
        let projection = LogicalPlanBuilder::from(input).project(columns.chain(values))?;
        projection.build().map(Transformed::yes)
    })?;
    if !waiting.is_empty() {
        return not_impl_err!(
            "a subquery in the ON of an outer join that refers to both of its sides. Write it as a join"
        );
    }
    if matches!(
        node.data,
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)
    ) {
        return Ok(node);
    }
    // The other operators pass their inputs' columns on.
    let wider = LogicalPlanBuilder::from(node.data.recompute_schema()?);
    wider.project(own_columns)?.build().map(Transformed::yes)
}

/// Whether an expression and its subqueries read no columns but those of one input.
fn reads_only(value: &Expr, input: &LogicalPlan) -> bool {
    let is_elsewhere = |part: &Expr| {
        matches!(part, Expr::Column(column) | Expr::OuterReferenceColumn(_, column)
            if !input.schema().has_column(column))
    };
    !has_part(value, |part| {
        let references = subquery_of(part).map(|rows| free_references(&rows.subquery));
        is_elsewhere(part) || references.is_some_and(|all| all.iter().any(is_elsewhere))
    })
}
