//! A table described without SQL.

use datafusion::arrow::datatypes::{DataType, Field};
use itertools::Itertools;
use mct_common::error::Result;
use mct_common::properties::{Properties, keys};
use mct_common::types::Column;
use mct_scan::definition::TableDefinition;
use mct_table::provider::FileFormat;

/// What CREATE EXTERNAL TABLE says, for [`Mct::create_table`](crate::Mct::create_table).
///
/// Without columns, they and the partition keys are inferred from the files.
/// Each Arrow type becomes the narrowest of Hive's that holds it.
#[derive(Debug, Clone)]
#[must_use]
pub struct ExternalTable {
    format: FileFormat,
    location: String,
    columns: Vec<Field>,
    partition_columns: Vec<Field>,
    properties: Properties,
}

impl ExternalTable {
    /// A plain table over all the files below a folder or URL.
    pub fn new(format: FileFormat, location: &str) -> Self {
        Self {
            format,
            location: location.into(),
            columns: Vec::new(),
            partition_columns: Vec::new(),
            properties: Properties::default(),
        }
    }

    /// Adds a column that the files hold.
    pub fn column(mut self, name: &str, data_type: DataType) -> Self {
        self.columns.push(Field::new(name, data_type, true));
        self
    }

    /// Adds a level of `name=value` folders.
    pub fn partition(mut self, name: &str, data_type: DataType) -> Self {
        self.partition_columns
            .push(Field::new(name, data_type, true));
        self
    }

    /// Gives it a cache that is refreshed by hand. For a schedule, set the `metadata.` properties.
    pub fn cached(self) -> Self {
        self.property(keys::CACHE_MODE, "manual")
    }

    /// Sets a table or SerDe property.
    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties.set(key, value);
        self
    }

    pub(super) fn into_definition(self) -> Result<TableDefinition> {
        let columns_of = |fields: &[Field]| fields.iter().map(Column::from_arrow).try_collect();
        Ok(TableDefinition {
            columns: columns_of(&self.columns)?,
            partition_columns: columns_of(&self.partition_columns)?,
            location: Some(self.location),
            properties: self.properties,
            ..TableDefinition::new(self.format.stored_as())
        })
    }
}
