//! Connections to workers: they carry the secret and the version, and their errors name the worker.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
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
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::Url;

use super::VERSION;

const SECRET_HEADER: &str = "mct-secret";
const VERSION_HEADER: &str = "mct-version";

/// How a process reaches workers, and how a worker tells who may reach it.
#[derive(Clone, Default)]
pub(super) struct Security {
    /// In Base64, so that any text fits in a header.
    secret: Option<String>,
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
        use base64::Engine;
        self.secret = (!secret.is_empty()).then(|| base64::prelude::BASE64_STANDARD.encode(secret));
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
        if self
            .secret
            .as_ref()
            .is_some_and(|secret| !bool::from(secret.as_bytes().ct_eq(header(SECRET_HEADER))))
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
}

#[derive(Debug, Clone)]
pub(super) struct Channels {
    security: Security,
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

fn failure(worker: &Url, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |&e| e.source())
        .last()
        .map(ToString::to_string);
    Error::new(
        ErrorKind::Storage,
        format!(
            "the worker {}: {}",
            name_of(worker),
            root.unwrap_or_default()
        ),
    )
    .caused_by(cause)
}

impl Channels {
    pub fn new(security: Security) -> Self {
        Self {
            security,
            open: Arc::default(),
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
        let mut secret = self
            .security
            .secret
            .as_deref()
            .and_then(|secret| HeaderValue::from_str(secret).ok());
        secret
            .iter_mut()
            .for_each(|secret| secret.set_sensitive(true));
        let signed = channel.map_request(move |mut request: http::Request<_>| {
            request
                .headers_mut()
                .insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
            request.headers_mut().extend(
                secret
                    .clone()
                    .map(|secret| (http::HeaderName::from_static(SECRET_HEADER), secret)),
            );
            request
        });
        Ok(Box::new(Named {
            inner: create_worker_client(BoxCloneSyncChannel::new(signed)),
            worker: worker.clone(),
        }))
    }

    pub fn forget(&self, worker: &Url) {
        self.open.lock().remove(worker);
    }

    fn endpoint(&self, worker: &Url) -> crate::Result<Endpoint> {
        let invalid = |cause| failure(worker, cause);
        // Pings find a machine that has gone without closing its connections.
        let endpoint = Endpoint::from_shared(worker.to_string()).map_err(invalid)?;
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(3))
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(15));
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

struct Named {
    inner: Box<dyn WorkerChannel>,
    worker: Url,
}

impl Named {
    fn naming(&self) -> impl Fn(DataFusionError) -> DataFusionError + Clone + Send + use<> {
        let worker = name_of(&self.worker);
        move |cause| {
            let status =
                std::iter::successors(Some(&cause as &dyn std::error::Error), |&e| e.source())
                    .find_map(|e| e.downcast_ref::<tonic::Status>());
            let message = status.map_or_else(
                || cause.find_root().message().into_owned(),
                |status| status.message().to_owned(),
            );
            // A worker passes on the errors of those that it reads from, which are named already.
            let message = if message.starts_with("the worker ") {
                message
            } else {
                format!("the worker {worker}: {message}")
            };
            Error::new(ErrorKind::Storage, message)
                .caused_by(cause)
                .into()
        }
    }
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
