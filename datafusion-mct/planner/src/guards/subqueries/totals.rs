//! An aggregate with no groups has a row even if its correlation finds none, but DataFusion's join
//! loses that row.
//!
//! It makes up for that only in a scalar subquery that is just the aggregate. So each aggregate
//! becomes such a subquery, and what the query does with its one row moves out to the outer query.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, FetchType, LogicalPlan, LogicalPlanBuilder, SkipType, lit, when,
};

use super::correlation::{Needed, check_can_be_joined, is_correlated};
use super::{Outer, is_subquery, subquery};
use crate::guards::has_expr;

/// The one row of such a subquery, as expressions of the outer query.
pub(super) struct Total {
    columns: Vec<Expr>,
    /// What its HAVING and any other filters ask of it.
    condition: Option<Expr>,
}

/// The input of a node that makes at most one row of one row.
fn input_of_row(plan: &LogicalPlan) -> Result<Option<&LogicalPlan>> {
    let keeps_one = match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            let is_correlated_below = |expr: &Expr| {
                is_subquery(expr)
                    && !matches!(expr, Expr::ScalarSubquery(scalar) if scalar.outer_ref_columns.is_empty())
            };
            !has_expr(plan, is_correlated_below)?
        }
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => true,
        LogicalPlan::Limit(limit) => {
            matches!(limit.get_skip_type()?, SkipType::Literal(0))
                && matches!(
                    limit.get_fetch_type()?,
                    FetchType::Literal(None | Some(1..))
                )
        }
        _ => false,
    };
    Ok(keeps_one.then(|| plan.inputs()[0]))
}

/// The node, if it is an aggregate with no groups whose input refers to the outer query.
fn as_correlated_total(plan: &LogicalPlan) -> Result<Option<&Aggregate>> {
    Ok(match plan {
        LogicalPlan::Aggregate(total)
            if total.group_expr.is_empty() && is_correlated(&total.input)? =>
        {
            Some(total)
        }
        _ => None,
    })
}

/// Whether a subquery's only row comes from such an aggregate.
pub(super) fn is_total(mut rows: &LogicalPlan) -> Result<bool> {
    while let Some(input) = input_of_row(rows)? {
        rows = input;
    }
    Ok(as_correlated_total(rows)?.is_some())
}

/// The aggregate's input, if the subquery is a correlated total or an expression of one.
/// DataFusion gets those right.
pub(super) fn input_of_plain(rows: &LogicalPlan) -> Result<Option<&LogicalPlan>> {
    let total = match rows {
        LogicalPlan::Projection(projection)
            if projection.expr.iter().all(Expr::any_column_refs)
                && !rows.contains_outer_reference()
                && !has_expr(rows, is_subquery)? =>
        {
            &projection.input
        }
        other => other,
    };
    Ok(as_correlated_total(total)?.map(|total| &*total.input))
}

impl Total {
    /// `None` if the subquery is no correlated total.
    pub fn of(rows: &LogicalPlan, outer: &Outer<'_>) -> Result<Option<Self>> {
        if let Some(total) = as_correlated_total(rows)? {
            check_can_be_joined(&total.input, Needed::Rows)?;
            let alone = |call: &Expr| {
                let aggregate =
                    Aggregate::try_new(Arc::clone(&total.input), Vec::new(), vec![call.clone()])?;
                // The outer query may have an aggregate of the same name.
                let value = Expr::Column(Column::from(aggregate.schema.qualified_field(0)));
                let value = value.alias(outer.config.alias_generator().next("__total"));
                let named =
                    LogicalPlanBuilder::from(LogicalPlan::Aggregate(aggregate)).project([value])?;
                Ok(Expr::ScalarSubquery(subquery(named.build()?)))
            };
            return Ok(Some(Self {
                columns: total.aggr_expr.iter().map(alone).collect::<Result<_>>()?,
                condition: None,
            }));
        }
        let Some(input) = input_of_row(rows)? else {
            return Ok(None);
        };
        let Some(mut total) = Self::of(input, outer)? else {
            return Ok(None);
        };
        let lift = |expr: &Expr| total.lift(expr, input.schema(), &outer.schema);
        match rows {
            LogicalPlan::Projection(projection) => {
                total.columns = projection.expr.iter().map(lift).collect::<Result<_>>()?;
            }
            LogicalPlan::Filter(filter) => {
                total.condition = Some(total.exists().and(lift(&filter.predicate)?.is_true()))
            }
            _ => {}
        }
        Ok(Some(total))
    }

    /// An expression on the row, whose columns are those of `schema`, as one of the outer query.
    fn lift(&self, expr: &Expr, schema: &DFSchema, outer: &DFSchema) -> Result<Expr> {
        let replace = |expr| {
            Ok(match expr {
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                Expr::Column(column) => {
                    Transformed::yes(self.columns[schema.index_of_column(&column)?].clone())
                }
                Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => {
                    Transformed::yes(column.into())
                }
                other => Transformed::no(other),
            })
        };
        expr.clone().transform_up(replace).data()
    }

    /// Whether the row passes the subquery's filters.
    pub fn exists(&self) -> Expr {
        self.condition.clone().unwrap_or(lit(true))
    }

    /// Its columns, whether or not it exists.
    pub fn columns(&self) -> &[Expr] {
        &self.columns
    }

    /// Its first column, whether or not it exists.
    pub fn first(&self) -> Expr {
        self.columns[0].clone()
    }

    /// Its first column, or NULL if the row doesn't pass.
    pub fn scalar(&self) -> Result<Expr> {
        match &self.condition {
            Some(condition) => when(condition.clone(), self.first()).end(),
            None => Ok(self.first()),
        }
    }
}
