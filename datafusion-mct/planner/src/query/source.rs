//! Readies a query whose rows go into a table or a view.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::{self, Ident, Query, SelectItem, SetExpr};

use super::numbers::{cast_of, number_in, quote_number};
use super::values::{DIGITS_A_DOUBLE_KEEPS, keep_digits};

/// Starts the name of an expression whose position is not known until a wildcard is expanded.
const UNPLACED: &str = "_c#";

/// What a table or view calls a column of such a query.
pub fn column_name(planned: &str, position: usize) -> String {
    if planned.starts_with(UNPLACED) {
        format!("_c{position}")
    } else {
        planned.to_lowercase()
    }
}

/// An INSERT, which matches by position, has `targets`.
pub fn prepare_source(query: &mut Query, targets: Option<&[&Field]>) {
    prepare_outermost(query, targets);
    if targets
        .unwrap_or_default()
        .iter()
        .any(|target| target.data_type().is_decimal())
    {
        keep_digits(query, DIGITS_A_DOUBLE_KEEPS);
    }
}

fn prepare_outermost(query: &mut Query, targets: Option<&[&Field]>) {
    let is_limited = query.limit_clause.is_some();
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            SetExpr::Query(inner) => prepare_outermost(inner, targets),
            SetExpr::Select(select) => {
                name_items(&mut select.projection, targets.is_some());
                // Past a wildcard, positions are not known yet.
                let items = select.projection.iter_mut().map_while(|item| match item {
                    SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                        Some(expr)
                    }
                    _ => None,
                });
                for (item, target) in items.zip(targets.unwrap_or_default()) {
                    if target.data_type().is_decimal() && number_in(item).is_some() {
                        type_literal(item, target.data_type());
                    }
                }
                // They order only the rows within each of Hive's files.
                if !is_limited {
                    (select.sort_by, select.cluster_by) = Default::default();
                }
            }
            SetExpr::Values(values) => {
                let cells = values
                    .rows
                    .iter_mut()
                    .flat_map(|row| row.iter_mut().zip(targets.unwrap_or_default()));
                cells.for_each(|(cell, target)| type_literal(cell, target.data_type()));
            }
            _ => {}
        }
    }
}

/// DataFusion refuses a repeated name, and names an expression by its text. Hive calls both `_c` and the position.
fn name_items(items: &mut [SelectItem], by_position: bool) {
    let has_wildcard = items.iter().any(|item| {
        matches!(
            item,
            SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
        )
    });
    let mut seen = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let (expr, name) = match &*item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::UnnamedExpr(expr @ ast::Expr::Identifier(name)) => (expr, Some(name)),
            SelectItem::UnnamedExpr(expr @ ast::Expr::CompoundIdentifier(names)) => {
                (expr, names.last())
            }
            SelectItem::UnnamedExpr(expr) => (expr, None),
            _ => continue,
        };
        if name.is_none_or(|name| {
            by_position
                && (!seen.insert(name.value.to_lowercase())
                    || has_wildcard && matches!(item, SelectItem::UnnamedExpr(_)))
        }) {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::new(format!(
                    "{}{index}",
                    if has_wildcard { UNPLACED } else { "_c" }
                )),
            };
        }
    }
}

/// Gives each value in a VALUES column the target's type, so that they need no common one. A decimal skips floating point.
fn type_literal(cell: &mut ast::Expr, target: &DataType) {
    use ast::{DataType as Sql, ExactNumberInfo, TimezoneInfo};
    let data_type = match *target {
        DataType::Decimal128(precision, scale) => {
            quote_number(cell);
            Sql::Decimal(ExactNumberInfo::PrecisionAndScale(
                precision.into(),
                scale.into(),
            ))
        }
        DataType::Float32 | DataType::Float64 => Sql::Double(ExactNumberInfo::None),
        DataType::Utf8View => Sql::Text,
        DataType::Date32 => Sql::Date,
        DataType::Timestamp(unit, None) => Sql::Timestamp(
            Some(mct_common::types::ticks_per_second(unit).ilog10().into()),
            TimezoneInfo::None,
        ),
        _ if target.is_signed_integer() => Sql::BigInt(None),
        _ => return,
    };
    *cell = cast_of(
        std::mem::replace(cell, ast::Expr::value(ast::Value::Null)),
        data_type,
    );
}
