//! The definitions stored in a warehouse, which many processes share.
//!
//! Every name at the top of a warehouse starts with `_`, so no table's listing takes its files for data.

mod entry;
mod migration;
mod names;
mod owner;
mod schemas;
mod stored_table;
mod tables;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use entry::{Entry, Found};
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::version::{FORMAT_VERSION, check_format_version};
use mct_manifest::cache::Log;
use mct_manifest::layout::WriteLog;
use mct_storage::{Folder, Location};
use mct_table::dataset::Environment;
use mct_table::definition::TableDefinition;
use parking_lot::Mutex;
pub(crate) use view::ViewDefinition;

const MARKER: &str = "_warehouse.json";

#[derive(Debug)]
pub(crate) struct Warehouse {
    location: Location,
    pub env: Arc<Environment>,
    prepared: tokio::sync::OnceCell<()>,
    /// The entries last read in bulk, with their revisions.
    remembered: Mutex<HashMap<TableName, Remembered>>,
}

type Remembered = (u64, Option<Arc<Entry>>);

impl Warehouse {
    pub fn new(location: Location, env: Arc<Environment>) -> Self {
        Self {
            location,
            env,
            prepared: Default::default(),
            remembered: Mutex::default(),
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        self.env.stores.open(&self.location.child(path))
    }

    fn cache_location(&self, table_id: &str) -> Location {
        self.location.child("_caches").child(table_id)
    }

    pub fn location_of(&self, table: &TableDefinition) -> Result<Location> {
        table.location.as_deref().map_or_else(
            || Ok(self.location.child("_tables").child(&table.id)),
            Location::parse,
        )
    }

    /// Deletes what the warehouse holds for a table: its cache, and its files unless it is external.
    pub async fn delete_contents(&self, table: &TableDefinition) -> Result<()> {
        // In this order, a query that is under way fails, and never takes a part for the whole.
        let cache = self.env.stores.open(&self.cache_location(&table.id))?;
        Log::new(&table.id, cache.clone()).delete_history().await?;
        cache.delete_all().await?;
        if table.location.is_none() {
            let folder = self.env.stores.open(&self.location_of(table)?)?;
            WriteLog::new(&folder).unmark().await?;
            folder.delete_all().await?;
        }
        Ok(())
    }

    /// Makes the warehouse, or checks that this release may write to it.
    pub async fn prepare(&self) -> Result<()> {
        let prepare = async || {
            let root = self.folder("")?;
            match root.get(MARKER).await? {
                Some(marker) => check_format_version(&marker)
                    .map_err(|error| error.about(format!("the warehouse {}", self.location))),
                None => {
                    root.create_marker(
                        MARKER,
                        format!("{{\"format_version\": {FORMAT_VERSION}}}\n").into(),
                    )
                    .await
                }
            }
        };
        self.prepared.get_or_try_init(prepare).await.map(drop)
    }
}
