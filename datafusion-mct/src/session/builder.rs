//! Installs the library on a session, keeping all that the application has put there.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use mct_common::error::{Result, bail};
use mct_common::host::{Clock, Event, Host};
use mct_common::name::SchemaName;
use mct_common::settings::Settings;
use mct_storage::{Location, Variables};

use super::Mct;
use super::factory::Factory;
use crate::catalog::{Catalog, table_functions};
use crate::run::Runner;
use crate::warehouse::Warehouse;

/// The settings of an installation, from [`Mct::builder`].
#[derive(Debug)]
#[must_use]
pub struct MctBuilder {
    warehouse: String,
    host: Host,
    variables: Option<Variables>,
    #[cfg(feature = "distributed")]
    cluster: Option<crate::distributed::Cluster>,
}

impl MctBuilder {
    pub(super) fn new(warehouse: &str) -> Self {
        Self {
            warehouse: warehouse.into(),
            host: Host::default(),
            variables: None,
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

    /// Configures stores from these variables, such as `AWS_ACCESS_KEY_ID`, and not from the process's environment.
    pub fn store_variables(
        mut self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        self.variables = Some(Variables(variables.into_iter().collect()));
        self
    }

    /// Spreads queries over workers.
    #[cfg(feature = "distributed")]
    pub fn cluster(mut self, cluster: crate::distributed::Cluster) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// Reads the warehouse's list of schemas, and adds them to the session's catalogs.
    ///
    /// It also adds the `mct_` table functions, the `MCT` table factory and the `mct.` settings, and
    /// wraps the session's query planner. It writes nothing and starts no task.
    pub async fn install(self, session: &SessionContext) -> Result<Mct> {
        let state = session.state();
        if state
            .config_options()
            .extensions
            .get::<Settings>()
            .is_some()
        {
            bail!(Invalid, "Mct is already installed on this SessionContext");
        }
        let warehouse =
            Location::parse(&self.warehouse).map_err(|error| error.about("the warehouse"))?;
        let variables = self.variables.unwrap_or_else(Variables::of_process);
        let env = mct_table::dataset::Environment::new(self.host, session.runtime_env(), variables);
        let warehouse = Arc::new(Warehouse::new(warehouse, env));
        let catalog = Catalog::install(
            warehouse,
            session.state_weak_ref(),
            SchemaName::current(&state.config_options().catalog),
        )
        .await?;

        let parallelism = state.config().target_partitions();
        {
            let state = session.state_ref();
            let mut state = state.write();
            state
                .config_mut()
                .options_mut()
                .extensions
                .insert(Settings::default());
            state
                .table_factories_mut()
                .insert("MCT".into(), Arc::new(Factory(Arc::clone(&catalog))));
            for (name, function) in table_functions(&catalog) {
                state.register_udtf(name, function);
            }
        }
        crate::rules::install_for_our_tables(
            session,
            &catalog.warehouse.env,
            #[cfg(feature = "distributed")]
            self.cluster,
        )?;
        let runner = Runner {
            session: session.clone(),
            catalog,
            variables: Default::default(),
            prepared: Default::default(),
            parallelism,
        };
        Ok(Mct {
            runner: Arc::new(runner),
        })
    }
}
