//! The definition of a table, and the checks on it.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use mct_common::error::{Result, bail};
use mct_common::properties::Properties;
use mct_common::secrets::{is_secret, refuse};
use mct_common::types::{Column, ColumnType, MAX_TYPE_DEPTH, arrow_schema};
use mct_formats::options::{FileSpec, StoredAs};
use mct_manifest::layout::Layout;
use serde::{Deserialize, Serialize};

use super::ArrowTraits;
use super::cache_options::CacheOptions;

/// All that is declared of a table. It is serialized only for other processes of the same release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableDefinition {
    /// Names the table's cache, and outlives a rename.
    pub id: String,
    pub created: DateTime<Utc>,
    pub columns: Vec<Column>,
    pub partition_columns: Vec<Column>,
    pub comment: Option<String>,
    pub stored_as: StoredAs,
    pub serde_properties: Properties,
    /// `None` for a managed table, whose files are in the warehouse and go with it.
    pub location: Option<String>,
    /// Whether a managed table's folder was made with it. Format 1 leaves that to the first write.
    pub has_folder: bool,
    pub properties: Properties,
    /// `None` for a table that was declared in Hive's terms.
    pub arrow: Option<ArrowTraits>,
}

impl TableDefinition {
    pub fn new(stored_as: StoredAs) -> Self {
        Self {
            id: uuid::Uuid::new_v4().simple().to_string(),
            created: DateTime::UNIX_EPOCH,
            columns: Vec::new(),
            partition_columns: Vec::new(),
            comment: None,
            stored_as,
            serde_properties: Properties::default(),
            location: None,
            has_folder: false,
            properties: Properties::default(),
            arrow: None,
        }
    }

    /// What it declares about its files.
    pub fn files(&self) -> FileSpec<'_> {
        FileSpec {
            stored_as: self.stored_as,
            columns: &self.columns,
            partition_columns: &self.partition_columns,
            serde_properties: &self.serde_properties,
            properties: &self.properties,
            exact_schema: self.arrow.as_ref().map(|arrow| &arrow.schema),
        }
    }

    /// The data columns, then the partition keys.
    pub fn schema(&self) -> SchemaRef {
        match &self.arrow {
            Some(arrow) => Arc::clone(&arrow.schema),
            None => arrow_schema(self.all_columns()),
        }
    }

    /// Which files below its location are its own, and in which partitions.
    pub fn layout(&self) -> Result<Layout> {
        let rules = self.arrow.as_ref().map(|arrow| arrow.file_rules.clone());
        Layout::new(self.files(), rules.unwrap_or_default())
    }

    /// SerDe and table properties as one set, as Hive reads them.
    pub fn all_properties(&self) -> Properties {
        self.files().all_properties()
    }

    /// Makes a declared column a partition key. In a table whose columns are to be inferred, the key is a string.
    pub fn partition_by(&mut self, name: &str) -> Result<()> {
        let key = match self.columns.iter().position(|column| column.name == name) {
            Some(index) => self.columns.remove(index),
            None if self.columns.is_empty() => Column::new(name, ColumnType::String),
            None => bail!(
                Invalid,
                "the partition key {name} needs a type, or must be one of the columns"
            ),
        };
        self.partition_columns.push(key);
        Ok(())
    }

    pub fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().chain(&self.partition_columns)
    }

    pub fn cache_options(&self) -> Result<Option<CacheOptions>> {
        CacheOptions::parse(
            &self.all_properties(),
            &self.columns,
            &self.partition_columns,
        )
    }

    /// The checks that need no columns, which may be yet to infer.
    pub fn check_settings(&self) -> Result<()> {
        self.all_properties().check_keys()?;
        check_texts(self)?;
        self.files().checked_format()?;
        if self
            .location
            .as_ref()
            .is_some_and(|location| location.contains("-__PLACEHOLDER__"))
        {
            bail!(
                Invalid,
                "this LOCATION is Spark's placeholder. Give the one in the SerDe property 'path'"
            );
        }
        Ok(())
    }

    /// Refuses a definition that could not be read as it is written.
    pub fn check(&self) -> Result<()> {
        self.check_settings()?;
        let format = self.files().checked_format()?;
        self.files().value_rules()?;
        self.cache_options()?;
        if self.columns.is_empty() {
            bail!(
                Invalid,
                "a table needs at least one column that is not a partition key"
            );
        }
        check_columns(self.all_columns())?;
        if let Some(column) = self
            .partition_columns
            .iter()
            .find(|column| !can_be_partition_key(&column.kind))
        {
            bail!(
                Invalid,
                "the partition key {} can't be of type {}",
                column.name,
                column.kind
            );
        }
        format.check_columns(&self.columns)
    }
}

fn can_be_partition_key(kind: &ColumnType) -> bool {
    match kind {
        ColumnType::Arrow(DataType::Dictionary(_, values)) => {
            ColumnType::exactly(values).is_ordered()
        }
        _ => kind.is_ordered(),
    }
}

fn check_columns<'a>(columns: impl Iterator<Item = &'a Column>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for column in columns {
        if column.name.is_empty() {
            bail!(Invalid, "a column needs a name");
        }
        if !seen.insert(&column.name) {
            bail!(Invalid, "the column {} appears twice", column.name);
        }
        if column.kind.depth() > MAX_TYPE_DEPTH {
            bail!(
                Invalid,
                "column {} is nested more than {MAX_TYPE_DEPTH} levels deep",
                column.name
            );
        }
        check_type(&column.kind)?;
    }
    Ok(())
}

fn check_type(kind: &ColumnType) -> Result<()> {
    match kind {
        ColumnType::Array(item) => check_type(item),
        ColumnType::Map(key, _) if key.is_nested() => {
            bail!(Invalid, "a map's key can't be of type {key}")
        }
        ColumnType::Map(_, value) => check_type(value),
        ColumnType::Struct(members) if members.is_empty() => {
            bail!(Invalid, "a struct needs at least one field")
        }
        ColumnType::Struct(members) => check_columns(members.iter()),
        _ => Ok(()),
    }
}

/// Refuses a location or a comment that holds a credential.
fn check_texts(table: &TableDefinition) -> Result<()> {
    for (name, text) in [("location", &table.location), ("comment", &table.comment)] {
        if text.as_deref().is_some_and(|text| is_secret(name, text)) {
            return refuse(format!("part of the {name}"));
        }
    }
    Ok(())
}
