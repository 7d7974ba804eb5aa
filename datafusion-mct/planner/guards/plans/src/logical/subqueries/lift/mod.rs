//! DataFusion lifts a correlated filter out of its subquery even over operators whose rows that
//! changes, and loses the filter's columns on the way.
//!
//! So we lift it, from the leaves up. What is left refers to no outer query, and carries the values
//! that the lifted expressions read in extra columns, under names of their own.

mod operators;

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, binary_expr,
};
use datafusion::optimizer::OptimizerConfig;

pub(super) use self::operators::{keeps_first_row, liftable_sides};
use super::correlation::{Key, refuse};
use super::kinds::{has_part, is_subquery, is_test};
use super::rewrite_node;

/// What the outer query needs of a subquery's rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needed {
    Rows,
    /// Which rows there are, but not how often each is there.
    Values,
    /// Only whether there are any.
    Existence,
}

/// A subquery, taken apart.
pub(super) struct Lifted<'a> {
    /// The rows for all outer rows together.
    pub rows: LogicalPlan,
    /// Which of them belong to one outer row.
    pub conditions: Vec<Expr>,
    /// The subquery's columns that depend on the outer row, and so are missing from `rows`.
    pub deferred: HashMap<Column, Expr>,
    /// The order in which a LIMIT would take the rows.
    order: Vec<SortExpr>,
    config: &'a dyn OptimizerConfig,
}

impl Lifted<'_> {
    /// An expression on the subquery's columns, with the deferred ones written out.
    pub fn resolve(&self, expr: &Expr) -> Result<Expr> {
        let replace = |part: Expr| {
            let value = part.try_as_col().and_then(|name| self.deferred.get(name));
            Ok(value.map_or(Transformed::no(part), |value| {
                Transformed::yes(value.clone())
            }))
        };
        expr.clone().transform_up(replace).data()
    }

    /// The same, where the outer row can't be read.
    pub fn inner_only(&self, expr: &Expr, place: &str) -> Result<Expr> {
        let resolved = self.resolve(expr)?;
        if resolved.contains_outer() {
            return refuse(place);
        }
        Ok(resolved)
    }

    /// Adds a value to the rows, and gives its column.
    pub fn carry(&mut self, value: Expr) -> Result<Expr> {
        let name = self.config.alias_generator().next("__carried");
        let mut columns = self.columns();
        columns.push(value.alias(&name));
        self.extend(|rows| rows.project(columns))?;
        Ok(Column::new_unqualified(name).into())
    }

    /// The rows of one outer row, as a subquery of the shape that DataFusion joins.
    pub fn into_filter(self) -> Result<LogicalPlan> {
        match conjunction(self.conditions) {
            Some(condition) => LogicalPlanBuilder::from(self.rows)
                .filter(condition)?
                .build(),
            None => Ok(self.rows),
        }
    }

    /// Drops every column but the carried ones.
    pub fn keep_only_carried(&mut self) -> Result<()> {
        let carried = self.carried();
        self.extend(|rows| rows.project(carried))
    }

    fn columns(&self) -> Vec<Expr> {
        let columns = self.rows.schema().columns();
        columns.into_iter().map(Expr::Column).collect()
    }

    fn extend(
        &mut self,
        add: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder>,
    ) -> Result<()> {
        self.rows = add(std::mem::take(&mut self.rows).into())?.build()?;
        Ok(())
    }

    /// The expressions that will be evaluated above the rows.
    fn lifted_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let sort_keys = self.order.iter_mut().map(|key| &mut key.expr);
        self.conditions
            .iter_mut()
            .chain(self.deferred.values_mut())
            .chain(sort_keys)
    }

    /// The columns that those read, in the order of the rows' own.
    fn carried(&mut self) -> Vec<Expr> {
        let mut columns = self.rows.schema().columns();
        let lifted: Vec<&Expr> = self.lifted_mut().map(|expr| &*expr).collect();
        let read: Vec<_> = lifted.into_iter().flat_map(Expr::column_refs).collect();
        columns.retain(|column| read.contains(&column));
        columns.into_iter().map(Expr::Column).collect()
    }

    /// An expression that reads carried copies in place of the rows' columns.
    fn lift_expr(&mut self, expr: Expr) -> Result<Expr> {
        let replace = |part: Expr| {
            if part.try_as_col().is_none() && !is_subquery(&part) {
                return Ok(Transformed::no(part));
            }
            let needs_join = is_test(&part);
            let carried = self.carry(part)?;
            if needs_join {
                self.rows = rewrite_node(std::mem::take(&mut self.rows), self.config)?.data;
            }
            Ok(Transformed::new(carried, true, TreeNodeRecursion::Jump))
        };
        expr.transform_down(replace).data()
    }

    fn filter(&mut self, predicate: &Expr) -> Result<()> {
        let predicate = self.resolve(predicate)?;
        let (correlated, own): (Vec<_>, Vec<_>) = split_conjunction(&predicate)
            .into_iter()
            .flat_map(factors)
            .partition(Expr::contains_outer);
        if let Some(own) = conjunction(own) {
            self.extend(|rows| rows.filter(own))?;
        }
        for condition in correlated {
            let lifted = match Key::of(&condition) {
                Some(key) if key.inner.any_column_refs() && !has_part(key.inner, is_test) => {
                    let inner = self.carry(key.inner.clone())?;
                    binary_expr(inner, key.operator, key.outer.clone())
                }
                _ => self.lift_expr(condition)?,
            };
            self.conditions.push(lifted);
        }
        Ok(())
    }

    /// Columns whose values part the rows into those of each outer row. `None` if there are none,
    /// as when two outer rows can share some of their rows.
    fn keys(&self) -> Option<Vec<Expr>> {
        let column = |key: Key<'_>| key.inner.try_as_col().cloned().map(Expr::Column);
        self.conditions
            .iter()
            .filter(|condition| condition.any_column_refs())
            .map(|condition| Key::of(condition).and_then(column))
            .collect()
    }

    /// Those keys, for an operator that must see the rows of each outer row apart.
    fn keys_below(&self, operator: &str) -> Result<Vec<Expr>> {
        self.keys().map_or_else(|| refuse_unequal(operator), Ok)
    }
}

pub(super) fn refuse_unequal<T>(operator: &str) -> Result<T> {
    refuse(&format!("by anything but `=` below {operator}"))
}

/// Splits `(a AND b) OR (a AND c)` into `a` and `b OR c`, so that `a` can be a key.
fn factors(condition: &Expr) -> Vec<Expr> {
    let branches: Vec<_> = split_binary(condition, Operator::Or)
        .into_iter()
        .map(split_conjunction)
        .collect();
    let mut common = branches[0].clone();
    common.retain(|term| !term.is_volatile() && branches.iter().all(|all| all.contains(term)));
    let rest_of = |branch: &Vec<&Expr>| {
        let rest = branch.iter().filter(|term| !common.contains(term));
        conjunction(rest.copied().cloned())
    };
    // A branch with nothing left is true, and so is the whole OR.
    let rests: Option<Vec<_>> = branches.iter().map(rest_of).collect();
    let rest = rests.and_then(|rests| rests.into_iter().reduce(Expr::or));
    common.iter().copied().cloned().chain(rest).collect()
}
