//! A scratch place with a warehouse and data, on any kind of store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::SessionContext;
use datafusion_mct::{Error, Event, Mct, MctBuilder};
use itertools::Itertools;
use mct_tests::{Behaviour, Dialect, MockStore};
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

pub const CACHED: &str = "TBLPROPERTIES ('metadata.cache.mode' = 'manual')";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The files below a folder, by their paths from it.
pub fn files_below(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut files, mut waiting) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(path) = waiting.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => waiting.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.extend(std::fs::read(&path).map(|content| {
                (
                    path.strip_prefix(folder).unwrap().display().to_string(),
                    content,
                )
            })),
        }
    }
    files
}

enum Backend {
    Disk,
    Mock(MockStore),
    Server(Arc<dyn ObjectStore>, String),
}

pub struct Place {
    /// Holds `data` and `warehouse`. In a mock, it is the bucket `b`.
    pub root: String,
    pub variables: Vec<(String, String)>,
    pub scratch: tempfile::TempDir,
    backend: Backend,
}

impl Place {
    pub fn on_disk() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self {
            root: scratch.path().display().to_string(),
            variables: Vec::new(),
            scratch,
            backend: Backend::Disk,
        }
    }

    pub async fn on_mock(dialect: Dialect) -> Self {
        let store = MockStore::start(Behaviour {
            dialect,
            ..Behaviour::default()
        })
        .await;
        let root = match dialect {
            Dialect::S3 => "s3://b".into(),
            Dialect::Oss | Dialect::VersionedOss => {
                format!("{}/b", store.endpoint.replace("http", "oss"))
            }
            Dialect::Gcs => "gs://b".into(),
            Dialect::Azure => "az://b".into(),
        };
        Self {
            root,
            variables: store.variables(),
            backend: Backend::Mock(store),
            ..Self::on_disk()
        }
    }

    /// A real S3 server on loopback, with the bucket `tests`.
    pub fn on_server(endpoint: &str, key: &str, secret: &str) -> Self {
        assert!(
            endpoint.starts_with("http://127.0.0.1:"),
            "tests talk only to loopback"
        );
        let builder = AmazonS3Builder::new()
            .with_endpoint(endpoint)
            .with_allow_http(true)
            .with_bucket_name("tests");
        let (store, prefix) = (
            builder
                .with_access_key_id(key)
                .with_secret_access_key(secret)
                .build()
                .unwrap(),
            uuid::Uuid::new_v4().to_string(),
        );
        let variables = [
            ("AWS_ENDPOINT_URL", endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", secret),
        ];
        let variables = variables
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        Self {
            root: format!("s3://tests/{prefix}"),
            variables,
            backend: Backend::Server(Arc::new(store), prefix),
            ..Self::on_disk()
        }
    }

    pub fn mock(&self) -> &MockStore {
        let Backend::Mock(store) = &self.backend else {
            panic!("this place has no mock")
        };
        store
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.scratch.path().join(key)
    }

    /// Puts a file under `data`, or deletes it.
    pub async fn set(&self, key: &str, content: Option<Vec<u8>>) {
        let (path, key) = (self.path("data").join(key), format!("data/{key}"));
        match (&self.backend, content) {
            (Backend::Disk, Some(content)) => std::fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| std::fs::write(path, content))
                .unwrap(),
            (Backend::Disk, None) => std::fs::remove_file(path).unwrap(),
            (Backend::Mock(store), Some(content)) => store.fill([format!("b/{key}")], content),
            (Backend::Mock(store), None) => store.remove(&format!("b/{key}")),
            (Backend::Server(store, prefix), content) => {
                let path = object_store::path::Path::parse(format!("{prefix}/{key}")).unwrap();
                if let Some(content) = content {
                    store.put(&path, content.into()).await.map(drop)
                } else {
                    store.delete(&path).await
                }
                .unwrap();
            }
        }
    }

    pub async fn write(&self, key: &str, content: impl Into<Vec<u8>>) {
        self.set(key, Some(content.into())).await;
    }

    pub fn builder(&self) -> MctBuilder {
        Mct::builder(&format!("{}/warehouse", self.root)).store_variables(self.variables.clone())
    }

    /// A session that shares nothing with any other but the stores, as another process would.
    pub async fn session(&self) -> Session {
        Session::open(self.builder(), SessionContext::new(), &self.root).await
    }

    /// The shell, on this warehouse, with no credentials but this place's.
    pub fn shell(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mct-under-test"));
        command
            .env_clear()
            .envs(self.variables.clone())
            .env("MCT_WAREHOUSE", format!("{}/warehouse", self.root))
            .current_dir(&self.scratch);
        command
    }
}

#[derive(Clone)]
pub struct Session {
    pub mct: Mct,
    data: String,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Session {
    pub async fn open(builder: MctBuilder, context: SessionContext, root: &str) -> Self {
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let heard = Arc::clone(&events);
        let mct = builder
            .on_event(move |event| heard.lock().push(event))
            .install(&context)
            .await
            .unwrap();
        Self {
            mct,
            data: format!("{root}/data"),
            events,
        }
    }

    /// The last statement's rows, in the order given. `$DATA` stands for the data folder.
    pub async fn try_run(&self, sql: &str) -> Result<Vec<String>, Error> {
        Ok(lines(
            &self
                .mct
                .sql(&sql.replace("$DATA", &self.data))
                .await?
                .collect()
                .await?,
        ))
    }

    pub async fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }

    pub async fn sorted(&self, sql: &str) -> Vec<String> {
        self.run(sql).await.into_iter().sorted().collect()
    }

    pub async fn one(&self, sql: &str) -> String {
        self.run(sql).await.join("\n")
    }

    pub async fn error(&self, sql: &str) -> Error {
        self.try_run(sql).await.expect_err(sql)
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock())
    }

    pub fn take_notices(&self) -> String {
        self.take_events()
            .into_iter()
            .filter_map(|event| {
                if let Event::Notice(notice) = event {
                    Some(notice)
                } else {
                    None
                }
            })
            .join("\n")
    }
}

/// Rows as text, with ` | ` between fields.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%F %T%.f"));
    let of_batch = |batch: &RecordBatch| {
        let columns = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect_vec();
        let cell = |column: &ArrayFormatter<'_>, row| {
            Some(column.value(row).to_string())
                .filter(|text| !text.is_empty())
                .unwrap_or("(empty)".into())
        };
        (0..batch.num_rows())
            .map(|row| columns.iter().map(|column| cell(column, row)).join(" | "))
            .collect_vec()
    };
    batches.iter().flat_map(of_batch).collect()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "{parts:?} is not all in: {text}"
    );
}

/// A clock that moves only when it is told to.
#[derive(Clone)]
pub struct TestClock(Arc<Mutex<DateTime<Utc>>>);

impl TestClock {
    pub fn at(time: DateTime<Utc>) -> Self {
        Self(Arc::new(Mutex::new(time)))
    }

    pub fn advance(&self, by: TimeDelta) {
        *self.0.lock() += by;
    }

    pub async fn session(&self, place: &Place) -> Session {
        let time = Arc::clone(&self.0);
        Session::open(
            place.builder().clock(move || *time.lock()),
            SessionContext::new(),
            &place.root,
        )
        .await
    }
}

/// Waits for something that another task or process is doing.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..1200 {
        if holds().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("it never came about");
}
