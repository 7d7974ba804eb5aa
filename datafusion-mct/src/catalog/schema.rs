//! One schema: temporary tables, then the application's, then the warehouse's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::common::Result;
use mct_common::error::bail;
use mct_common::name::SchemaName;
use mct_table::provider::Table;
use parking_lot::Mutex;

use super::{Catalog, view};
use crate::catalog::TemporaryTable;
use crate::warehouse::Entry;

#[derive(Debug)]
pub(crate) struct StoredSchema {
    catalog: Arc<Catalog>,
    name: SchemaName,
    /// Holds what the application registers.
    host: Arc<dyn SchemaProvider>,
    has_host: bool,
    pub temporary: Mutex<HashMap<String, TemporaryTable>>,
    /// The stored names that this session has seen. DataFusion asks for names where it can't wait for a store.
    seen: Mutex<BTreeSet<String>>,
}

impl StoredSchema {
    pub(super) fn new(
        catalog: Arc<Catalog>,
        name: SchemaName,
        host: Option<Arc<dyn SchemaProvider>>,
    ) -> Self {
        let (has_host, host) = (
            host.is_some(),
            host.unwrap_or_else(|| Arc::new(MemorySchemaProvider::new())),
        );
        Self {
            catalog,
            name,
            host,
            has_host,
            temporary: Mutex::default(),
            seen: Mutex::default(),
        }
    }

    /// Whether the application had a schema of this name.
    pub(super) fn has_host(&self) -> bool {
        self.has_host
    }

    /// Whether the name is a temporary table's or one of the application's.
    pub fn shadows(&self, table: &str) -> bool {
        self.temporary.lock().contains_key(table) || self.host.table_exist(table)
    }

    pub fn note(&self, table: &str, exists: bool) {
        let mut seen = self.seen.lock();
        _ = if exists {
            seen.insert(table.into())
        } else {
            seen.remove(table)
        };
    }

    async fn find(&self, table: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let name = self.name.table(table);
        // A view means the same in every session.
        if let Some(temporary) = self
            .temporary
            .lock()
            .get(&name.table)
            .filter(|_| !view::is_being_planned())
        {
            return Ok(Some(Arc::new(temporary.clone())));
        }
        if let Some(hosts) = self.host.table(table).await? {
            return Ok(Some(hosts));
        }
        let found = self.catalog.warehouse.find(&name).await?;
        self.note(&name.table, found.is_some());
        Ok(match found.map(|found| found.entry) {
            Some(Entry::Table(definition)) => Some(Arc::new(Table::new(
                self.catalog.warehouse.dataset(name, definition)?,
            ))),
            Some(Entry::View(definition)) => Some(Arc::new(
                self.catalog.plan_view(&name, &definition).await?.table,
            )),
            None => None,
        })
    }

    /// Reads the stored names afresh.
    pub async fn all_names(&self) -> crate::Result<Vec<String>> {
        let stored = self.catalog.warehouse.names(&self.name).await?;
        *self.seen.lock() = stored.into_iter().collect();
        Ok(self.table_names())
    }
}

#[async_trait]
impl SchemaProvider for StoredSchema {
    fn owner_name(&self) -> Option<&str> {
        self.host.owner_name()
    }

    fn table_names(&self) -> Vec<String> {
        let mut names = self.seen.lock().clone();
        names.extend(
            self.temporary
                .lock()
                .keys()
                .cloned()
                .chain(self.host.table_names()),
        );
        names.into_iter().collect()
    }

    async fn table(&self, table: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let found = self.find(table).await?;
        Ok(found
            .map(|provider| view::as_known_to_view(self.name.table(table), provider))
            .transpose()?)
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        // DataFusion registers what our factory has just stored.
        if table.downcast_ref::<Table>().is_some_and(|ours| {
            self.catalog.warehouse.name_of(&ours.dataset) == Some(&self.name.table(&name))
        }) {
            self.note(&name, true);
            return Ok(None);
        }
        self.host.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(temporary) = self.temporary.lock().remove(name) {
            return Ok(Some(Arc::new(temporary)));
        }
        if !self.host.table_exist(name) && self.seen.lock().contains(name) {
            bail!(
                Invalid,
                "{} is stored in the warehouse. Drop it through Mct::sql",
                self.name.table(name)
            );
        }
        self.host.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.shadows(name) || self.seen.lock().contains(name)
    }
}
