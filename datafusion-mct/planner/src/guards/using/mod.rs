//! The key of USING or NATURAL is one column, which comes from whichever side has the row.
//!
//! DataFusion takes a bare `k` from the left side, and that of `*` from the table whose name sorts
//! first. So it is NULL wherever an outer join pads that side.
//!
//! Each such join is marked in the syntax tree, and `join.rs` plans it.

mod join;
mod refusal;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::common::{JoinType, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins,
    Visit, Visitor,
};

use super::hooks::Hook;
use super::syntax::selects_of;

pub(super) const HOOKS: &[Hook] = &[
    Hook::SqlQuery(mark_joins),
    Hook::Relation(join::plan_marked),
    Hook::AfterPlanning(join::remove_name_sets),
    Hook::BeforeCoercion {
        name: "mct_using",
        rewrite: |plan, _| refusal::check(plan),
    },
];

/// The alias of a marked join. Its column list holds the qualified names that the query mentions.
const MARK: &str = "mct#using";
/// Stands for the column in `t.*`.
const ANY_COLUMN: &str = "*";

/// How a mention is written in that list. Letter case is left out, since too many do no harm.
fn mention(table: &str, column: &str) -> String {
    format!("{table}.{column}").to_lowercase()
}

/// The type and keys of a join that we plan.
fn keyed(join: &Join) -> Option<(JoinType, &JoinConstraint)> {
    use JoinOperator::{FullOuter, Inner, Left, LeftOuter, Right, RightOuter};
    // Only DataFusion can give these the columns to their left.
    if let TableFactor::Derived { lateral: true, .. }
    | TableFactor::Function { lateral: true, .. }
    | TableFactor::UNNEST { .. } = join.relation
    {
        return None;
    }
    let (join_type, keys) = match &join.join_operator {
        JoinOperator::Join(keys) | Inner(keys) => (JoinType::Inner, keys),
        Left(keys) | LeftOuter(keys) => (JoinType::Left, keys),
        Right(keys) | RightOuter(keys) => (JoinType::Right, keys),
        FullOuter(keys) => (JoinType::Full, keys),
        _ => return None,
    };
    matches!(keys, JoinConstraint::Using(_) | JoinConstraint::Natural).then_some((join_type, keys))
}

fn has_keyed_join(tables: &TableWithJoins) -> bool {
    let is_in_parentheses = |factor: &TableFactor| matches!(factor, TableFactor::NestedJoin { table_with_joins, .. } if has_keyed_join(table_with_joins));
    is_in_parentheses(&tables.relation)
        || tables
            .joins
            .iter()
            .any(|join| keyed(join).is_some() || is_in_parentheses(&join.relation))
}

fn mark_joins(query: &mut Query) -> Result<()> {
    let selects = selects_of(&mut query.body);
    if !selects
        .iter()
        .flat_map(|select| &select.from)
        .any(has_keyed_join)
    {
        return Ok(());
    }
    let mut mentions = Mentions::default();
    _ = Visit::visit(&*query, &mut mentions);
    let mut marker = Marker {
        mentions: mentions.0,
        unnamed: 0,
    };
    for select in selects_of(&mut query.body) {
        select
            .from
            .iter_mut()
            .for_each(|tables| marker.mark(tables));
    }
    Ok(())
}

/// Each `t.k` and `t.*` of a query and its subqueries.
#[derive(Default)]
struct Mentions(BTreeSet<String>);

impl Visitor for Mentions {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Expr::CompoundIdentifier(names) = expr {
            let pairs = names.windows(2);
            self.0
                .extend(pairs.map(|pair| mention(&pair[0].value, &pair[1].value)));
        }
        if let Expr::CompoundFieldAccess { root, .. } = expr
            && let Expr::Identifier(table) = &**root
        {
            self.0.insert(mention(&table.value, ANY_COLUMN));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                _,
            ) = item
                && let Some(table) = name.0.last().and_then(|part| part.as_ident())
            {
                self.0.insert(mention(&table.value, ANY_COLUMN));
            }
        }
        ControlFlow::Continue(())
    }
}

struct Marker {
    mentions: BTreeSet<String>,
    /// How many subqueries have been given an alias.
    unnamed: usize,
}

impl Marker {
    /// Puts each such join in parentheses with all that is to its left, and gives that the mark.
    fn mark(&mut self, tables: &mut TableWithJoins) {
        if !has_keyed_join(tables) {
            return;
        }
        self.prepare(&mut tables.relation);
        for mut join in std::mem::take(&mut tables.joins) {
            self.prepare(&mut join.relation);
            let is_keyed = keyed(&join).is_some();
            tables.joins.push(join);
            if is_keyed {
                let columns = self.mentions.iter().map(TableAliasColumnDef::from_name);
                parenthesize(tables, Some(alias(MARK, columns.collect())));
            }
        }
    }

    fn prepare(&mut self, factor: &mut TableFactor) {
        match factor {
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => self.mark(table_with_joins),
            // Two keys can't both be without a table.
            TableFactor::Derived {
                alias: name @ None, ..
            } => {
                self.unnamed += 1;
                *name = Some(alias(&format!("subquery{}", self.unnamed), Vec::new()));
            }
            _ => {}
        }
    }
}

fn alias(name: &str, columns: Vec<TableAliasColumnDef>) -> TableAlias {
    TableAlias {
        explicit: true,
        name: Ident::with_quote('"', name),
        columns,
        at: None,
    }
}

fn parenthesize(tables: &mut TableWithJoins, alias: Option<TableAlias>) {
    let stand_in = TableWithJoins {
        relation: TableFactor::TableFunction {
            expr: Expr::Identifier(Ident::new("")),
            alias: None,
        },
        joins: Vec::new(),
    };
    let table_with_joins = Box::new(std::mem::replace(tables, stand_in));
    tables.relation = TableFactor::NestedJoin {
        table_with_joins,
        alias,
    };
}
