//! The warehouse's tables as part of the application's own catalogs.

mod create;
mod functions;
mod nested_inserts;
mod schema;
mod status;
mod temporary;
mod time_travel;
mod view;

use std::sync::{Arc, Weak};

pub(crate) use create::from_datafusion;
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProvider, SchemaProvider};
use datafusion::execution::SessionState;
pub(crate) use functions::table_functions;
use mct_common::error::{Error, Result, bail, error, nearest};
use mct_common::name::{SchemaName, TableName};
use mct_table::dataset::Dataset;
use mct_table::write::check_may_drop;
pub(crate) use nested_inserts::NestedInserts;
use parking_lot::RwLock;
pub(crate) use schema::StoredSchema;
pub(crate) use temporary::TemporaryTable;
pub(crate) use time_travel::{NARROWED_TABLE, instant, plan_query};

use crate::warehouse::{Entry, Warehouse};

#[derive(Debug)]
pub(crate) struct Catalog {
    pub warehouse: Arc<Warehouse>,
    /// The session owns the catalog, so this link is weak.
    state: Weak<RwLock<SessionState>>,
    /// The session's default schema when it was installed. It exists without being stored.
    home: SchemaName,
}

impl Catalog {
    pub async fn install(
        warehouse: Arc<Warehouse>,
        state: Weak<RwLock<SessionState>>,
        home: SchemaName,
    ) -> Result<Arc<Self>> {
        let catalog = Arc::new(Self {
            warehouse,
            state,
            home,
        });
        catalog.sync_schemas().await?;
        catalog.attach(&catalog.home)?;
        Ok(catalog)
    }

    fn session(&self) -> Result<Arc<RwLock<SessionState>>> {
        self.state
            .upgrade()
            .ok_or_else(|| error!(Invalid, "the SessionContext has been dropped"))
    }

    fn catalogs(&self) -> Result<Arc<dyn CatalogProviderList>> {
        Ok(Arc::clone(self.session()?.read().catalog_list()))
    }

    pub fn provider(&self, name: &SchemaName) -> Option<Arc<dyn SchemaProvider>> {
        self.catalogs()
            .ok()?
            .catalog(&name.project)?
            .schema(&name.schema)
    }

    /// Lays the warehouse's schema over the application's of that name, whose tables stay.
    fn attach(self: &Arc<Self>, name: &SchemaName) -> Result<Arc<StoredSchema>> {
        let catalogs = self.catalogs()?;
        let catalog = catalogs.catalog(&name.project).unwrap_or_else(|| {
            let catalog = Arc::new(MemoryCatalogProvider::new());
            catalogs.register_catalog(name.project.clone(), Arc::clone(&catalog) as _);
            catalog
        });
        let existing = catalog.schema(&name.schema);
        if let Some(Ok(ours)) = existing.clone().map(|schema| {
            (schema as Arc<dyn std::any::Any + Send + Sync>).downcast::<StoredSchema>()
        }) {
            return Ok(ours);
        }
        let ours = Arc::new(StoredSchema::new(Arc::clone(self), name.clone(), existing));
        catalog.register_schema(&name.schema, Arc::clone(&ours) as _)?;
        Ok(ours)
    }

    /// Picks up the schemas that other processes have made, and returns all that are stored.
    pub async fn sync_schemas(self: &Arc<Self>) -> Result<Vec<SchemaName>> {
        let stored = self.warehouse.schemas().await?;
        for name in &stored {
            if let Err(error) = self.attach(name) {
                self.warehouse.env.host.notice(format!(
                    "The stored schema {name} is hidden by the application's catalog: {error}"
                ));
            }
        }
        Ok(stored)
    }

    /// Every schema that exists, stored or the application's.
    pub async fn schema_names(self: &Arc<Self>) -> Result<Vec<SchemaName>> {
        let (stored, catalogs, mut names) =
            (self.sync_schemas().await?, self.catalogs()?, Vec::new());
        for project in catalogs.catalog_names() {
            for schema in catalogs
                .catalog(&project)
                .iter()
                .flat_map(|catalog| catalog.schema_names())
            {
                let name = SchemaName {
                    project: project.clone(),
                    schema,
                };
                let dropped = self.provider(&name).is_some_and(|schema| {
                    schema
                        .downcast_ref::<StoredSchema>()
                        .is_some_and(|ours| !ours.has_host())
                });
                if !dropped || name == self.home || stored.contains(&name) {
                    names.push(name);
                }
            }
        }
        names.sort();
        Ok(names)
    }

