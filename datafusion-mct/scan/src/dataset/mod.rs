//! A table's definition joined to its stores: what scans, refreshes and writes work on.

mod environment;
mod owner;
mod reads;

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::host::Host;
use mct_common::types::Column;
use mct_formats::options::Format;
use mct_manifest::cache::{Manifest, Snapshot};
use mct_manifest::layout::{Layout, Listing, Scope, list_table};
use mct_storage::{Folder, Location};

pub use self::environment::Environment;
pub use self::owner::{Label, Owner};
pub use self::reads::{Read, Reads, Seen};
use crate::definition::{CacheOptions, TableDefinition};

/// Where a table is, and who keeps its definition.
#[derive(Debug, Clone)]
pub struct Placement {
    pub name: Label,
    pub location: Location,
    /// Where its cache is, if its definition asks for one.
    pub cache_folder: Option<Location>,
    /// `None` for a table that stands alone.
    pub owner: Option<Arc<dyn Owner>>,
}

/// A cached table's manifest, and the settings that govern it.
#[derive(Debug, Clone)]
pub struct Cache {
    pub manifest: Manifest,
    pub options: CacheOptions,
}

/// One table under one definition. It never changes: altering a table makes another.
#[derive(Debug)]
pub struct Dataset {
    pub env: Arc<Environment>,
    pub name: Label,
    pub definition: TableDefinition,
    /// The data columns, then the partition keys.
    pub schema: SchemaRef,
    pub location: Location,
    pub format: Format,
    pub layout: Layout,
    /// `None` for a plain table.
    pub cache: Option<Cache>,
    pub owner: Option<Arc<dyn Owner>>,
}

impl Dataset {
    /// Touches no store, so a table can be described or dropped without its credentials.
    pub fn new(
        env: &Arc<Environment>,
        definition: TableDefinition,
        placement: Placement,
    ) -> Result<Arc<Self>> {
        let layout = definition.layout()?;
        let mut cache = None;
        if let Some((options, folder)) = definition.cache_options()?.zip(placement.cache_folder) {
            let manifest = Manifest {
                log: env.log(&definition.id, &folder)?,
                layout: layout.clone(),
                columns: definition.columns.clone().into(),
                fingerprint: definition.files().fingerprint()?.into(),
                host: env.host.clone(),
            };
            cache = Some(Cache { manifest, options });
        }
        Ok(Arc::new(Self {
            env: Arc::clone(env),
            name: placement.name,
            schema: definition.schema(),
            location: placement.location,
            format: definition.files().format()?,
            cache,
            layout,
            definition,
            owner: placement.owner,
        }))
    }

    /// What this was made with, to make another in the same place.
    pub fn placement(&self) -> Placement {
        Placement {
            name: self.name.clone(),
            location: self.location.clone(),
            cache_folder: self
                .cache
                .as_ref()
                .map(|cache| cache.manifest.log.folder().location().clone()),
            owner: self.owner.clone(),
        }
    }

    /// The same table under another definition.
    pub fn redefined(&self, definition: TableDefinition) -> Result<Arc<Self>> {
        Self::new(&self.env, definition, self.placement())
    }

    /// The folder of the table's files. This opens its store, and so needs credentials.
    pub fn folder(&self) -> Result<Folder> {
        self.env.stores.open(&self.location)
    }

    pub fn host(&self) -> &Host {
        &self.env.host
    }

    /// Whether both tables have the same files in the same partitions.
    pub fn has_same_files_as(&self, other: &Self) -> bool {
        self.location
            .overlap(&other.location)
            .is_some_and(|overlap| overlap.is_same_folder())
            && self.layout.has_same_folders(&other.layout)
    }

    pub fn memory_pool(&self) -> &Arc<dyn MemoryPool> {
        &self.env.runtime.memory_pool
    }

    /// The definition that the catalog now holds, under this name or another. It fails if the table
    /// was dropped.
    pub async fn stored_definition(&self) -> Result<TableDefinition> {
        match &self.owner {
            Some(owner) => owner.current_definition(&self.definition.id).await,
            None => Ok(self.definition.clone()),
        }
    }

