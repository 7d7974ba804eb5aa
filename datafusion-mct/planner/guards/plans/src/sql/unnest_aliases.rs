//! Beside an `unnest`, DataFusion puts a select list's items and the columns that they read in one
//! projection. So it refuses `lower(name) AS name`.
//!
//! Such an item gets another name in a subquery, and its own again above that.

use std::collections::HashSet;

use datafusion::common::{Column, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Ident, Query, Select, SelectItem, TableFactor};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{
    alias, is_call_of, normalized, parenthesize, select_all_from, selects_of, visit_own_expressions,
};

pub const HOOKS: &[Hook] = &[Hook::SqlQuery(rename_items), Hook::Relation(restore_names)];

const MARK: &str = "mct#renamed";
const SUFFIX: &str = "#item";

fn table_names(select: &Select) -> HashSet<String> {
    let mut names = HashSet::new();
    let mut rest: Vec<_> = select.from.iter().collect();
    while let Some(tables) = rest.pop() {
        let joined = tables.joins.iter().map(|join| &join.relation);
        for factor in joined.chain([&tables.relation]) {
            let name = match factor {
                TableFactor::Table {
                    alias: Some(alias), ..
                }
                | TableFactor::Derived {
                    alias: Some(alias), ..
                }
                | TableFactor::UNNEST {
                    alias: Some(alias), ..
                } => Some(&alias.name),
                TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
                TableFactor::NestedJoin {
                    table_with_joins, ..
                } => {
                    rest.push(table_with_joins);
                    None
                }
                _ => None,
            };
            names.extend(name.map(normalized));
        }
    }
    names
}

/// The names of the columns that a select list reads, if it unnests.
fn read_beside_unnest(select: &mut Select, tables: &HashSet<String>) -> HashSet<String> {
    let mut names = HashSet::new();
    let mut unnests = false;
    visit_own_expressions(&mut select.projection, |expr| {
        match &*expr {
            ast::Expr::Identifier(name) => _ = names.insert(normalized(name)),
            ast::Expr::CompoundIdentifier(parts) => {
                // The column follows its table, and comes before a struct's fields.
                let at = parts
                    .iter()
                    .rposition(|part| tables.contains(&normalized(part)));
                names.extend(parts.get(at.map_or(0, |at| at + 1)).map(normalized));
            }
            ast::Expr::Function(call) => unnests |= is_call_of(call, &["unnest"]),
            _ => {}
        }
    });
    if unnests { names } else { HashSet::new() }
}

/// Whether an expression is a column that has this name already.
fn is_called(expr: &ast::Expr, alias: &Ident, tables: &HashSet<String>) -> bool {
    let name = match expr {
        ast::Expr::Identifier(name) => Some(name),
        ast::Expr::CompoundIdentifier(parts) => match &parts[..] {
            [.., table, name] if tables.contains(&normalized(table)) => Some(name),
            _ => None,
        },
        _ => None,
    };
    name.map(normalized) == Some(normalized(alias))
}

fn rename_items(query: &mut Query) -> Result<()> {
    for select in selects_of(&mut query.body) {
        // Its keys mean the items by their names. It is refused beside an unnest in any case.
        if matches!(select.distinct, Some(ast::Distinct::On(_))) {
            continue;
        }
        let tables = table_names(select);
        let read = read_beside_unnest(select, &tables);
        let mut is_renamed = false;
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && read.contains(&normalized(alias))
                && is_called(expr, alias, &tables)
            {
                *item = SelectItem::UnnamedExpr(expr.clone());
            }
            // An `unnest` has a name of DataFusion's until it is done.
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && read.contains(&normalized(alias))
                && !matches!(expr, ast::Expr::Function(call) if is_call_of(call, &["unnest"]))
            {
                *alias = Ident::with_quote('"', format!("{}{SUFFIX}", normalized(alias)));
                is_renamed = true;
            }
        }
        if is_renamed {
            select_all_from(select, "")?;
            parenthesize(
                &mut select.from[0].relation,
                Vec::new(),
                alias(MARK, Vec::new()),
            );
        }
    }
    Ok(())
}

fn restore_names(
    factor: TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<RelationPlanning> {
    let rows = match factor {
        TableFactor::NestedJoin {
            table_with_joins,
            alias: Some(alias),
        } if alias.name.value == MARK => context.plan(table_with_joins.relation)?,
        other => return Ok(RelationPlanning::Original(Box::new(other))),
    };
    let restored = |column: Column| match column.name.strip_suffix(SUFFIX).map(String::from) {
        Some(name) => Expr::Column(column).alias(name),
        None => Expr::Column(column),
    };
    let columns = rows.schema().columns().into_iter().map(restored);
    let plan = LogicalPlanBuilder::from(rows).project(columns)?.build()?;
    Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
        plan, None,
    ))))
}
