//! Rewrites the values that a query passes on: those of VALUES, and whole items of a select list.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, Values, VisitMut,
    VisitorMut, visit_expressions,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::numbers::{has_more_digits_than, make_decimal, number_in};

/// Any DOUBLE can be written in this many digits, so a longer literal is surely meant as a decimal.
pub(super) const DIGITS_OF_ANY_DOUBLE: usize = 17;
/// A DOUBLE keeps every number of this many digits.
pub(super) const DIGITS_A_DOUBLE_KEEPS: usize = 15;

/// Makes each such value a decimal if it is a literal of more than this many digits.
pub(super) fn keep_digits(tree: &mut impl VisitMut, max_digits: usize) {
    _ = tree.visit(&mut Bodies(|body: &mut SetExpr| match body {
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                {
                    keep_digits_of_column(vec![expr], max_digits);
                }
            }
        }
        SetExpr::Values(values) => {
            for column in 0..values.rows.first().map_or(0, |row| row.len()) {
                let cells = values.rows.iter_mut().filter_map(|row| row.get_mut(column));
                keep_digits_of_column(cells.collect(), max_digits);
            }
        }
        _ => {}
    }));
}

/// The values of one column share a type, so either all its literals become decimals or none.
fn keep_digits_of_column(mut waiting: Vec<&mut Expr>, max_digits: usize) {
    let mut values = Vec::new();
    while let Some(value) = waiting.pop() {
        match value {
            Expr::Nested(inner) => waiting.push(inner),
            Expr::Case {
                conditions,
                else_result,
                ..
            } => {
                waiting.extend(conditions.iter_mut().map(|when| &mut when.result));
                waiting.extend(else_result.as_deref_mut());
            }
            other => values.push(other),
        }
    }
    // An exponent is how a DOUBLE is asked for.
    let has_exponent =
        |value: &&mut Expr| number_in(value).is_some_and(|text| text.contains(['e', 'E']));
    let is_long = |value: &&mut Expr| has_more_digits_than(value, max_digits);
    if values.iter().any(is_long) && !values.iter().any(has_exponent) {
        values.into_iter().for_each(make_decimal);
    }
}

/// DataFusion can't run a subquery in VALUES, so such rows become a union of SELECTs.
pub(super) fn select_subqueries(tree: &mut impl VisitMut) {
    _ = tree.visit(&mut Bodies(|body: &mut SetExpr| {
        if let SetExpr::Values(values) = body
            && has_subquery(values)
            && let Ok(template) = Parser::new(&GenericDialect)
                .try_with_sql("SELECT 1")
                .and_then(|mut it| it.parse_select())
        {
            let rows: Vec<_> = values
                .rows
                .iter()
                .map(|row| select_of(row, &template))
                .collect();
            *body = union_of(rows);
        }
    }));
}

fn has_subquery(values: &Values) -> bool {
    let is_subquery = |expr: &Expr| {
        matches!(
            expr,
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
        )
    };
    visit_expressions(values, |expr| {
        if is_subquery(expr) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })
    .is_break()
}

/// A SELECT of one row, with the names that VALUES gives its columns.
fn select_of(row: &[Expr], template: &Select) -> SetExpr {
    let item = |(at, expr): (usize, &Expr)| SelectItem::ExprWithAlias {
        expr: expr.clone(),
        alias: Ident::new(format!("column{}", at + 1)),
    };
    SetExpr::Select(Box::new(Select {
        projection: row.iter().enumerate().map(item).collect(),
        ..template.clone()
    }))
}

/// A balanced tree, so that many rows don't make a deep one. There is at least one row.
fn union_of(mut rows: Vec<SetExpr>) -> SetExpr {
    if rows.len() == 1 {
        return rows.remove(0);
    }
    let right = rows.split_off(rows.len() / 2);
    SetExpr::SetOperation {
        left: Box::new(union_of(rows)),
        op: SetOperator::Union,
        set_quantifier: SetQuantifier::All,
        right: Box::new(union_of(right)),
    }
}

/// Calls a function on each SELECT and VALUES.
struct Bodies<F>(F);

impl<F: FnMut(&mut SetExpr)> VisitorMut for Bodies<F> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        bodies_of(query).into_iter().for_each(&mut self.0);
        ControlFlow::Continue(())
    }
}

/// A query's body, or the operands of its set operations.
pub(super) fn bodies_of(query: &mut Query) -> Vec<&mut SetExpr> {
    let mut waiting = vec![&mut *query.body];
    let mut bodies = Vec::new();
    while let Some(body) = waiting.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                waiting.extend([&mut **left, &mut **right])
            }
            other => bodies.push(other),
        }
    }
    bodies
}