    /// Fails if a managed table's folder lacks its marker because the table was dropped or the
    /// folder was lost. Format 1 made no folder for an empty table, so that is no error.
    pub(crate) async fn check_unmarked(&self, has_files: bool) -> Result<()> {
        if self.definition.location.is_some() {
            return Ok(());
        }
        self.stored_definition().await?;
        if self.definition.has_folder && !has_files {
            bail!(
                NotFound,
                "the folder {} of the managed table {} is missing. Restore it, or drop the table",
                self.location,
                self.name
            );
        }
        Ok(())
    }

    /// The cache, or an error that says how to give a plain table one.
    pub fn cached(&self) -> Result<&Cache> {
        match &self.cache {
            Some(cache) => Ok(cache),
            None => bail!(
                Invalid,
                "{} is a plain table, which has no cache. To give it one: {}",
                self.name,
                self.name.cache_command
            ),
        }
    }

    /// The latest snapshot, after making the cache if CREATE was cut off before it did.
    pub async fn latest_or_create(&self) -> Result<Arc<Snapshot>> {
        let manifest = &self.cached()?.manifest;
        if let Some(latest) = manifest.log.latest().await? {
            return Ok(latest);
        }
        self.stored_definition().await?;
        manifest.create().await
    }

    /// The order that written files must have, on the table's schema. Partition keys are constant
    /// in a file.
    pub fn order_within_files(&self) -> Option<LexOrdering> {
        let arrow = self.definition.arrow.as_ref()?;
        let declared = arrow.orderings(&self.schema).into_iter().next()?;
        let is_in_files = |key: &PhysicalSortExpr| {
            collect_columns(&key.expr)
                .iter()
                .all(|column| column.index() < self.definition.columns.len())
        };
        LexOrdering::new(declared.into_iter().filter(is_in_files))
    }

    /// The columns and partition keys with these names, in the table's order.
    pub(crate) fn columns_named<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> impl Iterator<Item = &Column> {
        let names: HashSet<&str> = names.into_iter().collect();
        self.definition
            .all_columns()
            .filter(|column| names.contains(column.name.as_str()))
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// What messages tell a user to run to refresh the table.
    pub fn refresh_statement(&self) -> &str {
        &self.name.refresh_command
    }

    /// Lists the table's files in `scope`. The `expected` count is only for the progress bar.
    pub async fn list(&self, scope: &Scope, expected: Option<u64>) -> Result<Listing> {
        let progress = self
            .host()
            .progress(format!("Listing {}", self.name.short), expected);
        let listing = list_table(
            &self.folder()?,
            &self.layout,
            scope,
            self.memory_pool(),
            &progress,
        )
        .await;
        match &listing {
            Ok(listing) if !listing.is_marked => {
                self.check_unmarked(listing.files.files() > 0).await?
            }
            // The likeliest reason for a managed table's folder to change is that the table was
            // dropped.
            Err(_) if self.definition.location.is_none() => {
                self.stored_definition().await?;
            }
            _ => {}
        }
        listing
    }

    /// Names the file in an error from reading it, and says what to do if it has changed.
    pub fn file_error(&self, key: &str, error: Error) -> Error {
        let error = error.about(self.location.file(key));
        match (error.kind(), &self.cache) {
            (ErrorKind::Stale, Some(_)) => error.advise(format!(
                "To bring the cache up to date, run: {}",
                self.refresh_statement()
            )),
            (ErrorKind::Stale, None) => {
                error.advise("That happened while the statement ran, so run it again")
            }
            _ => error,
        }
    }

    /// When its schedule next calls for a refresh.
    pub fn next_refresh(&self, latest: Option<&Snapshot>) -> Option<DateTime<Utc>> {
        self.cache.as_ref()?.options.schedule.next_due(
            self.definition.created,
            latest.and_then(|latest| latest.refreshed_at),
        )
    }

    /// Whether the time for the next refresh has come.
    pub fn is_refresh_due(&self, latest: &Snapshot) -> bool {
        self.next_refresh(Some(latest))
            .is_some_and(|due| due <= self.host().now())
    }
}
