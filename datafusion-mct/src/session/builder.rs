//! Installs the library on a session, keeping all that the application has put there.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use mct_common::error::Result;
use mct_common::host::{Clock, Event, Host};
use mct_common::settings::Settings;
use mct_common::statement::ReadOnly;
use mct_scan::dataset::Environment;
use mct_storage::{Location, Variables};

use super::Mct;
use super::factory::Factory;
use super::read_only::make_read_only;
use crate::catalog::Catalog;
#[cfg(feature = "distributed")]
use crate::distributed::Cluster;
use crate::rules::install_for_our_tables;
use crate::run::Runner;
use crate::warehouse::Warehouse;

/// The settings of an installation, from [`Mct::builder`].
#[derive(Debug)]
#[must_use]
pub struct MctBuilder {
    warehouse: String,
    host: Host,
    variables: Option<Variables>,
    is_read_only: bool,
    stack_bytes: Option<usize>,
    #[cfg(feature = "distributed")]
    cluster: Option<Cluster>,
}

impl MctBuilder {
    pub(super) fn new(warehouse: &str) -> Self {
        Self {
            warehouse: warehouse.into(),
            host: Host::default(),
            variables: None,
            is_read_only: false,
            stack_bytes: None,
            #[cfg(feature = "distributed")]
            cluster: None,
        }
    }

    /// Hears notices and progress, from any thread. Without a listener, notices go to `tracing`.
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.host.listener = Arc::new(listener);
        self
    }

    /// Takes the time from `clock` and not from the system.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.host.clock = Arc::new(clock);
        self
    }

    /// Configures stores from these variables, such as `AWS_ACCESS_KEY_ID`, and not from the
    /// process's environment.
    pub fn store_variables(
        mut self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        self.variables = Some(Variables(variables.into_iter().collect()));
        self
    }

    /// Spreads queries over workers.
    #[cfg(feature = "distributed")]
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// Makes the session read-only for good: its SQL can't create, change, write or refresh
    /// anything in a store.
    ///
    /// A `periodic` table that is overdue answers from its last snapshot. [`Mct`]'s other methods
    /// still work, since only the application can call them. DataFusion has no hook for the tables
    /// and views that `SessionContext::sql` makes in memory, so to refuse those too, use
    /// [`Mct::sql`] or `sql_with_options`.
    pub fn read_only(mut self) -> Self {
        self.is_read_only = true;
        self
    }

    /// Says that the threads which run queries have stacks of this size, and not Tokio's 2 MB.
    ///
    /// A statement that is too deep for them is refused, so larger stacks admit longer chains of operators.
    pub fn stack_bytes(mut self, bytes: usize) -> Self {
        self.stack_bytes = Some(bytes);
        self
    }

    /// Reads the warehouse's list of schemas, and lets the session see them beside its own.
    ///
    /// It also adds the `mct_` table functions, the `MCT` table factory and the `mct.` settings. A
    /// query that reads only the application's tables is planned as before. It writes nothing and
    /// starts no task.
    pub async fn install(self, session: &SessionContext) -> Result<Mct> {
        let location =
            Location::parse(&self.warehouse).map_err(|error| error.about("the warehouse"))?;
        let variables = self.variables.unwrap_or_else(Variables::of_process);
        let env = Environment::new(self.host, session.runtime_env(), variables);
        let warehouse = Arc::new(Warehouse::new(location, env));
        let is_read_only = self.is_read_only || ReadOnly::is_set(&session.state());
        let catalog = Catalog::open(warehouse, session, is_read_only).await?;

        // This is the last step that can fail for the application's reasons, so it comes before any
        // other change.
        install_for_our_tables(
            session,
            &catalog.warehouse.env,
            #[cfg(feature = "distributed")]
            self.cluster,
        )?;
        attach(&catalog, self.stack_bytes, &mut session.state_ref().write())?;
        Ok(Mct {
            runner: Arc::new(Runner::new(session, catalog)),
        })
    }
}

/// Changes the state in place, so that all which the application has put there stays.
fn attach(
    catalog: &Arc<Catalog>,
    stack_bytes: Option<usize>,
    state: &mut SessionState,
) -> Result<()> {
    let extensions = &mut state.config_mut().options_mut().extensions;
    let mut settings = extensions.get::<Settings>().cloned().unwrap_or_default();
    settings.stack_bytes = stack_bytes.unwrap_or(settings.stack_bytes);
    extensions.insert(settings);
    let factory = Factory {
        catalog: Arc::clone(catalog),
    };
    state
        .table_factories_mut()
        .insert("MCT".into(), Arc::new(factory));
    if catalog.is_read_only {
        make_read_only(state);
    }
    catalog.attach_to(state)
}
