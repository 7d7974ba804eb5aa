//! The warehouse's tables, laid over the application's own catalogs.

mod broken;
mod create;
mod drop;
mod functions;
mod information_schema;
mod nested_inserts;
mod overlay;
mod schema;
mod status;
mod temporary;
mod time_travel;
mod view;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList, SchemaProvider};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::error::{Error, Result, bail, error, nearest};
use mct_common::name::{SchemaName, TableName};
use mct_scan::dataset::Dataset;
use mct_table::provider::ManifestTable;
use parking_lot::{Mutex, RwLock};

use self::broken::ReportBrokenTables;
pub(crate) use self::create::from_datafusion;
use self::functions::table_functions;
use self::information_schema::ListStoredTables;
pub(crate) use self::nested_inserts::NestedInserts;
use self::overlay::OverlayList;
use self::schema::SchemaContents;
pub(crate) use self::schema::StoredSchema;
pub(crate) use self::temporary::TemporaryTable;
pub(crate) use self::time_travel::{NARROWED_TABLE, instant, plan_query};
use crate::warehouse::{Entry, Warehouse};

/// How many schemas are listed, or tables checked, at a time.
const MAX_LOOKUPS: usize = 32;

/// One session's view of a warehouse. The application's catalogs are never changed, so other sessions may share them.
pub(crate) struct Catalog {
    pub warehouse: Arc<Warehouse>,
    pub is_read_only: bool,
    /// The application's own catalogs.
    host: Arc<dyn CatalogProviderList>,
    /// Plans the views. The session owns the catalog, so this link is weak.
    session: Weak<RwLock<SessionState>>,
    /// Plans them once that session has been consumed, as `enable_url_table` does. It has no catalogs.
    first_state: SessionState,
    /// The session's default schema when it was installed. It exists without being stored.
    home: SchemaName,
    schemas: Mutex<BTreeMap<SchemaName, Arc<SchemaContents>>>,
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Catalog({})", self.warehouse.location())
    }
}

impl Catalog {
    /// Reads the warehouse's list of schemas. The session is not changed until [`Self::attach_to`].
    pub async fn open(
        warehouse: Arc<Warehouse>,
        session: &SessionContext,
        is_read_only: bool,
    ) -> Result<Arc<Self>> {
        let mut first_state = session.state();
        let host = Self::host_catalogs(session, &first_state)?;
        first_state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
        let home = SchemaName::current(&first_state.config_options().catalog);
        let catalog = Arc::new(Self {
            warehouse,
            is_read_only,
            host,
            session: session.state_weak_ref(),
            first_state,
            schemas: Mutex::new(BTreeMap::from([(home.clone(), Arc::default())])),
            home,
        });
        catalog.sync_schemas().await?;
        Ok(catalog)
    }

    /// A session that was made from an installed one's state gets a view of its own, over the same catalogs.
    fn host_catalogs(
        session: &SessionContext,
        state: &SessionState,
    ) -> Result<Arc<dyn CatalogProviderList>> {
        let Some(earlier) = state.config().get_extension::<Self>() else {
            return Ok(Arc::clone(state.catalog_list()));
        };
        if earlier.session.ptr_eq(&session.state_weak_ref()) {
            bail!(Invalid, "Mct is already installed on this SessionContext");
        }
        if !state.catalog_list().is::<OverlayList>() {
            bail!(
                Invalid,
                "Mct is already installed below this session's catalogs. Call Mct::with_session to use it here"
            );
        }
        Ok(Arc::clone(&earlier.host))
    }

    /// Makes a session's own `sql` and DataFrames see the warehouse.
    pub fn attach_to(self: &Arc<Self>, state: &mut SessionState) -> Result<()> {
        if state.config().get_extension::<Self>().is_none() {
            state.add_analyzer_rule(Arc::new(ListStoredTables));
            state.register_relation_planner(Arc::new(ReportBrokenTables))?;
        }
        state.config_mut().set_extension(Arc::clone(self));
        state.register_catalog_list(Arc::new(OverlayList(Arc::clone(self))));
        for (name, function) in table_functions(self) {
            state.register_udtf(name, function);
        }
        Ok(())
    }

    /// Whether a session has this catalog, as those that are made from the installed one do.
    pub fn is_attached_to(self: &Arc<Self>, state: &SessionState) -> bool {
        state
            .config()
            .get_extension::<Self>()
            .is_some_and(|its| Arc::ptr_eq(&its, self))
    }

    fn state_for_view(self: &Arc<Self>) -> Result<SessionState> {
        let state = match self.session.upgrade() {
            Some(session) => session.read().clone(),
            None => {
                let mut state = self.first_state.clone();
                self.attach_to(&mut state)?;
                state
            }
        };
        crate::rules::for_statement(state)
    }

    fn is_table_function(&self, name: &str) -> bool {
        match self.session.upgrade() {
            Some(session) => session.read().table_functions().contains_key(name),
            None => self.first_state.table_functions().contains_key(name),
        }
    }

    fn host_schema(&self, name: &SchemaName) -> Option<Arc<dyn SchemaProvider>> {
        self.host.catalog(&name.project)?.schema(&name.schema)
    }

