//! In `SELECT b.s FROM a, b ORDER BY s`, the key is the selected column. If both tables have one of
//! that name and so has an outer query, DataFusion takes the outer query's.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{Expr, OrderByKind, Query, SelectItem, SetExpr};
use itertools::Itertools;
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::normalized;

pub const HOOKS: &[Hook] = &[Hook::SqlQuery(qualify_keys)];

fn qualify_keys(query: &mut Query) -> Result<()> {
    let order = query.order_by.as_mut().map(|order| &mut order.kind);
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) = (&*query.body, order)
    else {
        return Ok(());
    };
    let is_join =
        select.from.len() > 1 || select.from.iter().any(|tables| !tables.joins.is_empty());
    if !is_join {
        return Ok(());
    }
    for key in keys {
        let Expr::Identifier(name) = &key.expr else {
            continue;
        };
        let named = select
            .projection
            .iter()
            .filter(|item| name_of(item) == Some(normalized(name)));
        if let Ok(SelectItem::UnnamedExpr(column) | SelectItem::ExprWithAlias { expr: column, .. }) =
            named.exactly_one()
            && matches!(column, Expr::CompoundIdentifier(parts) if parts.last().map(normalized) == Some(normalized(name)))
        {
            key.expr = column.clone();
        }
    }
    Ok(())
}

fn name_of(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(normalized(name)),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().map(normalized),
        _ => None,
    }
}
