//! Fails each storage call of each statement, before and after it takes effect, once and for good.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_mct::Mct;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::{Itertools, iproduct};
use mct_tests::{Fault, FaultyStore};
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::support::{CACHED, Session};

const TABLE: &str = "(id INT) PARTITIONED BY (p INT) STORED AS CSV LOCATION '$DATA/t'";

/// A session of its own on a shared store.
pub async fn connect(memory: &Arc<InMemory>) -> (Session, FaultyStore) {
    let (context, store) = (SessionContext::new(), FaultyStore::new(Arc::clone(memory)));
    context.register_object_store(&"s3://b".parse().unwrap(), Arc::new(store.clone()));
    (
        Session::open(
            Mct::builder("s3://b/warehouse").store_variables([]),
            context,
            "s3://b",
        )
        .await,
        store,
    )
}

/// The rows, or the kind of error.
pub async fn observe(memory: &Arc<InMemory>, queries: &[&str]) -> Vec<String> {
    let (session, mut seen) = (connect(memory).await.0, Vec::new());
    for query in queries {
        seen.push(session.try_run(query).await.map_or_else(
            |error| format!("{:?}", error.kind()),
            |rows| rows.iter().sorted().join(", "),
        ));
    }
    seen
}

/// After any fault `queries` show the old state or the new, and a second try gives the new.
async fn sweep(setup: &str, statement: &str, queries: &[&str]) -> Vec<Arc<InMemory>> {
    let start = Arc::new(InMemory::new());
    for (key, content) in [
        ("p=1/a", "1"),
        ("p=1/b", "2"),
        ("p=2/a", "3"),
        ("p=10/a", "4"),
    ] {
        start
            .put(&format!("data/t/{key}").into(), content.into())
            .await
            .unwrap();
    }
    connect(&start).await.0.run(setup).await;
    let (old, clean) = (
        observe(&Arc::new(start.fork()), queries).await,
        Arc::new(start.fork()),
    );
    let (session, store) = connect(&clean).await;
    store.arm(None);
    session.run(statement).await;
    let (calls, new) = (store.calls(), observe(&clean, queries).await);
    assert_ne!(old, new, "{statement}");

    let attempt = async |(call, takes_effect, is_fatal)| {
        let (memory, fault) = (
            Arc::new(start.fork()),
            Fault {
                call,
                takes_effect,
                is_fatal,
            },
        );
        let (session, store) = connect(&memory).await;
        store.arm(Some(fault));
        let outcome = session.try_run(statement).await;
        let seen = observe(&memory, queries).await;
        assert!(
            seen == new || (seen == old && outcome.is_err()),
            "{statement}, {fault:?}: {outcome:?} left {seen:?}"
        );
        if seen == old || statement.contains("OVERWRITE") || statement.contains("EXISTS") {
            connect(&memory).await.0.run(statement).await;
            assert_eq!(
                observe(&memory, queries).await,
                new,
                "{statement}, {fault:?}"
            );
        }
        memory
    };
    stream::iter(iproduct!(0..calls, [false, true], [false, true]))
        .map(attempt)
        .buffer_unordered(64)
        .collect()
        .await
}

pub async fn keys(memory: &InMemory, prefix: &str) -> Vec<String> {
    memory
        .list(Some(&prefix.into()))
        .map_ok(|meta| meta.location.to_string())
        .try_collect()
        .await
        .unwrap()
}

#[tokio::test]
async fn create_refresh_rename_and_drop() {
    let create = format!("CREATE EXTERNAL TABLE IF NOT EXISTS t {TABLE} {CACHED}");
    sweep(
        "",
        &create,
        &[
            "SHOW TABLES",
            "ALTER TABLE t REFRESH METADATA; SELECT sum(id) FROM t",
        ],
    )
    .await;

    let refreshed = format!("{create}; ALTER TABLE t REFRESH METADATA");
    let changed = format!(
        "{refreshed}; CREATE EXTERNAL TABLE w {TABLE}; INSERT OVERWRITE TABLE w VALUES (7, 1), (8, 3)"
    );
    sweep(
        &changed,
        "ALTER TABLE t REFRESH METADATA",
        &["SELECT substr(key, 1, 5) FROM mct_files('t')"],
    )
    .await;
    sweep(
        &refreshed,
        "ALTER TABLE t RENAME TO u",
        &[
            "SELECT sum(id) FROM t",
            "SELECT sum(id) FROM u",
            "SHOW TABLES",
        ],
    )
    .await;
    for memory in sweep(
        &refreshed,
        "DROP TABLE IF EXISTS t",
        &["SELECT sum(id) FROM t", "SHOW TABLES"],
    )
    .await
    {
        assert_eq!(
            (
                keys(&memory, "warehouse/_caches").await.len(),
                keys(&memory, "data").await.len()
            ),
            (0, 4)
        );
    }
}

#[tokio::test]
async fn every_write_statement() {
    let setup =
        format!("CREATE EXTERNAL TABLE t {TABLE}; CREATE EXTERNAL TABLE c {TABLE} {CACHED}");
    let queries = [
        "SELECT * FROM t",
        "ALTER TABLE c REFRESH METADATA; SELECT * FROM c",
        "SELECT * FROM made",
    ];
    let statements = [
        "INSERT OVERWRITE TABLE t PARTITION (p) VALUES (7, 1), (8, 3)",
        "INSERT OVERWRITE TABLE t PARTITION (p = 1) SELECT id FROM t WHERE id > 99",
        "INSERT INTO t VALUES (7, 1), (8, 3)",
        "CREATE TABLE made AS SELECT * FROM t",
    ];
    let swept =
        futures::future::join_all(statements.map(|statement| sweep(&setup, statement, &queries)))
            .await;
    // Once a later write has run, other engines see the same rows as we do.
    for memory in &swept[0] {
        assert_eq!(
            keys(memory, "data/t")
                .await
                .iter()
                .filter(|key| !key.contains("_mct"))
                .count(),
            4
        );
    }
}
