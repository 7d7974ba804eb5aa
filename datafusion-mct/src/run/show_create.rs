//! Prints a definition as a statement that makes the same table.

use std::fmt::Write;

use datafusion::config::CatalogOptions;
use itertools::Itertools;
use mct_common::name::{SchemaName, TableName};
use mct_common::properties::Properties;
use mct_common::types::Column;
use mct_formats::options::StoredAs;
use mct_hive::parse::serdes::class_of;
use mct_table::definition::TableDefinition;

use crate::warehouse::ViewDefinition;

fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn string(text: &str) -> String {
    let mut quoted = String::from("'");
    for c in text.chars() {
        match c {
            '\\' | '\'' => quoted.extend(['\\', c]),
            '\t' | '\n' | '\r' => quoted.extend(c.escape_default()),
            // `${` would be taken for a variable.
            _ if c.is_control() || (c == '{' && quoted.ends_with('$')) => {
                _ = write!(quoted, "\\u{:04X}", c as u32)
            }
            _ => quoted.push(c),
        }
    }
    quoted + "'"
}

fn name(name: &TableName, current: &CatalogOptions) -> String {
    if name.schema == SchemaName::current(current) {
        backticked(&name.table)
    } else {
        [&name.schema.project, &name.schema.schema, &name.table]
            .map(|part| backticked(part))
            .join(".")
    }
}

fn comment(comment: Option<&String>, before: &str) -> String {
    comment.map_or(String::new(), |comment| {
        format!("{before}COMMENT {}", string(comment))
    })
}

fn columns(columns: &[Column]) -> String {
    let line = |column: &Column| {
        format!(
            "\n  {} {}{}",
            backticked(&column.name),
            column.kind,
            comment(column.comment.as_ref(), " ")
        )
    };
    format!("({})", columns.iter().map(line).join(","))
}

fn properties(clause: &str, properties: &Properties) -> Option<String> {
    let lines = properties
        .iter()
        .map(|(key, value)| format!("\n  {} = {}", string(key), string(value)))
        .join(",");
    (!properties.is_empty()).then(|| format!("{clause} ({lines})"))
}

pub(super) fn create_table(
    table_name: &TableName,
    table: &TableDefinition,
    current: &CatalogOptions,
) -> String {
    let external = if table.location.is_some() {
        " EXTERNAL"
    } else {
        ""
    };
    let mut lines = vec![format!(
        "CREATE{external} TABLE {} {}{}",
        name(table_name, current),
        columns(&table.columns),
        comment(table.comment.as_ref(), "\n")
    )];
    lines.extend(
        (!table.partition_columns.is_empty())
            .then(|| format!("PARTITIONED BY {}", columns(&table.partition_columns))),
    );
    let is_handler = matches!(table.stored_as, StoredAs::CsvHandler | StoredAs::TsvHandler);
    let needs_class = is_handler
        || matches!(table.stored_as, StoredAs::OpenCsv | StoredAs::MultiDelimit)
        || !table.serde_properties.is_empty();
    let class = class_of(table.stored_as).filter(|_| needs_class);
    lines.extend(class.map(|class| {
        format!(
            "{} '{class}'",
            if is_handler {
                "STORED BY"
            } else {
                "ROW FORMAT SERDE"
            }
        )
    }));
    lines.extend(properties("WITH SERDEPROPERTIES", &table.serde_properties));
    let format = if table.stored_as == StoredAs::OpenCsv {
        "textfile"
    } else {
        table.stored_as.name()
    };
    lines.extend((!is_handler).then(|| format!("STORED AS {}", format.to_uppercase())));
    lines.extend(
        table
            .location
            .as_ref()
            .map(|location| format!("LOCATION {}", string(location))),
    );
    lines.extend(properties("TBLPROPERTIES", &table.properties));
    lines.join("\n")
}

pub(super) fn create_view(
    view_name: &TableName,
    view: &ViewDefinition,
    current: &CatalogOptions,
) -> String {
    let columns = if view.column_names.is_empty() {
        String::new()
    } else {
        format!(
            " ({})",
            view.column_names
                .iter()
                .map(|name| backticked(name))
                .join(", ")
        )
    };
    format!(
        "CREATE VIEW {}{columns}{} AS {}",
        name(view_name, current),
        comment(view.comment.as_ref(), " "),
        view.query
    )
}
