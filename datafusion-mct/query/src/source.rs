//! Readies a query whose rows go into a table or a view.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::{self, Ident, Query, SelectItem, SetExpr};
use mct_common::types::ticks_per_second;

use super::numbers::{cast_of, number_in, quote_number};
use super::values::{DIGITS_A_DOUBLE_KEEPS, bodies_of, keep_digits};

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

/// Names a query's columns, and types its literals as the columns of an INSERT, which has
/// `targets`.
pub(super) fn prepare_source(query: &mut Query, targets: Option<&[&Field]>) {
    prepare_outermost(query, targets);
    let is_decimal = |target: &&Field| target.data_type().is_decimal();
    if targets.unwrap_or_default().iter().any(is_decimal) {
        keep_digits(query, DIGITS_A_DOUBLE_KEEPS);
    }
}

fn prepare_outermost(query: &mut Query, targets: Option<&[&Field]>) {
    let is_limited = query.limit_clause.is_some();
    for body in bodies_of(query) {
        match body {
            SetExpr::Query(inner) => prepare_outermost(inner, targets),
            SetExpr::Select(select) => {
                name_items(&mut select.projection, targets);
                type_decimal_items(&mut select.projection, targets.unwrap_or_default());
                // They order only the rows within each of Hive's files.
                if !is_limited {
                    select.sort_by.clear();
                    select.cluster_by.clear();
                }
            }
            SetExpr::Values(values) => {
                for row in &mut values.rows {
                    for (cell, target) in row.iter_mut().zip(targets.unwrap_or_default()) {
                        type_literal(cell, target.data_type());
                    }
                }
            }
            _ => {}
        }
    }
}

fn type_decimal_items(items: &mut [SelectItem], targets: &[&Field]) {
    for (item, target) in items.iter_mut().zip(targets) {
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else {
            // Past a wildcard, positions are not known yet.
            return;
        };
        if target.data_type().is_decimal() && number_in(expr).is_some() {
            type_literal(expr, target.data_type());
        }
    }
}

/// Calls an expression `_c` and its position, as Hive does, where DataFusion would use its text.
///
/// An INSERT matches by position, so there any name that DataFusion might find repeated goes too.
fn name_items(items: &mut [SelectItem], targets: Option<&[&Field]>) {
    let is_wildcard = |item: &SelectItem| {
        matches!(
            item,
            SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
        )
    };
    let has_wildcard = items.iter().any(is_wildcard);
    let prefix = if has_wildcard { UNPLACED } else { "_c" };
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
        if let Some(name) = name {
            let is_repeated = !seen.insert(name.value.to_lowercase());
            let may_be_in_wildcard = has_wildcard && matches!(item, SelectItem::UnnamedExpr(_));
            if targets.is_none() || !(is_repeated || may_be_in_wildcard) {
                continue;
            }
        }
        *item = SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias: Ident::new(format!("{prefix}{index}")),
        };
    }
}

/// Gives a value its target's type, so that the values of a VALUES column need no common one.
///
/// A decimal is cast from its text, and so never passes through floating point.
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
        DataType::Timestamp(_, Some(_)) => Sql::Timestamp(None, TimezoneInfo::Tz),
        DataType::Timestamp(unit, None) => Sql::Timestamp(
            Some(ticks_per_second(unit).ilog10().into()),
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
