//! What an application calls.

mod builder;
mod external_table;
mod factory;
mod read_only;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::TryStreamExt;
use mct_common::error::{Result, bail};
use mct_common::name::TableName;
use mct_hive::Statement;
use mct_table::provider::ManifestTable;

pub use self::builder::MctBuilder;
pub use self::external_table::ExternalTable;
use crate::run::{Output, Runner};
use crate::schedule::{Agenda, Scheduler};

/// The library, installed on one `SessionContext`. Clones share it.
///
/// Once it is installed, the session's own `sql` and `DataFrame` methods read and append to the
/// warehouse's tables. [`Mct::sql`] adds Hive's statements, time travel and shared CTEs.
#[derive(Clone)]
pub struct Mct {
    runner: Arc<Runner>,
}

impl fmt::Debug for Mct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warehouse = self.runner.catalog.warehouse.location().to_string();
        f.debug_struct("Mct")
            .field("warehouse", &warehouse)
            .finish()
    }
}

impl Mct {
    /// Installs the library with its defaults. `warehouse` is a folder or URL, made on the first
    /// write.
    pub async fn install(session: &SessionContext, warehouse: &str) -> Result<Self> {
        Self::builder(warehouse).install(session).await
    }

    /// Starts an installation with other settings.
    pub fn builder(warehouse: &str) -> MctBuilder {
        MctBuilder::new(warehouse)
    }

    /// The session that it is installed on.
    pub fn session(&self) -> &SessionContext {
        &self.runner.session
    }

    /// The same installation for a session that was made from this one's state, as
    /// `enable_url_table` makes one.
    ///
    /// The two share catalogs and temporary tables, but not variables or prepared statements. For a
    /// session with temporary tables of its own, or a read-only one, install again.
    pub fn with_session(&self, session: &SessionContext) -> Result<Self> {
        let catalog = &self.runner.catalog;
        if !catalog.is_attached_to(&session.state()) {
            bail!(
                Invalid,
                "the session was not made from the one that this Mct is installed on"
            );
        }
        Ok(Self {
            runner: Arc::new(Runner::new(session, Arc::clone(catalog))),
        })
    }

    /// Runs the statements of a script in turn, and returns the last one's rows or summary.
    ///
    /// As with `SessionContext::sql`, a query runs when its rows are read. Every other statement is
    /// done on return.
    pub async fn sql(&self, script: &str) -> Result<DataFrame> {
        let mut last = Output::Done;
        for statement in Statement::split(script) {
            // An earlier query is run to its end, so that its errors stop the script.
            if let Output::Rows(unread) = last {
                let mut rows = unread.execute_stream().await?;
                while rows.try_next().await?.is_some() {}
            }
            last = self.execute(&statement).await?;
        }
        Ok(match last {
            Output::Rows(frame) => *frame,
            Output::Summary(summary) => self.session().read_batch(summary)?,
            Output::Done => self.session().read_batches([])?,
        })
    }

    /// Runs one statement of a script, for a caller that treats rows and summaries differently.
    pub async fn execute(&self, statement: &Statement<'_>) -> Result<Output> {
        self.runner.run(statement).await
    }

    /// Waits until no write is under way or cleaning up.
    ///
    /// Dropping a statement's future cancels it, and a write then undoes itself in the background.
    /// Call this before shutting the runtime down, or its files are left for a later write to
    /// delete.
    pub async fn wait_for_writes(&self) {
        self.runner.catalog.warehouse.env.tasks.wait().await;
    }

    /// Sets the value of `${hivevar:name}`.
    pub fn set_variable(&self, name: &str, value: &str) {
        let mut variables = self.runner.variables.lock();
        variables.insert(name.into(), value.into());
    }

    /// Stores a table in the warehouse, as CREATE EXTERNAL TABLE does. The session can read it by
    /// `name` at once.
    pub async fn create_table(
        &self,
        name: &str,
        table: ExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let name = TableName::parse(name, &self.runner.current());
        let catalog = &self.runner.catalog;
        let definition = table.into_definition()?;
        match catalog.create_table(&name, definition, false).await? {
            Some(dataset) => Ok(Arc::new(ManifestTable::new(dataset))),
            None => bail!(Invalid, "{name} already exists"),
        }
    }

    /// A stored table, whose methods do what the maintenance statements do and return typed
    /// results.
    pub async fn table(&self, name: &str) -> Result<ManifestTable> {
        let name = TableName::parse(name, &self.runner.current());
        self.runner.catalog.table(&name).await
    }

    /// Refreshes a cached table, as REFRESH METADATA does, and returns its summary.
    pub async fn refresh(&self, name: &str) -> Result<RecordBatch> {
        let name = TableName::parse(name, &self.runner.current());
        self.runner.refresh(name, Vec::new()).await
    }

    /// Starts refreshing the warehouse's `periodic` and `crontab` tables, on the current Tokio
    /// runtime.
    ///
    /// Any number of schedulers may share a warehouse. Failures arrive as notices, and show in
    /// `mct_tables()`.
    pub fn start_scheduler(&self) -> Scheduler {
        let warehouse = Arc::clone(&self.runner.catalog.warehouse);
        Scheduler::start(warehouse, self.session().clone())
    }

    /// Does once all that a scheduler would do now, for an application that keeps its own time.
    pub async fn run_due(&self) -> Result<()> {
        let warehouse = Arc::clone(&self.runner.catalog.warehouse);
        let agenda = Agenda::new(warehouse, self.session().clone());
        agenda.run_once().await
    }
}
