//! A table's definition joined to its stores: what scans, refreshes and writes work on.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;

use crate::definition::{CacheOptions, Column, Format, TableDefinition, TableName, arrow_schema};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::host::Host;
use crate::layout::{Layout, Listing, Scope, list_table};
use crate::manifest::{Log, Manifest, Snapshot};
use crate::pending::Pending;
use crate::storage::{Folder, Location, Stores, Variables};
use crate::warehouse::Warehouse;

/// What all the tables of one warehouse share in a process.
#[derive(Debug)]
pub(crate) struct Context {
    pub host: Host,
    pub runtime: Arc<RuntimeEnv>,
    pub stores: Arc<Stores>,
    pub warehouse: Warehouse,
    /// Writes, until they have committed or cleaned up.
    pub pending: Pending,
    logs: Mutex<HashMap<String, Arc<Log>>>,
    pins: Mutex<HashMap<PinKey, Weak<Pin>>>,
}

/// A table's id, and when a statement began.
type PinKey = (String, DateTime<Utc>);

/// What one statement sees of one table, however often it scans it.
#[derive(Debug, Default)]
pub(crate) struct Pin {
    pub snapshot: tokio::sync::OnceCell<Arc<Snapshot>>,
    /// For a plain table, the number of its commit record.
    pub record: tokio::sync::Mutex<Option<u64>>,
}

impl Context {
    pub fn new(host: Host, runtime: Arc<RuntimeEnv>, variables: Variables, warehouse: Location) -> Self {
        let stores = Arc::new(Stores::new(Arc::clone(&runtime), variables));
        let warehouse = Warehouse::new(warehouse, Arc::clone(&stores));
        Self {
            host,
            runtime,
            stores,
            warehouse,
            pending: Pending::default(),
            logs: Mutex::default(),
            pins: Mutex::default(),
        }
    }

    fn log(&self, table_id: &str) -> Result<Arc<Log>> {
        let folder = self.warehouse.cache_folder(table_id)?;
        Ok(Arc::clone(self.logs.lock().entry(table_id.into()).or_insert_with(|| Arc::new(Log::new(table_id, folder)))))
    }

    /// A statement is known by its start time, and its pin lasts while a plan of it does.
    pub fn pin(&self, table_id: &str, statement: Option<DateTime<Utc>>) -> Arc<Pin> {
        let Some(statement) = statement else { return Arc::default() };
        let mut pins = self.pins.lock();
        pins.retain(|_, pin| pin.strong_count() > 0);
        let slot = pins.entry((table_id.into(), statement)).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let pin = Arc::default();
            *slot = Arc::downgrade(&pin);
            pin
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Cache {
    pub manifest: Manifest,
    pub options: CacheOptions,
}

#[derive(Debug)]
pub(crate) struct Dataset {
    pub context: Arc<Context>,
    pub name: TableName,
    pub definition: TableDefinition,
    /// The data columns, then the partition keys.
    pub schema: SchemaRef,
    pub location: Location,
    pub format: Format,
    pub layout: Layout,
    /// `None` for a plain table.
    pub cache: Option<Cache>,
}

impl Dataset {
    /// Touches no store, so a table can be described or dropped without its credentials.
    pub fn new(context: &Arc<Context>, name: TableName, definition: TableDefinition) -> Result<Arc<Self>> {
        let layout = Layout::new(&definition)?;
        let cache = definition.cache_options()?.map(|options| {
            let (log, columns, fingerprint) =
                (context.log(&definition.id)?, definition.columns.clone().into(), definition.fingerprint()?.into());
            Ok::<_, Error>(Cache {
                manifest: Manifest { log, layout: layout.clone(), columns, fingerprint, host: context.host.clone() },
                options,
            })
        });
        Ok(Arc::new(Self {
            context: Arc::clone(context),
            name,
            schema: arrow_schema(definition.all_columns()),
            location: context.warehouse.location_of(&definition)?,
            format: definition.format()?,
            cache: cache.transpose()?,
            layout,
            definition,
        }))
    }

    pub fn folder(&self) -> Result<Folder> {
        self.context.stores.open(&self.location)
    }

    pub fn host(&self) -> &Host {
        &self.context.host
    }

    pub fn cached(&self) -> Result<&Cache> {
        match &self.cache {
            Some(cache) => Ok(cache),
            None => bail!(
                Invalid,
                "{0} is a plain table, which has no cache. To give it one: ALTER TABLE {0} SET TBLPROPERTIES ('metadata.cache.mode' = 'manual')",
                self.name
            ),
        }
    }

    /// The latest snapshot, after making the cache if CREATE was cut off before it did.
    pub async fn latest_or_create(&self) -> Result<Arc<Snapshot>> {
        let manifest = &self.cached()?.manifest;
        if let Some(latest) = manifest.log.latest().await? {
            return Ok(latest);
        }
        let found = self.context.warehouse.find(&self.name).await?;
        if found.is_none_or(|found| found.entry.id() != self.definition.id) {
            bail!(NotFound, "{} was dropped meanwhile", self.name);
        }
        manifest.create().await
    }

    pub fn columns_named<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = &Column> {
        let names: HashSet<&str> = names.into_iter().collect();
        self.definition
            .all_columns()
            .filter(|column| names.contains(column.name.as_str()))
            .collect::<Vec<_>>()
            .into_iter()
    }

    pub fn refresh_statement(&self) -> String {
        format!("ALTER TABLE {} REFRESH METADATA", self.name)
    }

    /// `expected` is only for the progress bar.
    pub async fn list(&self, scope: &Scope, expected: Option<u64>) -> Result<Listing> {
        let progress = self.host().progress(format!("Listing {}", self.name.table), expected);
        list_table(&self.folder()?, &self.layout, scope, &self.context.runtime.memory_pool, &progress).await
    }

    /// Names the file in an error from reading it, and says what to do if it has changed.
    pub fn file_error(&self, key: &str, error: Error) -> Error {
        let error = error.about(self.location.file(key));
        match (error.kind(), &self.cache) {
            (ErrorKind::Stale, Some(_)) => {
                error.advise(format!("To bring the cache up to date, run: {}", self.refresh_statement()))
            }
            (ErrorKind::Stale, None) => error.advise("That happened while the statement ran, so run it again"),
            _ => error,
        }
    }
}