    /// The schemas that the warehouse adds tables to.
    fn overlaid_schemas(&self) -> Vec<SchemaName> {
        let mut names = self.schemas.lock().keys().cloned().collect_vec();
        names.retain(|name| self.is_overlaid(name));
        names
    }

    fn is_overlaid(&self, name: &SchemaName) -> bool {
        let contents = self.schemas.lock().get(name).cloned();
        contents.is_some_and(|contents| {
            *name == self.home || contents.is_stored() || self.host_schema(name).is_some()
        })
    }

    /// Whether any of a project's schemas is overlaid.
    fn has_overlaid(&self, project: &str) -> bool {
        self.home.project == project
            || self
                .overlaid_schemas()
                .iter()
                .any(|name| name.project == project)
    }

    /// A schema's stored and temporary tables with the application's, whether or not it exists.
    fn stored_schema(self: &Arc<Self>, name: &SchemaName) -> Arc<StoredSchema> {
        let contents = self.contents(name);
        Arc::new(StoredSchema::new(
            Arc::clone(self),
            name.clone(),
            contents,
            self.host_schema(name),
        ))
    }

    fn contents(&self, name: &SchemaName) -> Arc<SchemaContents> {
        Arc::clone(self.schemas.lock().entry(name.clone()).or_default())
    }

    /// Picks up the schemas that other processes have made or dropped.
    pub async fn sync_schemas(&self) -> Result<()> {
        let stored: HashSet<_> = self.warehouse.schemas().await?.into_iter().collect();
        let mut known = self.schemas.lock();
        for name in &stored {
            known.entry(name.clone()).or_default();
        }
        for (name, contents) in known.iter() {
            contents.set_stored(stored.contains(name));
        }
        Ok(())
    }

    /// Picks up the names of their tables too.
    pub async fn sync_tables(self: &Arc<Self>) -> Result<()> {
        self.sync_schemas().await?;
        let schemas = self
            .overlaid_schemas()
            .iter()
            .map(|name| self.stored_schema(name))
            .collect_vec();
        let list = |schema: Arc<StoredSchema>| async move { schema.all_names().await.map(drop) };
        stream::iter(schemas)
            .map(Ok)
            .try_for_each_concurrent(MAX_LOOKUPS, list)
            .await
    }

    /// Every schema that exists, stored or the application's.
    pub async fn schema_names(&self) -> Result<Vec<SchemaName>> {
        self.sync_schemas().await?;
        let mut names = self.overlaid_schemas();
        for project in self.host.catalog_names() {
            let schemas = self
                .host
                .catalog(&project)
                .map(|catalog| catalog.schema_names())
                .unwrap_or_default();
            names.extend(schemas.into_iter().map(|schema| SchemaName {
                project: project.clone(),
                schema,
            }));
        }
        Ok(names.into_iter().sorted().dedup().collect())
    }

    /// A schema that must exist.
    pub async fn schema(self: &Arc<Self>, name: &SchemaName) -> Result<Arc<StoredSchema>> {
        let is_certain = *name == self.home || self.host_schema(name).is_some();
        if !is_certain && !self.schema_names().await?.contains(name) {
            bail!(
                NotFound,
                "the schema {name} does not exist. To make it: CREATE SCHEMA {name}"
            );
        }
        Ok(self.stored_schema(name))
    }

    /// Returns false if it exists.
    pub async fn create_schema(&self, name: &SchemaName) -> Result<bool> {
        if self.schema_names().await?.contains(name) {
            return Ok(false);
        }
        let created = self.warehouse.set_schema_exists(name, true).await?;
        self.contents(name).set_stored(true);
        Ok(created)
    }

    /// A stored table as this session's queries get it.
    pub fn provider(&self, dataset: Arc<Dataset>) -> ManifestTable {
        let table = ManifestTable::new(dataset);
        if self.is_read_only {
            table.read_only()
        } else {
            table
        }
    }

    /// The table that a maintenance statement names: a stored one, or one that the application has registered.
    pub async fn table(self: &Arc<Self>, name: &TableName) -> Result<ManifestTable> {
        match self
            .stored_schema(&name.schema)
            .registered_manifest_table(&name.table)
            .await?
        {
            Some(registered) => Ok(registered),
            None => Ok(ManifestTable::new(self.dataset(name).await?)),
        }
    }

    /// A stored table that must exist.
    pub async fn dataset(self: &Arc<Self>, name: &TableName) -> Result<Arc<Dataset>> {
        self.check_not_shadowed(name)?;
        match self.warehouse.find(name).await?.map(|found| found.entry) {
            Some(Entry::Table(definition)) => self.warehouse.dataset(name.clone(), definition),
            Some(Entry::View(_)) => bail!(Invalid, "{name} is a view, not a table"),
            None => Err(self.not_found(name).await),
        }
    }

    /// Refuses to act on a stored table while a query of that name would read another.
    pub fn check_not_shadowed(self: &Arc<Self>, name: &TableName) -> Result<()> {
        if self.stored_schema(&name.schema).shadows(&name.table) {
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
