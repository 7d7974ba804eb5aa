//! An object store on loopback that speaks the protocols of S3, OSS, GCS and Azure. It checks no signature.

mod list;
mod mishaps;
mod objects;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Method, Response, StatusCode, Uri};
use axum::serve::ListenerExt;
use bytes::Bytes;
use chrono::Utc;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

pub use self::mishaps::{Mishap, Operation};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    #[default]
    S3,
    /// Refuses `If-None-Match` on a PUT, sends 100 keys unless asked for more, and has upper-case ETags.
    Oss,
    /// OSS with versioning on, which ignores `x-oss-forbid-overwrite`.
    VersionedOss,
    Gcs,
    Azure,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Latency {
    /// Of a page of 1,000 keys. A shorter one costs less, down to a read's.
    pub list: Duration,
    pub read: Duration,
    pub write: Duration,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Behaviour {
    pub dialect: Dialect,
    pub latency: Latency,
    /// One request in this many is answered with 503.
    pub throttle_every: Option<u64>,
    /// Pages hold from none to this many keys.
    pub ragged_pages: Option<u64>,
    pub is_read_only: bool,
    /// Azure with a hierarchical namespace (ADLS Gen2), which lists directories, and `/` before any other character.
    pub is_hierarchical: bool,
    /// A versioned OSS bucket gives no version ids.
    pub is_versioning_suspended: bool,
    /// A larger object can't be copied with one request.
    pub max_copy_bytes: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Request {
    /// `LIST`, or the HTTP method.
    pub verb: &'static str,
    /// The bucket, a slash, and the key or prefix.
    pub path: String,
    /// The access key that signed it.
    pub caller: String,
}

#[derive(Debug)]
struct Object {
    content: Bytes,
    etag: String,
    /// As a listing and as a header spell it.
    modified: (String, String),
    class: &'static str,
}

#[derive(Default)]
struct State {
    behaviour: Behaviour,
    /// By bucket, a slash, and key.
    objects: BTreeMap<Box<str>, Arc<Object>>,
    /// The parts of unfinished uploads.
    uploads: HashMap<String, BTreeMap<String, Bytes>>,
    /// What each version of a versioned object replaced, by the version's id.
    versions: HashMap<String, Option<Arc<Object>>>,
    copies: HashMap<String, mishaps::PendingCopy>,
    /// Each with how many more requests it befalls.
    mishaps: HashMap<Operation, (Mishap, usize)>,
    requests: Vec<Request>,
    served: u64,
}

struct Call {
    method: Method,
    path: String,
    query: HashMap<String, String>,
    headers: HeaderMap,
    body: Bytes,
}

type Reply = Response<Body>;

/// Stops when it is dropped.
pub struct MockStore {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
    server: tokio::task::JoinHandle<()>,
}

impl Drop for MockStore {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl MockStore {
    pub async fn start(behaviour: Behaviour) -> Self {
        let socket = tokio::net::TcpSocket::new_v4().expect("a socket");
        socket
            .bind(([127, 0, 0, 1], 0).into())
            .expect("a free port");
        let listener = socket.listen(4096).expect("to listen");
        let endpoint = format!("http://{}", listener.local_addr().expect("an address"));
        let state = Arc::new(Mutex::new(State {
            behaviour,
            ..State::default()
        }));
        let shared = Arc::clone(&state);
        let respond = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let path = percent_decode_str(uri.path().trim_start_matches('/'))
                .decode_utf8_lossy()
                .into_owned();
            let query = url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes())
                .into_owned()
                .collect();
            let began = tokio::time::Instant::now();
            let (reply, delay) = shared.lock().serve(Call {
                method,
                path,
                query,
                headers,
                body,
            });
            if !delay.is_zero() {
                tokio::time::sleep_until(began + delay).await;
            }
            reply
        };
        let app = axum::Router::new()
            .fallback(respond)
            .layer(axum::extract::DefaultBodyLimit::disable());
        let server = tokio::spawn(async move {
            _ = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).await
        });
        Self {
            endpoint,
            state,
            server,
        }
    }

    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.state.lock().behaviour);
    }

    /// Makes the next `times` requests of one kind go wrong.
    pub fn befall(&self, operation: Operation, mishap: Mishap, times: usize) {
        self.state.lock().mishaps.insert(operation, (mishap, times));
    }

    /// Static keys and this endpoint, for every kind of client.
    pub fn variables(&self) -> Vec<(String, String)> {
        let google = serde_json::json!({"gcs_base_url": self.endpoint, "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""});
        let pairs = [
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "hunter2"),
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("OSS_ACCESS_KEY_ID", "test"),
            ("OSS_ACCESS_KEY_SECRET", "hunter2"),
            ("OSS_ENDPOINT", &self.endpoint),
            ("GOOGLE_SERVICE_ACCOUNT_KEY", &google.to_string()),
            ("AZURE_STORAGE_ACCOUNT_NAME", "test"),
            ("AZURE_STORAGE_ACCOUNT_KEY", "aHVudGVyMg=="),
            ("AZURE_STORAGE_ENDPOINT", &self.endpoint),
            ("AZURE_ALLOW_HTTP", "true"),
        ];
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .into()
    }

    /// A client of the bucket `b`, as an application would make and register one.
    pub fn client(&self, dialect: Dialect) -> Arc<dyn ObjectStore> {
        if dialect == Dialect::Azure {
            let builder = MicrosoftAzureBuilder::new()
                .with_account("test")
                .with_access_key("aHVudGVyMg==");
            let builder = builder
                .with_endpoint(self.endpoint.clone())
                .with_allow_http(true);
            Arc::new(builder.with_container_name("b").build().expect("a client"))
        } else {
            let builder = AmazonS3Builder::new()
                .with_access_key_id("test")
                .with_secret_access_key("hunter2");
            let builder = builder.with_endpoint(&self.endpoint).with_allow_http(true);
            Arc::new(builder.with_bucket_name("b").build().expect("a client"))
        }
    }

    /// Gives every path, which starts with its bucket, the same content.
    pub fn fill(&self, paths: impl IntoIterator<Item = String>, content: impl Into<Bytes>) {
        self.fill_class(paths, content.into(), "STANDARD");
    }

    pub fn fill_class(
        &self,
        paths: impl IntoIterator<Item = String>,
        content: Bytes,
        class: &'static str,
    ) {
        let mut state = self.state.lock();
        let object = state.object(content, class);
        state.objects.extend(
            paths
                .into_iter()
                .map(|path| (path.into(), Arc::clone(&object))),
        );
    }

    pub fn remove(&self, prefix: &str) {
        self.state
            .lock()
            .objects
            .retain(|path, _| !path.starts_with(prefix));
    }

    /// The paths that start with a prefix, and their contents.
    pub fn contents(&self, prefix: &str) -> BTreeMap<String, Bytes> {
        let state = self.state.lock();
        let found = state
            .objects
            .range(Box::<str>::from(prefix)..)
            .take_while(|(path, _)| path.starts_with(prefix));
        found
            .map(|(path, object)| (path.to_string(), object.content.clone()))
            .collect()
    }

    /// How many uploads are begun, and neither completed nor aborted.
    pub fn unfinished_uploads(&self) -> usize {
        self.state.lock().uploads.len()
    }

    /// The prefixes below `prefix` that were listed since requests were last taken.
    pub fn take_listings(&self, prefix: &str) -> Vec<String> {
        let listings = self
            .take_requests()
            .into_iter()
            .filter(|request| request.verb == "LIST");
        listings
            .map(|request| request.path)
            .filter(|path| path.starts_with(prefix))
            .collect()
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

fn xml(status: StatusCode, root: &str, inner: &str) -> Reply {
    let mut reply = Reply::new(
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?><{root}>{inner}</{root}>").into(),
    );
    *reply.status_mut() = status;
    reply
}

fn refusal(status: StatusCode, code: &str) -> Reply {
    xml(
        status,
        "Error",
        &format!("<Code>{code}</Code><Message>{code}</Message>"),
    )
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Call {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).and_then(|value| value.to_str().ok())
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    fn bucket(&self) -> &str {
        self.path.split('/').next().unwrap_or_default()
    }

    fn is_list(&self) -> bool {
        self.method == Method::GET && self.path.trim_end_matches('/') == self.bucket()
    }

    /// The path that a copy reads. Azure gives it as a URL.
    fn copy_source(&self) -> Option<String> {
        let names = [
            "x-amz-copy-source",
            "x-goog-copy-source",
            "x-ms-copy-source",
        ];
        let source = names.iter().find_map(|name| self.header(name))?;
        let path =
            url::Url::parse(source).map_or_else(|_| source.to_owned(), |url| url.path().to_owned());
        Some(
            percent_decode_str(path.trim_start_matches('/'))
                .decode_utf8_lossy()
                .into_owned(),
        )
    }
}

impl State {
    fn store(&mut self, path: &str, content: Bytes) -> Arc<Object> {
        let object = self.object(content, "STANDARD");
        self.objects.insert(path.into(), Arc::clone(&object));
        object
    }

    fn object(&self, content: Bytes, class: &'static str) -> Arc<Object> {
        // FNV-1a, which is the same in every build, so that a stored fixture's ETags stay true.
        let digest = content.iter().fold(
            0x6c62_272e_07bb_0142_62b8_2175_6295_c58d_u128,
            |digest, &byte| (digest ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b),
        );
        let etag = if matches!(self.behaviour.dialect, Dialect::Oss | Dialect::VersionedOss) {
            format!("\"{digest:032X}\"")
        } else {
            format!("\"{digest:032x}\"")
        };
        let now = Utc::now();
        let modified = (
            now.format("%FT%T%.3fZ").to_string(),
            now.format("%a, %d %b %Y %T GMT").to_string(),
        );
        Arc::new(Object {
            content,
            etag,
            modified,
            class,
        })
    }

    fn serve(&mut self, call: Call) -> (Reply, Duration) {
        let Behaviour {
            latency,
            throttle_every,
            is_read_only,
            ..
        } = self.behaviour;
        let is_list = call.is_list();
        let verb = if is_list {
            "LIST"
        } else {
            ["GET", "HEAD", "PUT", "POST"]
                .into_iter()
                .find(|verb| call.method == *verb)
                .unwrap_or("DELETE")
        };
        let path = if is_list {
            format!(
                "{}/{}",
                call.bucket(),
                call.parameter("prefix").unwrap_or("")
            )
        } else {
            call.path.clone()
        };
        let caller = call
            .header("authorization")
            .and_then(|value| value.split_once("Credential=")?.1.split('/').next())
            .unwrap_or_default()
            .into();
        self.requests.push(Request { verb, path, caller });
        self.served += 1;
        if let Some(reply) = self.mishap(&call) {
            return (reply, latency.write);
        }
        match verb {
            _ if throttle_every.is_some_and(|every| self.served.is_multiple_of(every)) => (
                refusal(StatusCode::SERVICE_UNAVAILABLE, "SlowDown"),
                latency.read,
            ),
            "LIST" => {
                let (reply, entries) = self.list(&call);
                (
                    reply,
                    latency.read + latency.list.saturating_sub(latency.read) * entries / 1000,
                )
            }
            "GET" | "HEAD" => (self.poll(&call), latency.read),
            _ if is_read_only => (
                refusal(StatusCode::FORBIDDEN, "AccessDenied"),
                latency.write,
            ),
            _ => (self.change(&call), latency.write),
        }
    }
}
