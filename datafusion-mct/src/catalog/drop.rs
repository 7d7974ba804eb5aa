//! Drops stored tables, views and schemas, for our own statements and for DataFusion's.
//!
//! DataFusion's DROP TABLE calls `deregister_table`, which can't wait, and with IF EXISTS it takes any error for
//! success. So the drop must really happen in that call.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::{Result, bail, error};
use mct_common::name::{SchemaName, TableName};
use mct_common::statement::ReadOnly;
use mct_table::write::check_may_drop;

use super::{Catalog, MAX_LOOKUPS};
use crate::drop_sign;
use crate::warehouse::{Entry, Warehouse};

/// A store that the application registered may need the very runtime that is waiting for the drop.
const MAX_WAIT: Duration = Duration::from_secs(120);

impl Catalog {
    /// Drops a stored table or view. Returns false if there is none.
    pub async fn remove(&self, name: &TableName) -> Result<bool> {
        remove(&self.warehouse, name).await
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
        // All are checked first, so that a refusal drops none.
        let tables: Vec<_> = tables.iter().map(|table| name.table(table)).collect();
        let check = |table: TableName| async move { check_files(&self.warehouse, &table).await };
        stream::iter(tables.clone())
            .map(Ok)
            .try_for_each_concurrent(MAX_LOOKUPS, check)
            .await?;
        for table in &tables {
            self.warehouse.remove(table).await?;
        }
        self.warehouse.set_schema_exists(name, false).await?;
        self.schemas.lock().remove(name);
        if self.host_schema(name).is_some()
            && let Some(catalog) = self.host.catalog(&name.project)
        {
            catalog.deregister_schema(&name.schema, true)?;
        }
        Ok(())
    }

    /// Serves `deregister_table`.
    pub(super) fn drop_for_datafusion(&self, name: &TableName) -> Result<()> {
        if !drop_sign::is_dropping(name) {
            bail!(
                Invalid,
                "{name} is stored in the warehouse. To delete it, run DROP TABLE or DROP VIEW"
            );
        }
        let dropped = if self.is_read_only {
            Err(ReadOnly::refusal())
        } else {
            self.remove_blocking(name)
        };
        // DataFusion doesn't pass the error on.
        dropped.inspect_err(|error| {
            self.warehouse
                .env
                .host
                .notice(format!("Dropping {name} failed: {error}"))
        })
    }

    /// Runs the drop on a thread and a runtime of its own, since this thread may be all that its runtime has.
    fn remove_blocking(&self, name: &TableName) -> Result<()> {
        let env = self.warehouse.env.with_new_clients();
        let warehouse = Arc::new(Warehouse::new(self.warehouse.location().clone(), env));
        let work = || -> Result<bool> {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let outcome = runtime
                .block_on(async { tokio::time::timeout(MAX_WAIT, remove(&warehouse, name)).await });
            outcome.map_err(|_| {
                error!(
                    Storage,
                    "it took too long. Run the statement through Mct::sql"
                )
            })?
        };
        let outcome = std::thread::scope(|scope| scope.spawn(work).join());
        outcome
            .map_err(|_| error!(Internal, "its thread panicked"))?
            .map(drop)
    }
}

async fn remove(warehouse: &Arc<Warehouse>, name: &TableName) -> Result<bool> {
    check_files(warehouse, name).await?;
    warehouse.remove(name).await
}

/// Refuses to drop a managed table whose folder holds files that are not its own.
async fn check_files(warehouse: &Arc<Warehouse>, name: &TableName) -> Result<()> {
    match warehouse.find(name).await?.map(|found| found.entry) {
        Some(Entry::Table(managed)) if managed.location.is_none() => {
            check_may_drop(&*warehouse.dataset(name.clone(), managed)?).await
        }
        _ => Ok(()),
    }
}
