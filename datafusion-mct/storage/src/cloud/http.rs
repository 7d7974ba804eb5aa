//! The HTTP layer under our cloud clients, which leave signing and retries to `object_store`.
//!
//! A caller that wants more of a reply than `object_store` returns puts a capture among its
//! request's extensions, and this layer fills it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;

use super::oss::OssSigner;
use super::replies::ReplyCheck;
use super::throttle::Throttle;

/// An empty page that S3's, GCS's and Azure's list parsers all accept.
const EMPTY_PAGE: &[u8] = b"<Page><Blobs></Blobs></Page>";

/// Receives a list response's body in place of `object_store`, whose parser drops the storage
/// class and type, and fails a whole page for one odd key.
#[derive(Clone, Default)]
pub(super) struct ListCapture(Arc<Mutex<Bytes>>);

impl ListCapture {
    pub fn take(&self) -> Bytes {
        std::mem::take(&mut self.0.lock())
    }
}

/// Receives a response's headers, of which `object_store` keeps only a few.
#[derive(Clone, Default)]
pub(super) struct HeaderCapture(Arc<Mutex<HeaderMap>>);

impl HeaderCapture {
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.lock().get(name)?.to_str().ok().map(String::from)
    }
}

/// Puts this layer between a client and `reqwest`.
#[derive(Debug, Default)]
pub(super) struct Connector {
    oss: Option<Arc<OssSigner>>,
}

impl Connector {
    pub fn for_oss(signer: OssSigner) -> Self {
        Self {
            oss: Some(Arc::new(signer)),
        }
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service {
            client: ReqwestConnector::default().connect(options)?,
            oss: self.oss.clone(),
            throttle: Throttle::new(),
        }))
    }
}

#[derive(Debug)]
struct Service {
    client: HttpClient,
    oss: Option<Arc<OssSigner>>,
    throttle: Throttle,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let check = ReplyCheck::for_request(&request);
        let header_capture = request.extensions().get::<HeaderCapture>().cloned();
        let list_capture = request.extensions().get::<ListCapture>().cloned();

        // The permit is held until the end, so that it covers the bodies that are read here.
        let mut permit = self.throttle.acquire().await;
        let response = match &self.oss {
            Some(oss) => oss.execute(&self.client, request).await?,
            None => self.client.execute(request).await?,
        };
        self.throttle.observe(response.status(), &mut permit);

        if let Some(capture) = header_capture {
            capture.0.lock().clone_from(response.headers());
        }
        if let Some(capture) = list_capture
            && response.status().is_success()
        {
            let body = response.into_body().bytes().await?;
            *capture.0.lock() = body;
            return Ok(HttpResponse::new(Bytes::from_static(EMPTY_PAGE).into()));
        }
        check.apply(response).await
    }
}
