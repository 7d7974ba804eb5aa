//! Serves `CREATE EXTERNAL TABLE .. STORED AS MCT` in DataFusion's own SQL.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::logical_expr::CreateExternalTable;
use mct_common::name::TableName;
use mct_common::statement::ReadOnly;
use mct_table::provider::ManifestTable;

use crate::catalog::{Catalog, from_datafusion};

/// Stores the table in the warehouse, and gives DataFusion its provider.
#[derive(Debug)]
pub(super) struct Factory {
    pub catalog: Arc<Catalog>,
}

#[async_trait]
impl TableProviderFactory for Factory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        if ReadOnly::is_set(state) {
            return Err(ReadOnly::refusal().into());
        }
        let name = TableName::resolve(&command.name, &state.config_options().catalog);
        let definition = from_datafusion(command)?;
        let created = self
            .catalog
            .create_table(&name, definition, command.if_not_exists)
            .await?;
        let dataset = match created {
            Some(dataset) => dataset,
            None => self.catalog.dataset(&name).await?,
        };
        Ok(Arc::new(ManifestTable::new(dataset)))
    }
}
