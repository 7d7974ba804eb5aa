//! The catalogs that a session sees: the application's, with the warehouse's schemas among them.
//!
//! Each lookup asks the application's list anew, so it doesn't matter when a catalog was registered.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, SchemaProvider,
};
use datafusion::common::Result;
use itertools::Itertools;
use mct_common::error::bail;
use mct_common::name::SchemaName;

use super::{Catalog, StoredSchema};

#[derive(Debug)]
pub(super) struct OverlayList(pub Arc<Catalog>);

/// A catalog that has stored schemas. Any other is handed out as the application made it.
#[derive(Debug)]
struct OverlayCatalog {
    catalog: Arc<Catalog>,
    project: String,
    host: Option<Arc<dyn CatalogProvider>>,
}

impl CatalogProviderList for OverlayList {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        // One that was looked up and put back must not lie below itself.
        let catalog = match catalog.downcast_ref::<OverlayCatalog>() {
            Some(ours) if ours.project == name => ours.host.clone()?,
            _ => catalog,
        };
        self.0.host.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        let stored = self
            .0
            .overlaid_schemas()
            .into_iter()
            .map(|name| name.project);
        self.0
            .host
            .catalog_names()
            .into_iter()
            .chain(stored)
            .unique()
            .collect()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        let host = self.0.host.catalog(name);
        if !self.0.has_overlaid(name) {
            return host;
        }
        Some(Arc::new(OverlayCatalog {
            catalog: Arc::clone(&self.0),
            project: name.into(),
            host,
        }))
    }
}

impl OverlayCatalog {
    fn full_name(&self, schema: &str) -> SchemaName {
        SchemaName {
            project: self.project.clone(),
            schema: schema.into(),
        }
    }
}

impl CatalogProvider for OverlayCatalog {
    fn schema_names(&self) -> Vec<String> {
        let overlaid = self.catalog.overlaid_schemas().into_iter();
        let stored = overlaid
            .filter(|name| name.project == self.project)
            .map(|name| name.schema);
        self.host
            .iter()
            .flat_map(|host| host.schema_names())
            .chain(stored)
            .unique()
            .collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let full_name = self.full_name(name);
        if self.catalog.is_overlaid(&full_name) {
            return Some(self.catalog.stored_schema(&full_name));
        }
        self.host.as_ref()?.schema(name)
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        let schema = match schema.downcast_ref::<StoredSchema>() {
            Some(ours) if ours.name == self.full_name(name) => Arc::clone(&ours.host),
            _ => schema,
        };
        let host = self.catalog.host.catalog(&self.project).unwrap_or_else(|| {
            let new: Arc<dyn CatalogProvider> = Arc::new(MemoryCatalogProvider::new());
            self.catalog
                .host
                .register_catalog(self.project.clone(), Arc::clone(&new));
            new
        });
        host.register_schema(name, schema)
    }

    fn deregister_schema(
        &self,
        name: &str,
        cascade: bool,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        let full_name = self.full_name(name);
        if self
            .catalog
            .schemas
            .lock()
            .get(&full_name)
            .is_some_and(|contents| contents.is_stored())
        {
            bail!(
                Invalid,
                "{full_name} is stored in the warehouse. Drop it through Mct::sql"
            );
        }
        self.host
            .as_ref()
            .map_or(Ok(None), |host| host.deregister_schema(name, cascade))
    }
}
