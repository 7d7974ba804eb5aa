//! DataFusion can't sort `SELECT f(t.p) AS p` by `t.p`, since one list can't hold both names.
//!
//! Such a query selects its keys under other names, and an outer one sorts by those and drops them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderByKind, Query, SelectItem, SetExpr, VisitMut, VisitorMut, visit_expressions,
};
use mct_planner::guards::select_all_from;

use super::corrections::Clashes;
use super::labels::lower;

/// Rewrites each query that sorts by a column whose name is known to clash with an alias.
pub(super) fn hide_clashing_keys(tree: &mut impl VisitMut, clashes: &Clashes) {
    _ = tree.visit(&mut Hider(clashes));
}

struct Hider<'a>(&'a Clashes);

impl VisitorMut for Hider<'_> {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.hide_keys(query);
        ControlFlow::Continue(())
    }
}

impl Hider<'_> {
    fn hide_keys(&self, query: &mut Query) -> Option<()> {
        let (SetExpr::Select(select), OrderByKind::Expressions(keys)) =
            (&mut *query.body, &mut query.order_by.as_mut()?.kind)
        else {
            return None;
        };
        let alias_of = |item: &SelectItem| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(lower(alias)),
            _ => None,
        };
        let aliases: Vec<_> = select.projection.iter().filter_map(alias_of).collect();
        let clashes =
            |name: &Ident| aliases.contains(&lower(name)) && self.0.is_repeated(&name.value);
        let search = visit_expressions(keys, |expr| match expr {
            Expr::CompoundIdentifier(names) if names.last().is_some_and(clashes) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        if search.is_continue() || select.distinct.is_some() {
            return None;
        }

        let mut hidden = Vec::new();
        for key in keys {
            let names_item = match &key.expr {
                Expr::Identifier(name) => aliases.contains(&lower(name)),
                other => matches!(other, Expr::Value(_)),
            };
            if !names_item {
                let alias = Ident::with_quote('"', format!("key#{}", hidden.len()));
                hidden.push(alias.to_string());
                let expr = std::mem::replace(&mut key.expr, Expr::Identifier(alias.clone()));
                select
                    .projection
                    .push(SelectItem::ExprWithAlias { expr, alias });
            }
        }
        select_all_from(select, &format!("EXCLUDE ({})", hidden.join(", "))).ok()
    }
}
