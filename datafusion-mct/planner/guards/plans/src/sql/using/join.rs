//! Plans a marked join, and above it a projection with one column for each key.
//!
//! That column is where the left side's key was. A side's own key stays beside it only if the query
//! mentions it, as in `b.k`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{
    Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result, TableReference, not_impl_err,
};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableFactor};
use itertools::Itertools;
use mct_guard_core::walk::{has_node, rewrite_nodes};

use super::names::Mentions;
use super::{MARK, keyed};

pub(super) fn plan_marked(
    factor: TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<RelationPlanning> {
    let (mut tables, mark) = match factor {
        TableFactor::NestedJoin {
            table_with_joins,
            alias: Some(alias),
        } if alias.name.value.starts_with(MARK) => (table_with_joins, alias),
        other => return Ok(RelationPlanning::Original(Box::new(other))),
    };
    let last = tables.joins.pop();
    let Some((join, (join_type, constraint))) =
        last.as_ref().and_then(|join| Some((join, keyed(join)?)))
    else {
        return not_impl_err!("the alias {}", mark.name);
    };
    let left = context.plan(TableFactor::NestedJoin {
        table_with_joins: tables,
        alias: None,
    })?;
    let right = context.plan(join.relation.clone())?;
    let sides = Sides {
        left: &left,
        right: &right,
        join_type,
        merged_table: &mark.name.value,
        mentions: Mentions::from_columns(mark.columns),
    };

    let mut keys = Vec::new();
    for name in key_names(constraint, &left, &right, context)? {
        let key = sides.key(&name)?;
        if key.has_several_columns() && sides.mentions.has_bare(&name) {
            check_not_outer(&name, context)?;
        }
        keys.push(key);
    }
    let plan = join_on(left, right, join_type, &keys)?;
    Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
        plan, None,
    ))))
}

/// DataFusion would take a bare name with several columns for the outer query's.
fn check_not_outer(name: &str, context: &mut dyn RelationPlannerContext) -> Result<()> {
    let bare = ast::Expr::Identifier(ast::Ident::with_quote('"', name));
    match context.sql_expr_to_logical_expr(bare, &DFSchema::empty())? {
        Expr::OuterReferenceColumn(..) => not_impl_err!(
            "a bare {name} in a subquery that joins on it, and also names it with its table. Name each with its table"
        ),
        _ => Ok(()),
    }
}

fn key_names(
    constraint: &ast::JoinConstraint,
    left: &LogicalPlan,
    right: &LogicalPlan,
    context: &dyn RelationPlannerContext,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if let ast::JoinConstraint::Using(listed) = constraint {
        for name in listed {
            let Some(name) = name
                .0
                .iter()
                .exactly_one()
                .ok()
                .and_then(|part| part.as_ident())
            else {
                return not_impl_err!("USING takes bare names, and not {name}");
            };
            names.push(context.normalize_ident(name.clone()));
        }
    } else {
        let of_right = right.schema().fields().iter().map(|field| field.name());
        names.extend(
            of_right
                .filter(|name| left.schema().has_column_with_unqualified_name(name))
                .cloned(),
        );
    }
    Ok(names.into_iter().unique().collect())
}

/// One name that both sides have.
struct Key {
    left: Column,
    right: Column,
    /// The columns of that name that stay, so that the query can tell the sides apart.
    mentioned: Vec<Column>,
    /// The column that a bare name and `*` show. It is `left`, if nothing else is needed.
    merged: Column,
}

fn is_merged(column: &Column) -> bool {
    column
        .relation
        .as_ref()
        .is_some_and(|table| table.table().starts_with(MARK))
}

/// The join, and what the query wants of it.
struct Sides<'a> {
    left: &'a LogicalPlan,
    right: &'a LogicalPlan,
    join_type: JoinType,
    merged_table: &'a str,
    mentions: Mentions,
}

impl Sides<'_> {
    fn key(&self, name: &str) -> Result<Key> {
        let left = key_of(self.left, name)?;
        let right = key_of(self.right, name)?;
        let is_mentioned = |column: &Column| {
            let table = column.relation.as_ref();
            !is_merged(column) && table.is_some_and(|table| self.mentions.has(table.table(), name))
        };
        let mut mentioned =
            merge_schema(&[self.left, self.right]).columns_with_unqualified_name(name);
        mentioned.retain(is_mentioned);

        let is_left_enough = matches!(self.join_type, JoinType::Inner | JoinType::Left)
            && mentioned.iter().all(|column| *column == left)
            && !self.mentions.has(self.merged_table, name);
        let merged = if is_left_enough {
            left.clone()
        } else {
            Column::new(Some(TableReference::bare(self.merged_table)), name)
        };
        Ok(Key {
            left,
            right,
            mentioned,
            merged,
        })
    }
}

