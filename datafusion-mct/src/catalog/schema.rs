//! One schema: temporary tables, then the application's, then the warehouse's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::catalog::{
    DynamicFileSchemaProvider, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::logical_expr::TableType;
use mct_common::error::{ErrorKind, Result};
use mct_common::name::SchemaName;
use mct_table::provider::ManifestTable;
use parking_lot::Mutex;

use super::broken::BrokenTable;
use super::view::{self, StoredView};
use super::{Catalog, TemporaryTable};
use crate::drop_sign::{self, DropSign, Lookup};
use crate::warehouse::Entry;

type Provider = Arc<dyn TableProvider>;

/// What a session keeps of a schema.
#[derive(Debug, Default)]
pub(super) struct SchemaContents {
    is_stored: AtomicBool,
    temporary: Arc<Mutex<HashMap<String, TemporaryTable>>>,
    /// The stored names that the session has seen. DataFusion asks for names where it can't wait for a store.
    seen: Mutex<BTreeSet<String>>,
    /// Holds what the application registers, if it has no schema of this name.
    registered: Arc<MemorySchemaProvider>,
}

impl SchemaContents {
    pub fn is_stored(&self) -> bool {
        self.is_stored.load(Ordering::Relaxed)
    }

    pub fn set_stored(&self, is_stored: bool) {
        self.is_stored.store(is_stored, Ordering::Relaxed);
    }
}

#[derive(Debug)]
pub(crate) struct StoredSchema {
    catalog: Arc<Catalog>,
    pub(super) name: SchemaName,
    /// The application's tables.
    pub(super) host: Arc<dyn SchemaProvider>,
    pub temporary: Arc<Mutex<HashMap<String, TemporaryTable>>>,
    contents: Arc<SchemaContents>,
}

impl StoredSchema {
    pub(super) fn new(
        catalog: Arc<Catalog>,
        name: SchemaName,
        contents: Arc<SchemaContents>,
        host: Option<Arc<dyn SchemaProvider>>,
    ) -> Self {
        Self {
            catalog,
            name,
            host: host.unwrap_or_else(|| Arc::clone(&contents.registered) as _),
            temporary: Arc::clone(&contents.temporary),
            contents,
        }
    }

    /// Whether the name is a temporary table's or one of the application's.
    pub fn shadows(&self, table: &str) -> bool {
        self.temporary.lock().contains_key(table) || self.host.table_exist(table)
    }

    /// Records whether the warehouse has a name.
    pub fn note(&self, table: &str, exists: bool) {
        let mut seen = self.contents.seen.lock();
        if exists {
            seen.insert(table.into());
        } else {
            seen.remove(table);
        }
    }

    fn has_seen(&self, table: &str) -> bool {
        self.contents.seen.lock().contains(&table.to_lowercase())
    }

    /// Reads the stored names afresh, and returns those with all the others.
    pub async fn all_names(&self) -> Result<Vec<String>> {
        let stored = self.catalog.warehouse.names(&self.name).await?;
        *self.contents.seen.lock() = stored.into_iter().collect();
        Ok(self.table_names())
    }

    /// What a query of this name reads. A stored table or view that can't be opened is an error.
    pub async fn find(&self, table: &str) -> Result<Option<Provider>> {
        match self.find_in_session(table).await? {
            Some(found) => Ok(Some(found)),
            None => self.find_stored(table).await,
        }
    }

    /// The application's table of this name, if it is of our kind.
    pub(super) async fn registered_manifest_table(
        &self,
        table: &str,
    ) -> Result<Option<ManifestTable>> {
        if !self.shadows(table) {
            return Ok(None);
        }
        let found = self.find_in_session(table).await?;
        Ok(found.and_then(|provider| provider.downcast_ref().cloned()))
    }

    async fn find_in_session(&self, table: &str) -> Result<Option<Provider>> {
        // A view means the same in every session.
        if !view::is_being_planned()
            && let Some(temporary) = self.temporary.lock().get(&table.to_lowercase())
        {
            return Ok(Some(Arc::new(temporary.clone())));
        }
        if self.is_path_for_host(table) {
            return Ok(None);
        }
        Ok(self.host.table(table).await?)
    }

    /// After `enable_url_table`, the application's schema takes any other name for a path. That comes last.
    fn is_path_for_host(&self, table: &str) -> bool {
        self.host.is::<DynamicFileSchemaProvider>() && !self.host.table_exist(table)
    }

