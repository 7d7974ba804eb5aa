//! Runs the files in `tests/sql` on every kind of store.
//!
//! A file starts with the files of `testdata/cases/<its name>` in `$DATA`. Each record runs in a new
//! session. `WRITE path` puts the lines after it there, with `\xNN` for any byte, and `REMOVE path` deletes.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use datafusion_mct::{Cluster, Error};
use mct_tests::Dialect;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Place, Session, files_below, repository};

struct Connection(Arc<Place>, Option<Cluster>);

fn bytes_of(text: &str) -> Vec<u8> {
    let mut pieces = text.split("\\x");
    let first = pieces.next().unwrap_or_default().as_bytes().to_vec();
    pieces.fold(first, |bytes, piece| {
        [
            &bytes[..],
            &[u8::from_str_radix(&piece[..2], 16).unwrap()],
            &piece.as_bytes()[2..],
        ]
        .concat()
    })
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let (Self(place, cluster), (head, content)) =
            (&*self, sql.split_once('\n').unwrap_or((sql, "")));
        match head.split_once(' ') {
            Some(("WRITE", key)) => place.write(key, bytes_of(content)).await,
            Some(("REMOVE", key)) => place.set(key, None).await,
            _ => {
                let builder = cluster
                    .iter()
                    .cloned()
                    .fold(place.builder(), datafusion_mct::MctBuilder::cluster);
                let rows = Session::open(builder, SessionContext::new(), &place.root)
                    .await
                    .try_run(sql)
                    .await?;
                let rows = rows
                    .into_iter()
                    .map(|row| vec![row.replace('\n', "\\n").replace('\r', "\\r")])
                    .collect();
                return Ok(DBOutput::Rows {
                    types: vec![DefaultColumnType::Text],
                    rows,
                });
            }
        }
        Ok(DBOutput::StatementComplete(0))
    }

    async fn shutdown(&mut self) {}
}

pub async fn run_all(new_place: impl AsyncFn() -> Place, cluster: Option<Cluster>) {
    run_some(|_| true, new_place, cluster).await;
}

/// The guards' cases are many, and no store can change their answers.
async fn run_for_store(new_place: impl AsyncFn() -> Place) {
    run_some(|name| !name.starts_with("guards/"), new_place, None).await;
}

async fn run_some(
    is_wanted: fn(&str) -> bool,
    new_place: impl AsyncFn() -> Place,
    cluster: Option<Cluster>,
) {
    let mut scripts = files_below(&repository().join("tests/sql"));
    scripts.retain(|name, _| is_wanted(name));
    assert!(!scripts.is_empty());
    let mut failures = Vec::new();
    for (name, script) in scripts {
        let place = Arc::new(new_place().await);
        for (key, content) in files_below(
            &repository()
                .join("testdata/cases")
                .join(name.trim_end_matches(".slt")),
        ) {
            place.write(&key, content).await;
        }
        let mut runner =
            Runner::new(|| std::future::ready(Ok(Connection(Arc::clone(&place), cluster.clone()))));
        for record in
            sqllogictest::parse_with_name(&String::from_utf8(script).unwrap(), name).unwrap()
        {
            failures.extend(
                runner
                    .run_async(record)
                    .await
                    .err()
                    .map(|failure| failure.display(false).to_string()),
            );
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_disk() {
    run_all(async || Place::on_disk(), None).await;
}

/// On one thread, as some applications run it.
#[tokio::test]
async fn on_s3() {
    run_all(async || Place::on_mock(Dialect::S3).await, None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_oss() {
    run_for_store(async || Place::on_mock(Dialect::Oss).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_gcs() {
    run_for_store(async || Place::on_mock(Dialect::Gcs).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_azure() {
    run_for_store(async || Place::on_mock(Dialect::Azure).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the MinIO server that .ci/run starts"]
async fn on_minio() {
    let [endpoint, key, secret] = ["MINIO_ENDPOINT", "MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"]
        .map(|name| std::env::var(name).expect(name));
    run_for_store(async || Place::on_server(&endpoint, &key, &secret)).await;
}
