//! A process that runs parts of other processes' queries.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{DistributedExt, WorkerQueryContext};
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::host::Host;
use mct_scan::dataset::Environment;
use mct_storage::Variables;
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use super::VERSION;
use super::channels::{Channels, Security};

/// Serves the queries of a [`Cluster`](crate::Cluster)'s coordinators.
///
/// It reads whatever a coordinator names and its own host and credentials allow,
/// so without a secret it listens only on loopback.
#[must_use]
pub struct Worker {
    runtime: Arc<RuntimeEnv>,
    variables: Option<Variables>,
    security: Security,
    identity: Option<Identity>,
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Worker")
    }
}

/// A session that knows the functions in a coordinator's plans.
pub(super) fn worker_session(
    builder: SessionStateBuilder,
) -> datafusion::common::Result<SessionState> {
    let mut state = builder.build();
    mct_planner::guards::add_functions(&mut state)?;
    Ok(state)
}

impl Worker {
    /// A worker with this memory pool and these registered stores.
    pub fn new(runtime: Arc<RuntimeEnv>) -> Self {
        Self {
            runtime,
            variables: None,
            security: Security::default(),
            identity: None,
        }
    }

    /// Refuses every call that lacks this secret, and gives it to other workers.
    pub fn secret(mut self, secret: &str) -> Self {
        self.security.set_secret(secret);
        self
    }

    /// Serves TLS with this certificate and key, and checks other workers against `authority`. All
    /// are in PEM.
    pub fn tls(mut self, certificate: Vec<u8>, key: Vec<u8>, authority: Vec<u8>) -> Self {
        self.identity = Some(Identity::from_pem(certificate, key));
        self.security.authority = Some(authority);
        self
    }

    /// Configures stores from these variables, and not from the process's environment.
    pub fn store_variables(
        mut self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        self.variables = Some(Variables(variables.into_iter().collect()));
        self
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() && !self.security.has_secret() {
            bail!(
                Invalid,
                "a worker can read whatever its host can, so it needs a shared secret to listen on \
                 {address}"
            );
        }
        let variables = self.variables.unwrap_or_else(Variables::of_process);
        let env = Environment::new(Host::default(), Arc::clone(&self.runtime), variables);
        let codec = crate::codec::for_workers(env);
        let channels = Channels::new(self.security.clone());
        let session = move |query: WorkerQueryContext| {
            let builder = query
                .builder
                .with_distributed_user_codec(codec.clone())
                .with_distributed_channel_resolver(channels.clone());
            std::future::ready(worker_session(builder))
        };
        let worker = datafusion_distributed::Worker::from_session_builder(session)
            .with_runtime_env(self.runtime)
            .with_version(VERSION);
        let service = InterceptedService::new(worker.into_worker_server(), move |request| {
            self.security.admit(request)
        });
        let mut server = Server::builder();
        if let Some(identity) = self.identity {
            let invalid = |cause| {
                Error::wrap(ErrorKind::Invalid, cause)
                    .about("the TLS certificate or key can't be used")
            };
            server = server
                .tls_config(ServerTlsConfig::new().identity(identity))
                .map_err(invalid)?;
        }
        let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
        server
            .serve_with_incoming(service, connections)
            .await
            .map_err(|cause| Error::wrap(ErrorKind::Storage, cause))
    }
}