    async fn find_stored(&self, table: &str) -> Result<Option<Provider>> {
        let name = self.name.table(table);
        let found = self.catalog.warehouse.find(&name).await?;
        self.note(&name.table, found.is_some());
        Ok(match found.map(|found| found.entry) {
            Some(Entry::Table(definition)) => {
                let dataset = self.catalog.warehouse.dataset(name, definition)?;
                Some(Arc::new(self.catalog.provider(dataset)))
            }
            Some(Entry::View(definition)) => {
                let view = self.catalog.plan_view(&name, &definition).await?.table;
                Some(Arc::new(StoredView {
                    drop_sign: DropSign::new(name),
                    view,
                }))
            }
            None => None,
        })
    }

    /// DataFusion also looks up table functions and paths, and the application's queries must not wait for
    /// the warehouse. So such a name is looked for there only once it has been seen there.
    fn may_be_stored(&self, table: &str) -> bool {
        let is_something_else =
            table.contains(['/', '.', ':']) || self.catalog.is_table_function(table);
        !is_something_else || self.has_seen(table) || view::is_being_planned()
    }

    /// `None` if the name is not stored.
    async fn stored_type(&self, table: &str) -> Result<Option<TableType>> {
        match self.catalog.warehouse.find(&self.name.table(table)).await {
            Ok(found) => Ok(found.map(|found| match found.entry {
                Entry::Table(_) => TableType::Base,
                Entry::View(_) => TableType::View,
            })),
            Err(error) if error.kind() == ErrorKind::Storage => Err(error),
            // Its definition can't be read.
            Err(_) => Ok(Some(TableType::Base)),
        }
    }

    /// As [`Self::find_stored`], except that what can't be opened fails only the statements that read it.
    async fn find_stored_or_broken(&self, table: &str) -> Result<Option<Provider>> {
        match self.find_stored(table).await {
            Err(error) if error.kind() != ErrorKind::Storage && !view::is_being_planned() => {
                let broken = |table_type| BrokenTable {
                    drop_sign: DropSign::new(self.name.table(table)),
                    table_type,
                    error,
                };
                Ok(self
                    .stored_type(table)
                    .await?
                    .map(|table_type| Arc::new(broken(table_type)) as _))
            }
            found => found,
        }
    }
}

#[async_trait]
impl SchemaProvider for StoredSchema {
    fn owner_name(&self) -> Option<&str> {
        self.host.owner_name()
    }

    fn table_names(&self) -> Vec<String> {
        let mut names = self.contents.seen.lock().clone();
        names.extend(self.temporary.lock().keys().cloned());
        names.extend(self.host.table_names());
        names.into_iter().collect()
    }

    async fn table(&self, table: &str) -> datafusion::common::Result<Option<Provider>> {
        let lookup = Lookup::begin(self.name.table(table));
        let mut found = self.find_in_session(table).await?;
        if found.is_none() && self.may_be_stored(table) {
            found = self.find_stored_or_broken(table).await?;
        }
        if found.is_none() && self.is_path_for_host(table) {
            found = self.host.table(table).await?;
        }
        lookup.end();
        Ok(found
            .map(|provider| view::as_known_to_view(self.name.table(table), provider))
            .transpose()?)
    }

    async fn table_type(&self, table: &str) -> datafusion::common::Result<Option<TableType>> {
        match self.find_in_session(table).await? {
            Some(provider) => Ok(Some(provider.table_type())),
            None => Ok(self.stored_type(table).await?),
        }
    }

    fn register_table(
        &self,
        name: String,
        table: Provider,
    ) -> datafusion::common::Result<Option<Provider>> {
        // DataFusion registers what our factory has just stored.
        let ours = table.downcast_ref::<ManifestTable>();
        if ours.and_then(|ours| self.catalog.warehouse.name_of(ours.dataset()))
            == Some(&self.name.table(&name))
        {
            self.note(&name, true);
            return Ok(None);
        }
        self.host.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> datafusion::common::Result<Option<Provider>> {
        if let Some(temporary) = self.temporary.lock().remove(name) {
            return Ok(Some(Arc::new(temporary)));
        }
        if self.host.table_exist(name) || !self.has_seen(name) {
            return self.host.deregister_table(name);
        }
        let name = self.name.table(name);
        self.catalog.drop_for_datafusion(&name)?;
        self.note(&name.table, false);
        Ok(None)
    }

    fn table_exist(&self, name: &str) -> bool {
        drop_sign::on_table_exist(&self.name.table(name));
        self.shadows(name) || self.contents.seen.lock().contains(name)
    }
}