    /// A schema that must exist.
    pub async fn schema(self: &Arc<Self>, name: &SchemaName) -> Result<Arc<StoredSchema>> {
        if *name != self.home && !self.schema_names().await?.contains(name) {
            bail!(
                NotFound,
                "the schema {name} does not exist. To make it: CREATE SCHEMA {name}"
            );
        }
        self.attach(name)
    }

    /// Returns false if it exists.
    pub async fn create_schema(self: &Arc<Self>, name: &SchemaName) -> Result<bool> {
        let created = !self.schema_names().await?.contains(name)
            && self.warehouse.set_schema_exists(name, true).await?;
        self.attach(name)?;
        Ok(created)
    }

    pub async fn drop_schema(self: &Arc<Self>, name: &SchemaName, cascade: bool) -> Result<()> {
        if *name == self.home {
            bail!(
                Invalid,
                "{name} is the default schema, which can't be dropped"
            );
        }
        let tables = self.schema(name).await?.all_names().await?;
        if !tables.is_empty() && !cascade {
            bail!(
                Invalid,
                "the schema {name} still holds {}. To drop its tables too, add CASCADE",
                tables[0]
            );
        }
        for table in &tables {
            self.check_may_drop(&name.table(table)).await?;
        }
        for table in tables {
            self.warehouse.remove(&name.table(&table)).await?;
        }
        self.warehouse.set_schema_exists(name, false).await?;
        if let Some(catalog) = self.catalogs()?.catalog(&name.project) {
            catalog.deregister_schema(&name.schema, true)?;
        }
        Ok(())
    }

    /// Drops a stored table or view. Returns false if there is none.
    pub async fn remove(&self, name: &TableName) -> Result<bool> {
        self.check_may_drop(name).await?;
        self.warehouse.remove(name).await
    }

    async fn check_may_drop(&self, name: &TableName) -> Result<()> {
        match self.warehouse.find(name).await?.map(|found| found.entry) {
            Some(Entry::Table(managed)) if managed.location.is_none() => {
                check_may_drop(&*self.warehouse.dataset(name.clone(), managed)?).await
            }
            _ => Ok(()),
        }
    }

    /// A stored table that must exist.
    pub async fn dataset(&self, name: &TableName) -> Result<Arc<Dataset>> {
        self.check_not_shadowed(name)?;
        match self.warehouse.find(name).await?.map(|found| found.entry) {
            Some(Entry::Table(definition)) => self.warehouse.dataset(name.clone(), definition),
            Some(Entry::View(_)) => bail!(Invalid, "{name} is a view, not a table"),
            None => Err(self.not_found(name).await),
        }
    }

    /// Refuses to act on a stored table while a query of that name would read another.
    pub fn check_not_shadowed(&self, name: &TableName) -> Result<()> {
        if self.provider(&name.schema).is_some_and(|schema| {
            schema
                .downcast_ref::<StoredSchema>()
                .is_some_and(|ours| ours.shadows(&name.table))
        }) {
            bail!(
                Invalid,
                "{name} is a temporary table or the application's own, and this works only on stored tables"
            );
        }
        Ok(())
    }

    pub async fn not_found(&self, name: &TableName) -> Error {
        let names = self.warehouse.names(&name.schema).await.unwrap_or_default();
        let likely = nearest(&name.table, names.iter().map(String::as_str)).filter(|near| {
            strsim::damerau_levenshtein(near, &name.table) <= name.table.len() / 3 + 1
        });
        let error = error!(NotFound, "the table {name} does not exist");
        match likely {
            Some(near) => error.advise(format!("Did you mean {near}?")),
            None => error.advise(format!(
                "SHOW TABLES lists those in the warehouse {}",
                self.warehouse.location()
            )),
        }
    }
}
