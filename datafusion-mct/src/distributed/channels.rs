//! Connections to workers: they carry the secret and the version, and their errors name the worker.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderValue};
use mct_common::error::{Error, ErrorKind, error};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tonic::Code;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::Url;

use super::VERSION;

const SECRET_HEADER: &str = "mct-secret";
const VERSION_HEADER: &str = "mct-version";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Pings find a machine that has gone without closing its connections.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Tags an error that a worker passes on from another, and that names its worker already.
///
/// An error loses its type on the way, but a context around it arrives whole.
const RELAYED: &str = "mct-relayed";

/// How a process reaches workers, and how a worker tells who may reach it.
#[derive(Clone, Default)]
pub(super) struct Security {
    /// In Base64, so that any text fits in a header.
    secret: Option<String>,
    /// The certificate authority, in PEM, if connections use TLS.
    pub authority: Option<Vec<u8>>,
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Security")
    }
}

impl Security {
    /// An empty secret is none.
    pub fn set_secret(&mut self, secret: &str) {
        self.secret = (!secret.is_empty()).then(|| BASE64_STANDARD.encode(secret));
    }

    pub fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    /// A worker's check of every call.
    pub fn admit(&self, request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        let header = |name| {
            request
                .metadata()
                .get(name)
                .map_or(&b""[..], |value| value.as_bytes())
        };
        if let Some(secret) = &self.secret
            && !bool::from(secret.as_bytes().ct_eq(header(SECRET_HEADER)))
        {
            return Err(tonic::Status::unauthenticated(
                "the shared secret is missing or wrong",
            ));
        }
        if header(VERSION_HEADER) != VERSION.as_bytes() {
            return Err(tonic::Status::failed_precondition(format!(
                "it is of another version, {VERSION}"
            )));
        }
        Ok(request)
    }

    /// The headers that [`Self::admit`] asks for.
    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
        if let Some(Ok(mut secret)) = self.secret.as_deref().map(HeaderValue::from_str) {
            secret.set_sensitive(true);
            headers.insert(SECRET_HEADER, secret);
        }
        headers
    }
}

/// Whether a worker answered, and [`Security::admit`] refused the call.
pub(super) fn is_refusal(error: &Error) -> bool {
    status_of(error).is_some_and(|status| {
        matches!(
            status.code(),
            Code::Unauthenticated | Code::FailedPrecondition
        )
    })
}

/// An error and its causes, outermost first.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

fn status_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a tonic::Status> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// Which kind of process holds the connections.
#[derive(Debug, Clone, Copy)]
enum Role {
    /// It shows errors to the user.
    Coordinator,
    /// It passes errors on.
    Worker,
}

/// A process's connections to workers. Clones share them.
#[derive(Debug, Clone)]
pub(super) struct Channels {
    security: Security,
    role: Role,
    open: Arc<Mutex<HashMap<Url, Channel>>>,
}

/// `host:port`, as the user wrote it.
pub(super) fn name_of(worker: &Url) -> String {
    format!(
        "{}:{}",
        worker.host_str().unwrap_or_default(),
        worker.port_or_known_default().unwrap_or_default()
    )
}

/// A failure to connect. Only the innermost of tonic's errors says what happened.
fn failure(worker: &Url, cause: tonic::transport::Error) -> Error {
    let root = causes(&cause).last().map(ToString::to_string);
    error!(
        Storage,
        "the worker {}: {}",
        name_of(worker),
        root.unwrap_or_default()
    )
    .caused_by(cause)
}

impl Channels {
    /// For a worker, which reads from other workers.
    pub fn new(security: Security) -> Self {
        Self {
            security,
            role: Role::Worker,
            open: Arc::default(),
        }
    }

    pub fn for_coordinator(security: Security) -> Self {
        Self {
            role: Role::Coordinator,
            ..Self::new(security)
        }
    }

    /// Connects afresh unless a connection is open. A kept one reconnects by itself.
    pub async fn connect(&self, worker: &Url) -> crate::Result<Box<dyn WorkerChannel>> {
        let known = self.open.lock().get(worker).cloned();
        let channel = if let Some(channel) = known {
            channel
        } else {
            self.endpoint(worker)?
                .connect()
                .await
                .map_err(|cause| failure(worker, cause))?
        };
        self.open.lock().insert(worker.clone(), channel.clone());
        let headers = self.security.headers();
        let signed = channel.map_request(move |mut request: http::Request<_>| {
            request.headers_mut().extend(headers.clone());
            request
        });
        Ok(Box::new(Named {
            inner: create_worker_client(BoxCloneSyncChannel::new(signed)),
            worker: name_of(worker),
            role: self.role,
        }))
    }

    /// Drops the connection to a worker, so that the next call makes a new one.
    pub fn forget(&self, worker: &Url) {
        self.open.lock().remove(worker);
    }

    fn endpoint(&self, worker: &Url) -> crate::Result<Endpoint> {
        let invalid = |cause| failure(worker, cause);
        let endpoint = Endpoint::from_shared(worker.to_string()).map_err(invalid)?;
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        match (&self.security.authority, worker.scheme()) {
            (Some(authority), _) => endpoint
                .tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)))
                .map_err(invalid),
            (None, "https") => Err(error!(
                Invalid,
                "the worker {} uses TLS, and no certificate authority is given to check it by",
                name_of(worker)
            )),
            (None, _) => Ok(endpoint),
        }
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(self.connect(url).await?)
    }
}

/// A connection whose errors name its worker.
struct Named {
    inner: Box<dyn WorkerChannel>,
    worker: String,
    role: Role,
}

impl Named {
    /// A function that does that, for streams that outlive this call.
    fn naming(&self) -> impl Fn(DataFusionError) -> DataFusionError + Clone + Send + use<> {
        let worker = self.worker.clone();
        let role = self.role;
        move |cause| {
            let mut message = match status_of(&cause) {
                Some(status) => status.message().to_owned(),
                None => cause.find_root().message().into_owned(),
            };
            if !is_relayed(&cause) {
                message = format!("the worker {worker}: {message}");
            }
            let named =
                DataFusionError::from(Error::new(ErrorKind::Storage, message).caused_by(cause));
            match role {
                Role::Coordinator => named,
                Role::Worker => named.context(RELAYED),
            }
        }
    }
}

fn is_relayed(error: &DataFusionError) -> bool {
    causes(error).any(|cause| matches!(cause.downcast_ref(), Some(DataFusionError::Context(tag, _)) if tag == RELAYED))
}

#[async_trait]
impl WorkerChannel for Named {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let name = self.naming();
        Ok(self
            .inner
            .coordinator_channel(headers, plan, messages, metrics, context)
            .await
            .map_err(name.clone())?
            .map_err(name)
            .boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let name = self.naming();
        let streams = self
            .inner
            .execute_task(headers, request, metrics, context)
            .await
            .map_err(name.clone())?;
        Ok(streams
            .into_iter()
            .map(|stream| stream.map_err(name.clone()).boxed())
            .collect())
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        let name = self.naming();
        self.inner.get_worker_info(request).await.map_err(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_told_by_its_code_and_not_by_its_words() {
        let wrapped = |status: tonic::Status| {
            error!(Storage, "failed").caused_by(DataFusionError::External(Box::new(status)))
        };
        assert!(is_refusal(&wrapped(tonic::Status::unauthenticated("no"))));
        assert!(is_refusal(&wrapped(tonic::Status::failed_precondition(
            "no"
        ))));
        assert!(!is_refusal(&wrapped(tonic::Status::unavailable(
            "secret-host.version-2 is down"
        ))));
    }
}
