//! An aggregate with no groups has a row even if its correlation finds none, but DataFusion's join
//! loses that row.
//!
//! It makes up for that only in a scalar subquery that is just the aggregate. So each aggregate
//! becomes such a subquery, and what the query does with its one row moves out to the outer query.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, lit, when,
};
use mct_guard_core::walk::has_expr;

use super::correlation::{Key, check_reach, is_simple};
use super::kinds::is_subquery;
use super::lift::{Needed, keeps_first_row, refuse_unequal};
use super::placement::needs_join;
use super::{Outer, subquery};

/// The one row of such a subquery, as expressions of the outer query.
pub(super) struct Total {
    columns: Vec<Expr>,
    /// What its HAVING and any other filters ask of it.
    condition: Option<Expr>,
}

/// The input of a node that makes at most one row of one row.
fn input_of_row(plan: &LogicalPlan) -> Result<Option<&LogicalPlan>> {
    let keeps_one = match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => !has_expr(plan, needs_join)?,
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => true,
        LogicalPlan::Limit(limit) => keeps_first_row(limit)?,
        _ => false,
    };
    Ok(keeps_one.then(|| plan.inputs()[0]))
}

/// The node, if it is an aggregate with no groups.
fn as_total(plan: &LogicalPlan) -> Option<&Aggregate> {
    match plan {
        LogicalPlan::Aggregate(total) if total.group_expr.is_empty() => Some(total),
        _ => None,
    }
}

/// Whether a subquery's only row comes from such an aggregate.
pub(super) fn is_total(mut rows: &LogicalPlan) -> Result<bool> {
    while let Some(input) = input_of_row(rows)? {
        rows = input;
    }
    Ok(as_total(rows).is_some())
}

/// Whether a subquery is a simply correlated total, or an expression of one. DataFusion gets those
/// right.
pub(super) fn is_plain(rows: &LogicalPlan) -> Result<bool> {
    let total = match rows {
        LogicalPlan::Projection(projection)
            if projection.expr.iter().all(Expr::any_column_refs)
                && !has_expr(rows, is_subquery)? =>
        {
            &projection.input
        }
        other => other,
    };
    Ok(as_total(total).is_some() && is_simple(rows)?)
}

/// A total's input, correlated only by `column = outer value`.
fn keyed_input(total: &Aggregate, outer: &Outer<'_>) -> Result<Arc<LogicalPlan>> {
    if is_simple(&LogicalPlan::Aggregate(total.clone()))? {
        return Ok(Arc::clone(&total.input));
    }
    let mut lifted = outer.lift(&total.input, Needed::Rows)?;
    for call in &total.aggr_expr {
        lifted.inner_only(call, "in an aggregate's argument")?;
    }
    for condition in std::mem::take(&mut lifted.conditions) {
        if !condition.any_column_refs() {
            let passes = lifted.carry(lit(true))?;
            lifted.conditions.push(passes.eq(condition));
            continue;
        }
        let Some(key) = Key::of(&condition).filter(|key| key.inner.try_as_col().is_some()) else {
            return refuse_unequal("an aggregate, or in a scalar subquery");
        };
        if key.operator == Operator::Eq {
            lifted.conditions.push(condition);
            continue;
        }
        let filler = ScalarValue::new_default(&key.inner.get_type(lifted.rows.schema())?)?;
        let inner_parts = never_null(key.inner, &filler)?;
        for (inner, outer) in inner_parts.into_iter().zip(never_null(key.outer, &filler)?) {
            let inner = lifted.carry(inner)?;
            lifted.conditions.push(inner.eq(outer));
        }
    }
    lifted.into_filter().map(Arc::new)
}

/// Two values that are never NULL, and that both are equal just where the value is not distinct.
fn never_null(value: &Expr, filler: &ScalarValue) -> Result<[Expr; 2]> {
    let is_null = value.clone().is_null();
    let filled = when(is_null.clone(), lit(filler.clone())).otherwise(value.clone())?;
    Ok([is_null, filled])
}

impl Total {
    /// `None` if the subquery is no total.
    pub fn of(rows: &LogicalPlan, outer: &Outer<'_>) -> Result<Option<Self>> {
        if let Some(total) = as_total(rows) {
            check_reach(rows, &outer.schema)?;
            let input = keyed_input(total, outer)?;
            let alone = |call: &Expr| {
                let aggregate =
                    Aggregate::try_new(Arc::clone(&input), Vec::new(), vec![call.clone()])?;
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
        let lift = |expr: &Expr| total.lift(expr, input.schema(), outer);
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
    fn lift(&self, expr: &Expr, schema: &DFSchema, outer: &Outer<'_>) -> Result<Expr> {
        let replace = |expr| {
            Ok(match expr {
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                Expr::Column(column) => {
                    Transformed::yes(self.columns[schema.index_of_column(&column)?].clone())
                }
                other => Transformed::no(other),
            })
        };
        outer.as_own(expr.clone().transform_up(replace).data()?)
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
