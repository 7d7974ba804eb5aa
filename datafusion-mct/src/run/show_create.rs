//! Prints a definition as a statement that makes the same table or view.

use datafusion::config::CatalogOptions;
use itertools::Itertools;
use mct_common::name::{SchemaName, TableName};
use mct_common::properties::Properties;
use mct_common::types::Column;
use mct_formats::options::{Declaration, StoredAs};
use mct_scan::definition::TableDefinition;

use crate::warehouse::ViewDefinition;

/// The text of SHOW CREATE TABLE. A name in the `current` schema is not qualified.
pub(super) fn create_table(
    name: &TableName,
    table: &TableDefinition,
    current: &CatalogOptions,
) -> String {
    let kind = match table.location {
        Some(_) => "EXTERNAL TABLE",
        None => "TABLE",
    };
    let mut clauses = vec![format!(
        "CREATE {kind} {} {}",
        table_name(name, current),
        column_list(&table.columns)
    )];
    if let Some(comment) = &table.comment {
        clauses.push(format!("COMMENT {}", string_literal(comment)));
    }
    if !table.partition_columns.is_empty() {
        clauses.push(format!(
            "PARTITIONED BY {}",
            column_list(&table.partition_columns)
        ));
    }
    clauses.extend(format_clauses(table.stored_as, &table.serde_properties));
    if let Some(location) = &table.location {
        clauses.push(format!("LOCATION {}", string_literal(location)));
    }
    clauses.extend(properties_clause("TBLPROPERTIES", &table.properties));
    clauses.join("\n")
}

/// The text of SHOW CREATE TABLE for a view.
pub(super) fn create_view(
    name: &TableName,
    view: &ViewDefinition,
    current: &CatalogOptions,
) -> String {
    let mut clauses = vec![format!("CREATE VIEW {}", table_name(name, current))];
    if !view.column_names.is_empty() {
        let mut names = view.column_names.iter().map(|name| backticked(name));
        clauses.push(format!("({})", names.join(", ")));
    }
    if let Some(comment) = &view.comment {
        clauses.push(format!("COMMENT {}", string_literal(comment)));
    }
    clauses.push(format!("AS {}", view.query));
    clauses.join(" ")
}

/// The clauses that name a format and give its SerDe's properties.
fn format_clauses(format: StoredAs, serde_properties: &Properties) -> Vec<String> {
    let declaration = format.declaration();
    let mut clauses = Vec::new();
    if let Some(class) = format.class() {
        match declaration {
            Declaration::StorageHandler => clauses.push(format!("STORED BY '{class}'")),
            // Hive takes SerDe properties only after a SerDe.
            Declaration::Keyword if serde_properties.is_empty() => {}
            Declaration::Keyword | Declaration::Serde => {
                clauses.push(format!("ROW FORMAT SERDE '{class}'"))
            }
        }
    }
    clauses.extend(properties_clause("WITH SERDEPROPERTIES", serde_properties));
    match declaration {
        Declaration::Keyword => clauses.push(format!("STORED AS {}", format.name().to_uppercase())),
        Declaration::Serde => clauses.push("STORED AS TEXTFILE".into()),
        Declaration::StorageHandler => {}
    }
    clauses
}

/// Columns in parentheses, one on each line.
fn column_list(columns: &[Column]) -> String {
    let line = |column: &Column| {
        let line = format!("\n  {} {}", backticked(&column.name), column.kind);
        match &column.comment {
            Some(comment) => format!("{line} COMMENT {}", string_literal(comment)),
            None => line,
        }
    };
    format!("({})", columns.iter().map(line).join(","))
}

/// `None` if there are no properties.
fn properties_clause(keywords: &str, properties: &Properties) -> Option<String> {
    if properties.is_empty() {
        return None;
    }
    let mut lines = properties
        .iter()
        .map(|(key, value)| format!("\n  {} = {}", string_literal(key), string_literal(value)));
    Some(format!("{keywords} ({})", lines.join(",")))
}

fn table_name(name: &TableName, current: &CatalogOptions) -> String {
    if name.schema == SchemaName::current(current) {
        return backticked(&name.table);
    }
    let parts = [&name.schema.project, &name.schema.schema, &name.table];
    parts.map(|part| backticked(part)).join(".")
}

fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A string in quotes, with Hive's backslash escapes.
fn string_literal(text: &str) -> String {
    let mut literal = String::from("'");
    for c in text.chars() {
        // `${` would be taken for a variable.
        let opens_variable = c == '{' && literal.ends_with('$');
        match c {
            '\\' | '\'' => literal.extend(['\\', c]),
            '\t' | '\n' | '\r' => literal.extend(c.escape_default()),
            _ if c.is_control() || opens_variable => literal += &format!("\\u{:04X}", c as u32),
            _ => literal.push(c),
        }
    }
    literal + "'"
}
