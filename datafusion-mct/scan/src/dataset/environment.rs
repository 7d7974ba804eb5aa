//! What the tables of one application share.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use mct_common::error::Result;
use mct_common::host::Host;
use mct_common::tasks::TaskTracker;
use mct_manifest::cache::Log;
use mct_storage::{Location, Stores, Variables};
use parking_lot::Mutex;

/// The clock, the listener, the stores' clients and the caches' logs.
#[derive(Debug)]
pub struct Environment {
    pub host: Host,
    pub runtime: Arc<RuntimeEnv>,
    pub stores: Stores,
    variables: Variables,
    /// Writes, until they have committed or cleaned up.
    pub tasks: TaskTracker,
    /// By table id. Each remembers its latest snapshot, which spares reading it for every
    /// statement.
    logs: Mutex<HashMap<String, Arc<Log>>>,
}

impl Environment {
    pub fn new(host: Host, runtime: Arc<RuntimeEnv>, variables: Variables) -> Arc<Self> {
        let stores = Stores::new(Arc::clone(&runtime), variables.clone());
        Arc::new(Self {
            host,
            runtime,
            stores,
            variables,
            tasks: TaskTracker::default(),
            logs: Mutex::default(),
        })
    }

    /// One with clients of its own, for another Tokio runtime. A connection works only while its
    /// runtime runs.
    pub fn with_new_clients(&self) -> Arc<Self> {
        Self::new(
            self.host.clone(),
            Arc::clone(&self.runtime),
            self.variables.clone(),
        )
    }

    pub(super) fn log(&self, table_id: &str, folder: &Location) -> Result<Arc<Log>> {
        let folder = self.stores.open(folder)?;
        let mut logs = self.logs.lock();
        // A warehouse that was copied has the same ids in another place.
        match logs
            .get(table_id)
            .filter(|log| log.folder().location() == folder.location())
        {
            Some(log) => Ok(Arc::clone(log)),
            None => {
                let log = Arc::new(Log::new(table_id, folder));
                logs.insert(table_id.into(), Arc::clone(&log));
                Ok(log)
            }
        }
    }
}
