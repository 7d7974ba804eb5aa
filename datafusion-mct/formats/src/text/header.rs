//! Decides whether a CSV file's first line is a header.

use std::collections::HashSet;

use mct_common::error::{Result, bail, quoted};
use mct_common::properties::keys;

use crate::decoder::ReadPlan;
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
    let names: Vec<String> = first
        .iter()
        .map(|field| field.trim().to_lowercase())
        .collect();
    let distinct: HashSet<&str> = names.iter().map(String::as_str).collect();
    let columns_named = plan
        .columns
        .iter()
        .filter(|column| distinct.contains(column.name.as_str()))
        .count();
    let known = columns_named
        + plan
            .partition_keys
            .iter()
            .filter(|key| distinct.contains(key.as_str()))
            .count();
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
    let repeats = names
        .iter()
        .filter(|name| plan.columns.iter().any(|column| column.name == **name))
        .count()
        > columns_named;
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
        .projected()
        .map(|column| names.iter().position(|name| *name == column.name))
        .collect();
    Ok(Some(FieldOrder {
        width: names.len(),
        fields,
    }))
}