/// The column that a bare name means on one side, which may have such joins of its own.
fn key_of(side: &LogicalPlan, name: &str) -> Result<Column> {
    let schemas = [&**side.schema()];
    let bare = Column::new_unqualified(name);
    let first =
        bare.normalize_with_schemas_and_ambiguity_check(&[&schemas], &side.using_columns()?)?;
    let all = side.schema().columns_with_unqualified_name(name);
    Ok(all.into_iter().find(is_merged).unwrap_or(first))
}

impl Key {
    fn has_several_columns(&self) -> bool {
        self.mentioned.iter().any(|column| *column != self.merged)
    }

    /// The merged column, as an expression of the join's.
    fn value(&self, join_type: JoinType) -> Expr {
        let left = Expr::Column(self.left.clone());
        if self.merged == self.left {
            return left;
        }
        let value = match join_type {
            JoinType::Right => self.right.clone().into(),
            JoinType::Full => coalesce(vec![left, self.right.clone().into()]),
            _ => left,
        };
        value.alias_qualified(self.merged.relation.clone(), &self.merged.name)
    }
}

fn join_on(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    keys: &[Key],
) -> Result<LogicalPlan> {
    let equalities = keys
        .iter()
        .map(|key| Expr::Column(key.left.clone()).eq(key.right.clone().into()));
    let joined = LogicalPlanBuilder::from(left).join_on(right, join_type, equalities)?;
    let mut columns = Vec::new();
    let mut seen = HashSet::new();
    for column in joined.schema().columns() {
        let Some(key) = keys.iter().find(|key| key.merged.name == column.name) else {
            columns.push(column.into());
            continue;
        };
        let mut here = Vec::new();
        if key.mentioned.contains(&column) && column != key.merged {
            here.push(column.clone().into());
        }
        if seen.insert(&key.merged.name) {
            // A bare name means the first column. Where the left side always has the row that is its
            // own key, so `SELECT k .. GROUP BY a.k` is valid.
            let follows =
                column == key.left && matches!(join_type, JoinType::Inner | JoinType::Left);
            here.insert(if follows { here.len() } else { 0 }, key.value(join_type));
        }
        columns.extend(here);
    }
    with_name_set(joined.project(columns)?.build()?, keys)
}

/// Tells DataFusion which columns of one name are not ambiguous, so that `*` shows just the one whose
/// table sorts first. It learns that only from the keys of a USING, so this is a join with one empty row.
fn with_name_set(rows: LogicalPlan, keys: &[Key]) -> Result<LogicalPlan> {
    let mut pairs = Vec::new();
    for key in keys {
        let others = key.mentioned.iter().filter(|column| **column != key.merged);
        pairs.extend(others.map(|other| (key.merged.clone().into(), other.clone().into())));
    }
    if pairs.is_empty() {
        return Ok(rows);
    }
    let is_null_aware = false;
    let name_set = Join::try_new(
        Arc::new(rows),
        Arc::new(LogicalPlanBuilder::empty(true).build()?),
        pairs,
        None,
        JoinType::Inner,
        JoinConstraint::Using,
        NullEquality::NullEqualsNothing,
        is_null_aware,
    )?;
    Ok(LogicalPlan::Join(name_set))
}

/// No real USING has a side with no columns.
fn is_name_set(join: &Join) -> bool {
    join.join_constraint == JoinConstraint::Using && join.right.schema().fields().is_empty()
}

pub(super) fn remove_name_sets(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_node(&plan, |node| {
        Ok(matches!(node, LogicalPlan::Join(join) if is_name_set(join)))
    })? {
        return Ok(plan);
    }
    rewrite_nodes(plan, |node| match node {
        LogicalPlan::Join(join) if is_name_set(&join) => {
            Ok(Transformed::yes(Arc::unwrap_or_clone(join.left)))
        }
        other => Ok(Transformed::no(other)),
    })
}
