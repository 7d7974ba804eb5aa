//! Decides whether a CSV file's first line is a header. Where it could be either, the table has to
//! say.

use std::sync::Arc;

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::keys;
use mct_common::types::Column;
use mct_format_core::ReadPlan;
use mct_format_core::names::{NameIndex, match_names};
use mct_format_core::value::{ColumnBuilder, ValueRules};

use super::options::Syntax;

/// Where a file with a header keeps the projected columns.
#[derive(Debug, Clone)]
pub struct FieldOrder {
    /// The number of fields in each record.
    pub width: usize,
    /// For each projected column, its field.
    pub fields: Vec<Option<usize>>,
}

/// The order that the fields `first` give if they are a header, or `None` if they are a row.
pub fn detect(plan: &ReadPlan, syntax: &Syntax, first: &[String]) -> Result<Option<FieldOrder>> {
    let names: Vec<&str> = first.iter().map(|field| field.trim()).collect();
    let partition_keys = plan.partition_keys.iter().map(String::as_str);
    let declared: Vec<&str> = plan.column_names().chain(partition_keys).collect();
    let sources = match_names(&declared, &names);
    let columns_named = sources[..plan.columns.len()].iter().flatten().count();
    let fields_known = sources.iter().flatten().count();

    let is_all_names =
        columns_named == plan.columns.len() || (columns_named > 0 && fields_known == names.len());
    let is_mostly_names = columns_named > 1 && 2 * fields_known >= names.len();
    if !is_all_names && !is_mostly_names {
        return Ok(None);
    }

    let index = NameIndex::new(declared);
    let names_column = |name: &&&str| {
        index
            .find(name)
            .is_some_and(|found| found.index < plan.columns.len())
    };
    let repeats_a_column = names.iter().filter(names_column).count() > columns_named;
    let doubt = if could_be_row(plan, syntax, first) {
        "could be a header or a row"
    } else if !is_all_names || repeats_a_column {
        "looks like a header, but doesn't name each column once"
    } else {
        let fields = plan
            .projection
            .iter()
            .map(|&column| sources[column])
            .collect();
        return Ok(Some(FieldOrder {
            width: names.len(),
            fields,
        }));
    };
    let line = quoted(first.join(&String::from_utf8_lossy(&syntax.delimiter)));
    bail!(
        BadData,
        "line 1, {line}, {doubt}. Set '{}' to 1 if it is a header, or to 0 if it is a row",
        keys::HEADER_LINES
    )
}

/// Whether the fields are values of the table's columns.
fn could_be_row(plan: &ReadPlan, syntax: &Syntax, fields: &[String]) -> bool {
    let strict = Arc::new(ValueRules {
        bad_is_null: false,
        ..(*plan.rules).clone()
    });
    let fits = |(column, text): (&Column, &String)| {
        let mut builder = ColumnBuilder::new(&column.kind, &strict);
        column.kind.is_nested() || builder.push_text(text.as_bytes()).is_ok()
    };
    (syntax.any_width || fields.len() == plan.columns.len())
        && plan.columns.iter().zip(fields).all(fits)
}
