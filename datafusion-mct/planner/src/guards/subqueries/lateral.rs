//! A LATERAL subquery is joined as the others are, and has the same faults.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit, when};
use datafusion::optimizer::OptimizerConfig;

use super::Outer;
use super::correlation::{Needed, check_can_be_joined};
use super::totals::{Total, input_of_plain};
use crate::guards::hooks::Rewritten;

fn subquery_in(side: &LogicalPlan) -> Option<&LogicalPlan> {
    match side {
        LogicalPlan::SubqueryAlias(alias) => subquery_in(&alias.input),
        LogicalPlan::Subquery(subquery) => Some(&subquery.subquery),
        _ => None,
    }
}

/// A total has one row for each of the left side, so its columns become scalar subqueries.
pub(super) fn rewrite_join(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let LogicalPlan::Join(join) = &node else {
        return Ok(Transformed::no(node));
    };
    let Some(rows) = subquery_in(&join.right) else {
        return Ok(Transformed::no(node));
    };
    if let Some(input) = input_of_plain(rows)? {
        check_can_be_joined(input, Needed::Rows)?;
        return Ok(Transformed::no(node));
    }
    let outer = Outer {
        schema: (**join.left.schema()).clone(),
        config,
    };
    let total = Total::of(rows, &outer)?;
    let (Some(total), JoinType::Inner | JoinType::Left) = (total, join.join_type) else {
        check_can_be_joined(rows, Needed::Rows)?;
        return Ok(Transformed::no(node));
    };

    let right = join.right.schema();
    let equalities = join
        .on
        .iter()
        .map(|(left, right)| left.clone().eq(right.clone()));
    let on = conjunction(equalities.chain(join.filter.clone())).unwrap_or(lit(true));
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
    left.project(columns)?.build().map(Transformed::yes)
}
