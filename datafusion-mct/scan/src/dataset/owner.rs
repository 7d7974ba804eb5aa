//! The catalog that holds a table, as far as the table needs to know it.

use std::any::Any;
use std::fmt;

use async_trait::async_trait;
use mct_common::error::Result;
use mct_common::name::TableName;
use serde::{Deserialize, Serialize};

use crate::definition::TableDefinition;

/// A catalog in which other processes can alter or drop the table at any time.
#[async_trait]
pub trait Owner: Any + fmt::Debug + Send + Sync {
    /// The definition with this id, under whatever name. It is `NotFound` if the table was dropped.
    async fn current_definition(&self, id: &str) -> Result<TableDefinition>;

    /// Called before a write takes its first step.
    async fn before_write(&self) -> Result<()>;

    /// Deletes what a write has left in the folder of a table that was dropped meanwhile.
    async fn delete_contents(&self, dropped: &TableDefinition) -> Result<()>;

    /// Called when DataFusion asks for the table's schema, as all its statements but DROP TABLE do.
    fn on_schema(&self);

    /// Called when it asks for the table's type, as DROP TABLE does.
    fn on_table_type(&self);

    /// The catalog's tables, whose files an overwrite must not delete.
    async fn all_tables(&self) -> Result<Vec<(TableName, TableDefinition)>>;
}

/// What messages call a table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub full: String,
    /// For progress bars and memory reports.
    pub short: String,
    /// What a user runs to refresh it.
    pub refresh_command: String,
    /// What a user runs to give it a cache.
    pub cache_command: String,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.full)
    }
}
