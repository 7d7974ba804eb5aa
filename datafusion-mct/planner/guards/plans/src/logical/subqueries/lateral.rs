//! A LATERAL subquery is joined as the others are, and has the same faults.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, lit, when};
use datafusion::optimizer::OptimizerConfig;
use mct_guard_core::hooks::Rewritten;
use mct_guard_core::walk::has_expr;

use super::Outer;
use super::correlation::{check_reach, is_correlated, refuse};
use super::lift::Needed;
use super::totals::{Total, is_plain};

/// The subquery, if the right side of a join is LATERAL.
pub(super) fn subquery_in(side: &LogicalPlan) -> Option<&LogicalPlan> {
    match side {
        LogicalPlan::SubqueryAlias(alias) => subquery_in(&alias.input),
        LogicalPlan::Subquery(subquery) => Some(&subquery.subquery),
        _ => None,
    }
}

/// Whether a plan has a reference that no LATERAL join inside it resolves.
pub(super) fn is_free(reference: &Expr, plan: &LogicalPlan) -> bool {
    let mut inputs = plan.inputs();
    if let (LogicalPlan::Join(join), Expr::OuterReferenceColumn(_, column)) = (plan, reference)
        && subquery_in(&join.right).is_some()
        && join.left.schema().has_column(column)
    {
        inputs.pop();
    }
    has_expr(plan, |part| part == reference).unwrap_or(true)
        || inputs.into_iter().any(|input| is_free(reference, input))
}

pub(super) fn rewrite_join(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let LogicalPlan::Join(join) = &node else {
        return Ok(Transformed::no(node));
    };
    let Some(rows) = subquery_in(&join.right) else {
        return Ok(Transformed::no(node));
    };
    // Its only references were those of a LATERAL join inside it.
    if !is_correlated(rows)? {
        let mut join = join.clone();
        join.right = Arc::new(without_subquery(Arc::unwrap_or_clone(join.right))?.data);
        return Ok(Transformed::yes(LogicalPlan::Join(join)));
    }
    if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
        return refuse("in a LATERAL join that is not CROSS, INNER or LEFT");
    }
    let outer = Outer {
        schema: (**join.left.schema()).clone(),
        config,
    };
    // DataFusion computes all the aggregates of a plain total in one join.
    if is_plain(rows)? && has_own_names(join) {
        check_reach(rows, &outer.schema)?;
        return Ok(Transformed::no(node));
    }
    let joined = match Total::of(rows, &outer)? {
        Some(total) => project_total(join, &total)?,
        None => join_lifted(join, &outer)?,
    };
    Ok(Transformed::yes(joined))
}

fn without_subquery(side: LogicalPlan) -> Rewritten {
    match side {
        LogicalPlan::Subquery(subquery) => {
            Ok(Transformed::yes(Arc::unwrap_or_clone(subquery.subquery)))
        }
        alias => alias.map_children(without_subquery),
    }
}

/// DataFusion takes a left column with no table name for the subquery's column of that name, and
/// needs a table name for the columns that it adds to the subquery.
fn has_own_names(join: &Join) -> bool {
    join.schema.iter().all(|(table, _)| table.is_some())
}

/// The whole of a join's ON.
pub(super) fn condition_of(join: &Join) -> Option<Expr> {
    let equalities = join
        .on
        .iter()
        .map(|(left, right)| left.clone().eq(right.clone()));
    conjunction(
        equalities
            .chain(join.filter.clone())
            .filter(|condition| *condition != lit(true)),
    )
}

/// Joins the subquery's rows for all outer rows, on its correlation.
fn join_lifted(join: &Join, outer: &Outer<'_>) -> Result<LogicalPlan> {
    let mut lifted = outer.lift(&join.right, Needed::Rows)?;
    let pads_deferred = join.join_type == JoinType::Left && !lifted.deferred.is_empty();
    let is_matched = pads_deferred.then(|| lifted.carry(lit(true))).transpose()?;

    let mut columns = Vec::new();
    for name in join.schema.columns() {
        let Some(value) = lifted.deferred.get(&name) else {
            columns.push(Expr::Column(name));
            continue;
        };
        let mut value = outer.as_own(value.clone())?;
        if let Some(is_matched) = &is_matched {
            value = when(is_matched.clone(), value).end()?;
        }
        columns.push(value.alias_qualified(name.relation, name.name));
    }
    let on = condition_of(join)
        .map(|on| lifted.resolve(&on))
        .transpose()?;
    let on = conjunction(lifted.conditions.into_iter().chain(on)).unwrap_or(lit(true));
    LogicalPlanBuilder::from(Arc::clone(&join.left))
        .join_on(lifted.rows, join.join_type, [outer.as_own(on)?])?
        .project(columns)?
        .build()
}

/// A total has one row for each of the left side, so its columns become scalar subqueries.
fn project_total(join: &Join, total: &Total) -> Result<LogicalPlan> {
    let right = join.right.schema();
    let on = condition_of(join).unwrap_or(lit(true));
    let on = on.transform_up(|expr| {
        match expr
            .try_as_col()
            .and_then(|column| right.maybe_index_of_column(column))
        {
            Some(at) => Ok(Transformed::yes(total.columns()[at].clone())),
            None => Ok(Transformed::no(expr)),
        }
    });
    let is_matched = total.exists().and(on.data()?);

    let mut columns: Vec<Expr> = join
        .left
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    for (value, name) in total.columns().iter().zip(right.columns()) {
        let mut value = value.clone();
        if join.join_type == JoinType::Left {
            value = when(is_matched.clone(), value).end()?;
        }
        columns.push(value.alias_qualified(name.relation, name.name));
    }
    let mut left = LogicalPlanBuilder::from(Arc::clone(&join.left));
    if join.join_type == JoinType::Inner {
        left = left.filter(is_matched)?;
    }
    left.project(columns)?.build()
}
