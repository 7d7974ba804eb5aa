//! Opens the warehouse's tables, and answers what they ask of their catalog.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use mct_common::error::{Result, bail};
use mct_common::name::TableName;
use mct_scan::dataset::{Dataset, Label, Owner, Placement};
use mct_scan::definition::TableDefinition;

use super::{Entry, Warehouse};
use crate::drop_sign::DropSign;

/// A table's place in a warehouse.
#[derive(Debug)]
struct StoredUnder {
    warehouse: Arc<Warehouse>,
    name: TableName,
    drop_sign: DropSign,
}

impl Warehouse {
    /// Opens a table of this warehouse. It touches no store.
    pub fn dataset(
        self: &Arc<Self>,
        name: TableName,
        definition: TableDefinition,
    ) -> Result<Arc<Dataset>> {
        let label = Label {
            full: name.to_string(),
            short: name.table.clone(),
            refresh_command: format!("ALTER TABLE {name} REFRESH METADATA"),
            cache_command: format!(
                "ALTER TABLE {name} SET TBLPROPERTIES ('metadata.cache.mode' = 'manual')"
            ),
        };
        let owner = StoredUnder {
            warehouse: Arc::clone(self),
            drop_sign: DropSign::new(name.clone()),
            name,
        };
        let placement = Placement {
            name: label,
            location: self.location_of(&definition)?,
            cache_folder: Some(self.cache_location(&definition.id)),
            owner: Some(Arc::new(owner)),
        };
        Dataset::new(&self.env, definition, placement)
    }

    /// The name that a table was opened by. `None` if it is not of this warehouse.
    pub fn name_of<'a>(&self, dataset: &'a Dataset) -> Option<&'a TableName> {
        let owner: &dyn Any = &**dataset.owner.as_ref()?;
        let stored = owner.downcast_ref::<StoredUnder>()?;
        (stored.warehouse.location == self.location).then_some(&stored.name)
    }
}

#[async_trait]
impl Owner for StoredUnder {
    async fn current_definition(&self, id: &str) -> Result<TableDefinition> {
        if let Some(Entry::Table(table)) = self.warehouse.find_with_id(&self.name, id).await? {
            return Ok(table);
        }
        // It may have been renamed.
        for (_, table) in self.all_tables().await? {
            if table.id == id {
                return Ok(table);
            }
        }
        bail!(NotFound, "{} was dropped meanwhile", self.name)
    }

    async fn before_write(&self) -> Result<()> {
        self.warehouse.migrate(&self.name).await
    }

    async fn delete_contents(&self, dropped: &TableDefinition) -> Result<()> {
        self.warehouse.delete_contents(dropped).await
    }

    fn on_schema(&self) {
        self.drop_sign.on_schema();
    }

    fn on_table_type(&self) {
        self.drop_sign.on_table_type();
    }

    async fn all_tables(&self) -> Result<Vec<(TableName, TableDefinition)>> {
        let mut tables = Vec::new();
        for (name, entry) in self.warehouse.all().await? {
            if let Entry::Table(table) = &*entry? {
                tables.push((name, table.clone()));
            }
        }
        Ok(tables)
    }
}
