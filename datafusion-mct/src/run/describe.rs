//! DESCRIBE, in Hive's layout.

use datafusion::catalog::TableProvider;
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::types::{Column, ColumnType};
use mct_hive::command::Detail;
use mct_manifest::cache::CHUNKS;
use mct_scan::dataset::Dataset;
use mct_table::provider::ManifestTable;

use super::{Output, Runner};
use crate::rows::Rows;

const TIME_FORMAT: &str = "%F %T UTC";

/// A column, a heading, or a detail of the table.
struct Line {
    name: String,
    /// A column's type, or a detail's value.
    value: Option<String>,
    comment: Option<String>,
}

impl Line {
    fn new(name: &str, value: impl ToString) -> Self {
        Self {
            name: name.into(),
            value: Some(value.to_string()),
            comment: None,
        }
    }
}

impl Runner {
    pub(super) async fn describe(&self, name: TableName, detail: Detail) -> Result<Output> {
        let schema = self.catalog.schema(&name.schema).await?;
        let Some(provider) = schema.find(&name.table).await? else {
            return Err(self.catalog.not_found(&name).await);
        };
        let ours = provider.downcast_ref().map(ManifestTable::dataset);
        let mut lines = match ours {
            Some(dataset) => declared_columns(dataset),
            None => arrow_columns(&*provider),
        };
        if detail == Detail::Formatted {
            if let Some(dataset) = ours {
                lines.extend(details(dataset).await?);
            } else if let Some(query) = provider.get_table_definition() {
                lines.push(Line::new("View Text:", query));
            }
        }
        let rows = Rows::of(&lines)
            .text("col_name", |line| line.name.clone())
            .text("data_type", |line| line.value.clone())
            .text("comment", |line| line.comment.clone());
        self.rows(rows.finish()?)
    }
}

fn declared_columns(dataset: &Dataset) -> Vec<Line> {
    let columns = dataset.definition.all_columns().map(|column| Line {
        comment: column.comment.clone(),
        ..Line::new(&column.name, &column.kind)
    });
    columns.collect()
}

/// Types are spelt as Hive's where it has them, and otherwise as Arrow's.
fn arrow_columns(provider: &dyn TableProvider) -> Vec<Line> {
    let mut lines = Vec::new();
    for field in provider.schema().fields() {
        lines.push(match ColumnType::from_arrow(field.data_type()) {
            Ok(kind) => Line::new(field.name(), kind),
            Err(_) => Line::new(field.name(), field.data_type()),
        });
    }
    lines
}

/// The sections that FORMATTED adds. One with no lines is left out.
async fn details(dataset: &Dataset) -> Result<Vec<Line>> {
    let table = &dataset.definition;
    let key_line = |key: &Column| Line::new(&key.name, &key.kind);
    let property_line = |(key, value): (&str, &str)| Line::new(key, value);
    let sections = [
        (
            "Partition Information",
            table.partition_columns.iter().map(key_line).collect(),
        ),
        ("Detailed Table Information", general_lines(dataset)),
        ("Metadata Cache", cache_lines(dataset).await?),
        (
            "Table Parameters",
            table.properties.iter().map(property_line).collect(),
        ),
        (
            "SerDe Parameters",
            table.serde_properties.iter().map(property_line).collect(),
        ),
    ];
    let mut lines = Vec::new();
    for (title, section) in sections {
        if !section.is_empty() {
            lines.push(Line {
                name: format!("# {title}"),
                value: None,
                comment: None,
            });
            lines.extend(section);
        }
    }
    Ok(lines)
}

fn general_lines(dataset: &Dataset) -> Vec<Line> {
    let table = &dataset.definition;
    let kind = match table.location {
        Some(_) => "EXTERNAL_TABLE",
        None => "MANAGED_TABLE",
    };
    let mut lines = vec![
        Line::new("Table:", &dataset.name),
        Line::new("Table Type:", kind),
        Line::new("CreateTime:", table.created.format(TIME_FORMAT)),
        Line::new("Location:", &dataset.location),
        Line::new("Format:", table.stored_as.name()),
    ];
    if let Some(comment) = &table.comment {
        lines.push(Line::new("Comment:", comment));
    }
    lines
}

async fn cache_lines(dataset: &Dataset) -> Result<Vec<Line>> {
    let Some(cache) = &dataset.cache else {
        return Ok(Vec::new());
    };
    let log = &cache.manifest.log;
    let latest = log.latest().await?.unwrap_or_default();
    let last_refresh = match latest.refreshed_at {
        Some(time) => time.format(TIME_FORMAT).to_string(),
        None => "never".into(),
    };
    Ok(vec![
        Line::new("Cache Location:", log.folder().location().child(CHUNKS)),
        Line::new("Version:", latest.version),
        Line::new("Files:", latest.files()),
        Line::new("Bytes:", latest.total(|chunk| chunk.bytes)),
        Line::new("Last Refresh:", last_refresh),
    ])
}
