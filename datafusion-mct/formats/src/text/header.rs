//! Decides whether a CSV file's first line is a header.

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::keys;

use crate::decoder::ReadPlan;
use crate::names::{NameIndex, match_names};
use crate::options::{Delimited, ValueRules};
use crate::value::ColumnBuilder;

/// Where a file with a header keeps the projected columns.
#[derive(Debug)]
pub(super) struct FieldOrder {
    pub width: usize,
    pub fields: Vec<Option<usize>>,
}

/// The order that `first` gives if it is a header, or `None` if it is a row.
pub(super) fn detect(
    plan: &ReadPlan,
    dialect: &Delimited,
    first: &[String],
) -> Result<Option<FieldOrder>> {
    let names: Vec<&str> = first.iter().map(|field| field.trim()).collect();
    let column_names = plan.columns.iter().map(|column| column.name.as_str());
    let declared: Vec<&str> = column_names
        .chain(plan.partition_keys.iter().map(String::as_str))
        .collect();
    let sources = match_names(&declared, &names);
    let columns_named = sources[..plan.columns.len()].iter().flatten().count();
    let known = sources.iter().flatten().count();
    let is_names =
        columns_named == plan.columns.len() || (columns_named > 0 && known == names.len());
    let mostly_names = columns_named > 1 && 2 * known >= names.len();
    if !is_names && !mostly_names {
        return Ok(None);
    }
    let rules = std::sync::Arc::new(ValueRules {
        bad_is_null: false,
        ..(*plan.rules).clone()
    });
    let fits = |(column, text): (&mct_common::types::Column, &String)| {
        column.kind.is_nested()
            || ColumnBuilder::new(&column.kind, &rules)
                .push_text(text.as_bytes())
                .is_ok()
    };
    let could_be_row = (dialect.any_width || first.len() == plan.columns.len())
        && plan.columns.iter().zip(first).all(fits);
    let index = NameIndex::new(declared);
    let names_column = |name: &&&str| {
        index
            .find(name)
            .is_some_and(|found| found.index < plan.columns.len())
    };
    let repeats = names.iter().filter(names_column).count() > columns_named;
    if could_be_row || !is_names || repeats {
        let line = quoted(first.join(&String::from_utf8_lossy(&dialect.delimiter)));
        let doubt = if could_be_row {
            "could be a header or a row"
        } else {
            "looks like a header, but doesn't name each column once"
        };
        bail!(
            BadData,
            "line 1, {line}, {doubt}. Set '{}' to 1 if it is a header, or to 0 if it is a row",
            keys::HEADER_LINES
        );
    }
    let fields = plan
        .projection
        .iter()
        .map(|&column| sources[column])
        .collect();
    Ok(Some(FieldOrder {
        width: names.len(),
        fields,
    }))
}
