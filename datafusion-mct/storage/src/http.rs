//! The HTTP layer under our cloud clients, which leave signing and retries to `object_store`.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::oss::OssSigner;
use super::replies::Sent;

/// An empty page that S3's, GCS's and Azure's list parsers all accept.
const EMPTY_PAGE: &[u8] = b"<Page><Blobs></Blobs></Page>";

/// Receives a list response's body in place of `object_store`, whose parser drops
/// the storage class and type and fails a whole page for one odd key.
#[derive(Clone, Default)]
pub(super) struct ListCapture(pub Arc<Mutex<Bytes>>);

/// Receives a response's headers, of which `object_store` keeps only a few.
#[derive(Clone, Default)]
pub(super) struct HeaderCapture(Arc<Mutex<HeaderMap>>);

impl HeaderCapture {
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.lock().get(name)?.to_str().ok().map(String::from)
    }
}

#[derive(Debug, Default)]
pub(super) struct Connector {
    pub oss: Option<Arc<OssSigner>>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service {
            client,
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
        let sent = Sent::of(&request);
        let headers = request.extensions().get::<HeaderCapture>().cloned();
        let capture = request.extensions().get::<ListCapture>().cloned();
        let permit = self.throttle.permits.acquire().await;
        let response = match &self.oss {
            Some(oss) => oss.execute(&self.client, request).await?,
            None => self.client.execute(request).await?,
        };
        if let Some(headers) = headers {
            headers.0.lock().clone_from(response.headers());
        }
        let busy = matches!(
            response.status(),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        );
        if self.throttle.should_shrink(busy)
            && let Ok(permit) = permit
        {
            permit.forget();
        }
        match capture {
            Some(capture) if response.status().is_success() => {
                let body = response.into_body().bytes().await?;
                *capture.0.lock() = body;
                Ok(HttpResponse::new(Bytes::from_static(EMPTY_PAGE).into()))
            }
            _ => sent.check(response).await,
        }
    }
}

/// Bounds the requests in flight to one bucket, across queries. The bound falls by one for each
/// "slow down" and rises by one for every eight successes, so stray refusals cost nothing.
#[derive(Debug)]
struct Throttle {
    permits: Semaphore,
    most: usize,
    /// The current bound, and the successes since it last rose.
    state: Mutex<(usize, usize)>,
}

impl Throttle {
    const FEWEST: usize = 4;

    fn new() -> Self {
        // Each request holds a socket, and the application needs descriptors too.
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let most = descriptors
            .map_or(usize::MAX, |limit| limit as usize / 3)
            .clamp(Self::FEWEST, 1024);
        Self {
            permits: Semaphore::new(most),
            most,
            state: Mutex::new((most, 0)),
        }
    }

    fn should_shrink(&self, busy: bool) -> bool {
        let (bound, successes) = &mut *self.state.lock();
        if busy {
            let shrink = *bound > Self::FEWEST;
            *bound -= usize::from(shrink);
            return shrink;
        }
        *successes += 1;
        if *successes >= 8 && *bound < self.most {
            (*bound, *successes) = (*bound + 1, 0);
            self.permits.add_permits(1);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_falls_under_throttling_and_recovers() {
        let throttle = Throttle::new();
        let shrunk = (0..5000).filter(|_| throttle.should_shrink(true)).count();
        assert_eq!(shrunk, throttle.most - Throttle::FEWEST);
        (0..20_000).for_each(|request| _ = throttle.should_shrink(request % 20 == 0));
        assert_eq!(throttle.state.lock().0, throttle.most);
    }
}
