//! Sort orders, from text and from DataFusion's expressions.

use datafusion::logical_expr::{SortExpr, ident};
use datafusion::sql::sqlparser::ast::{Expr, OrderByExpr};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mct_common::error::{Error, Result, bail, error, quoted};
use mct_manifest::cache::SortKey;

use super::{TableDefinition, position_of};

/// Reads `a ASC, b DESC NULLS LAST`. As in Iceberg, NULL is the least value unless told otherwise.
pub fn parse_sort_order(text: &str, table: &TableDefinition) -> Result<Vec<SortExpr>> {
    let mut parser = Parser::new(&GenericDialect {}).try_with_sql(text)?;
    let parsed = parser
        .parse_comma_separated(Parser::parse_order_by_expr)
        .ok()
        .filter(|_| parser.peek_token().token == Token::EOF);
    let Some(parsed) = parsed else {
        bail!(
            Invalid,
            "the sort order {} is not of the form 'a ASC, b DESC'",
            quoted(text)
        )
    };
    let sort_expr = |item: OrderByExpr| {
        let Expr::Identifier(name) = &item.expr else {
            return Err(unsortable(&item.expr));
        };
        let column = sortable_column(&name.value, table).ok_or_else(|| unsortable(&item.expr))?;
        let ascending = item.options.asc != Some(false);
        Ok(ident(column).sort(ascending, item.options.nulls_first.unwrap_or(ascending)))
    };
    parsed.into_iter().map(sort_expr).collect()
}

/// The sort keys that DataFusion's sort expressions stand for. Each must be a plain column.
pub fn sort_keys(order: &[SortExpr], table: &TableDefinition) -> Result<Vec<SortKey>> {
    let key = |item: &SortExpr| {
        let column = item
            .expr
            .try_as_col()
            .and_then(|column| sortable_column(&column.name, table));
        let column = column.ok_or_else(|| unsortable(&item.expr))?;
        Ok(SortKey {
            column,
            descending: !item.asc,
            nulls_first: item.nulls_first,
        })
    };
    order.iter().map(key).collect()
}

/// The name as the table spells it.
fn sortable_column(name: &str, table: &TableDefinition) -> Option<String> {
    let columns: Vec<_> = table.all_columns().cloned().collect();
    let column = &columns[position_of(name, &columns)?];
    (!column.kind.is_nested()).then(|| column.name.clone())
}

fn unsortable(expr: &impl ToString) -> Error {
    error!(
        Invalid,
        "the sort order names {}, which is not a column that can be sorted by",
        quoted(expr.to_string())
    )
}
