//! The names of columns that a query mentions, which decide what a join with USING must keep.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, TableAliasColumnDef,
    Visit, VisitMut, Visitor,
};
use mct_guard_core::syntax::{is_aggregate_call, normalized, visit_own_expressions};

/// Stands for the column in `t.*`.
const ANY_COLUMN: &str = "*";
/// Stands for the table of a bare name.
const NO_TABLE: &str = "";

/// Each `k`, `t.k` and `t.*` of a query and its subqueries. Case is left out: too many do no harm.
#[derive(Default)]
pub(super) struct Mentions(BTreeSet<String>);

fn mention(table: &str, column: &str) -> String {
    format!("{table}.{column}").to_lowercase()
}

impl Mentions {
    pub fn of(query: &Query) -> Self {
        let mut mentions = Self::default();
        _ = Visit::visit(query, &mut mentions);
        mentions
    }

    pub fn into_columns(self) -> Vec<TableAliasColumnDef> {
        self.0
            .into_iter()
            .map(TableAliasColumnDef::from_name)
            .collect()
    }

    pub fn from_columns(columns: Vec<TableAliasColumnDef>) -> Self {
        Self(
            columns
                .into_iter()
                .map(|column| column.name.value)
                .collect(),
        )
    }

    pub fn has(&self, table: &str, column: &str) -> bool {
        self.0.contains(&mention(table, column)) || self.0.contains(&mention(table, ANY_COLUMN))
    }

    pub fn has_bare(&self, column: &str) -> bool {
        self.has(NO_TABLE, column)
    }

    /// Whether any table's column of this name is mentioned.
    pub fn may_qualify(&self, column: &str) -> bool {
        let endings = [column, ANY_COLUMN].map(|column| mention(NO_TABLE, column));
        let qualifies =
            |known: &String, ending: &String| known != ending && known.ends_with(ending);
        self.0
            .iter()
            .any(|known| endings.iter().any(|ending| qualifies(known, ending)))
    }
}

impl Visitor for Mentions {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(name) => _ = self.0.insert(mention(NO_TABLE, &name.value)),
            Expr::CompoundIdentifier(names) => {
                let pairs = names.windows(2);
                self.0
                    .extend(pairs.map(|pair| mention(&pair[0].value, &pair[1].value)));
            }
            // As in `t.k[1]`, whose parts the parser doesn't put together.
            Expr::CompoundFieldAccess { root, .. } => {
                if let Expr::Identifier(table) = &**root {
                    self.0.insert(mention(&table.value, ANY_COLUMN));
                }
            }
            _ => {}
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

/// Gives each of these bare names its table. In a subquery the name may mean another column.
pub(super) fn qualify(clause: &mut impl VisitMut, tables: &HashMap<String, Ident>) {
    visit_own_expressions(clause, |expr| {
        if let Expr::Identifier(name) = expr
            && let Some(table) = tables.get(&normalized(name))
        {
            *expr = Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
        }
    });
}

/// The same, but only within aggregates, whose arguments are read before the rows are grouped.
pub(super) fn qualify_aggregated(clause: &mut impl VisitMut, tables: &HashMap<String, Ident>) {
    visit_own_expressions(clause, |expr| {
        if let Expr::Function(function) = expr
            && function.over.is_none()
            && is_aggregate_call(function)
        {
            qualify(function, tables);
        }
    });
}
