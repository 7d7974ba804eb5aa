//! DataFusion plans `CROSS JOIN UNNEST(list)` as a correlated subquery, which it then can't run.
//!
//! That subquery starts from one empty row. Starting it from the rows of the join's left side gives
//! the join's rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullHandling, Result, not_impl_err};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};

use super::lateral::condition_of;
use crate::logical::unnested_keys::forget_keys;

/// Replaces a join with UNNEST by an unnesting of its left side.
pub(super) fn lower_lateral(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let join = match plan {
        LogicalPlan::Join(join) if is_lateral_unnest(&join.right) => join,
        other => return Ok(Transformed::no(other)),
    };
    let condition = condition_of(&join);
    let Join {
        left,
        right,
        join_type,
        schema,
        ..
    } = join;
    let keeps_empty = match join_type {
        JoinType::Inner => false,
        JoinType::Left if condition.is_none() => true,
        _ => return not_impl_err!("UNNEST in a join that is not CROSS, INNER or LEFT .. ON true"),
    };
    // Under these names, the left side's columns meet none of the subquery's.
    let carried: Vec<_> = (0..left.schema().fields().len())
        .map(|at| Column::new_unqualified(format!("left#{at}")))
        .collect();
    let lateral = Lateral {
        left,
        carried,
        keeps_empty,
    };
    let rows = lateral.start_from_left(&right)?;
    let columns = renamed(rows.schema(), schema.columns());
    let mut rows = rows.project(columns)?;
    if let Some(condition) = condition {
        rows = rows.filter(condition)?;
    }
    forget_keys(rows.build()?).map(Transformed::yes)
}

/// Whether a plan is a subquery that only unnests values of its outer query.
fn is_lateral_unnest(mut plan: &LogicalPlan) -> bool {
    let mut is_subquery = false;
    let mut unnests = false;
    loop {
        plan = match plan {
            LogicalPlan::Subquery(subquery) => {
                is_subquery = true;
                &subquery.subquery
            }
            LogicalPlan::Unnest(unnest) => {
                unnests = true;
                &unnest.input
            }
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::EmptyRelation(empty) => {
                return empty.produce_one_row && is_subquery && unnests;
            }
            _ => return false,
        };
    }
}

/// Each of a schema's columns under another name.
fn renamed(schema: &DFSchema, names: impl IntoIterator<Item = Column>) -> Vec<Expr> {
    let rename = |(column, name): (Column, Column)| {
        Expr::Column(column).alias_qualified(name.relation, name.name)
    };
    schema
        .columns()
        .into_iter()
        .zip(names)
        .map(rename)
        .collect()
}

/// Rebuilds such a subquery on top of the join's left side.
struct Lateral {
    left: Arc<LogicalPlan>,
    /// The names under which the left side's columns pass through the subquery.
    carried: Vec<Column>,
    /// Whether a row whose list is empty or NULL stays, with a NULL.
    keeps_empty: bool,
}

impl Lateral {
    /// The plan's rows for each row of the left side, whose columns come first.
    fn start_from_left(&self, plan: &LogicalPlan) -> Result<LogicalPlanBuilder> {
        let carried = self.carried.iter().cloned();
        match plan {
            LogicalPlan::Subquery(subquery) => self.start_from_left(&subquery.subquery),
            LogicalPlan::SubqueryAlias(alias) => {
                let rows = self.start_from_left(&alias.input)?;
                let columns = renamed(rows.schema(), carried.chain(alias.schema.columns()));
                rows.project(columns)
            }
            LogicalPlan::Projection(projection) => {
                let column = |(expr, name): (&Expr, Column)| {
                    Ok(self
                        .reading_carried(expr.clone().unalias())?
                        .alias_qualified(name.relation, name.name))
                };
                let own: Vec<_> = projection
                    .expr
                    .iter()
                    .zip(projection.schema.columns())
                    .map(column)
                    .collect::<Result<_>>()?;
                self.start_from_left(&projection.input)?
                    .project(carried.map(Expr::Column).chain(own))
            }
            LogicalPlan::Unnest(unnest) => {
                let mut options = unnest.options.clone();
                if self.keeps_empty {
                    options.null_handling = NullHandling::PreserveAndExpandEmpty;
                }
                self.start_from_left(&unnest.input)?
                    .unnest_columns_with_options(unnest.exec_columns.clone(), options)
            }
            _ => LogicalPlanBuilder::from(Arc::clone(&self.left))
                .project(renamed(self.left.schema(), carried)),
        }
    }

    /// An expression with the carried columns in place of its references to the left side.
    fn reading_carried(&self, expr: Expr) -> Result<Expr> {
        let replace = |expr: Expr| {
            let Expr::OuterReferenceColumn(_, column) = &expr else {
                return Ok(Transformed::no(expr));
            };
            Ok(match self.left.schema().maybe_index_of_column(column) {
                Some(at) => Transformed::yes(self.carried[at].clone().into()),
                None => Transformed::no(expr),
            })
        };
        expr.transform_up(replace).data()
    }
}
