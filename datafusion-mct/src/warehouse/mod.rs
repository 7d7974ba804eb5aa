//! The definitions stored in a warehouse, which many processes share.
//!
//! Every name at the top of a warehouse starts with `_`, so no table's listing takes its files for
//! data.
//!
//! | Name | Holds |
//! |---|---|
//! | `_warehouse.json` | The format's version |
//! | `_catalog/` | A register for each schema, table and view |
//! | `_tables/<id>/` | A managed table's files |
//! | `_caches/<id>/` | A cached table's manifest and copies |

mod changes;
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

use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::version::{FORMAT_VERSION, check_format_version};
use mct_manifest::cache::Log;
use mct_manifest::layout::WriteLog;
use mct_scan::dataset::Environment;
use mct_scan::definition::TableDefinition;
use mct_storage::{Folder, Location};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use self::entry::{Entry, Found};
pub(crate) use self::view::ViewDefinition;

/// The file that says which format the warehouse is in.
const MARKER: &str = "_warehouse.json";

/// One process's handle on a warehouse.
#[derive(Debug)]
pub(crate) struct Warehouse {
    location: Location,
    pub env: Arc<Environment>,
    /// Set once the marker has been made or checked.
    prepared: OnceCell<()>,
    /// The entries last read in bulk, with their revisions.
    remembered: Mutex<HashMap<TableName, Remembered>>,
}

/// An entry, and the number of the revision that holds it.
#[derive(Debug)]
struct Remembered {
    revision: u64,
    entry: Arc<Entry>,
}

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

    /// Where a table's files are: at its LOCATION or, for a managed table, in the warehouse.
    pub fn location_of(&self, table: &TableDefinition) -> Result<Location> {
        match &table.location {
            Some(location) => Location::parse(location),
            None => Ok(self.location.child("_tables").child(&table.id)),
        }
    }

    /// Deletes what the warehouse holds for a table: its cache, and its files unless it is
    /// external.
    pub async fn delete_contents(&self, table: &TableDefinition) -> Result<()> {
        // The logs go before the files, so a query that is under way fails. It can't mistake the
        // files that are left for the whole table.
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
                    let marker = format!("{{\"format_version\": {FORMAT_VERSION}}}\n");
                    root.create_marker(MARKER, marker.into()).await
                }
            }
        };
        self.prepared.get_or_try_init(prepare).await?;
        Ok(())
    }
}
