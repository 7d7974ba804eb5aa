//! Writes that are cancelled at any point.

use std::sync::Arc;
use std::time::Duration;

use mct_tests::Dialect;
use object_store::memory::InMemory;

use crate::faults::{connect, keys, observe};
use crate::support::{Place, eventually, files_below};

/// The files of tables, staged ones too, without the commit records.
async fn table_files(memory: &InMemory) -> usize {
    let all = [
        keys(memory, "data").await,
        keys(memory, "warehouse/_tables").await,
    ]
    .concat();
    all.iter().filter(|key| key.contains("/part-")).count()
}

#[tokio::test]
async fn at_every_storage_call_a_write_is_undone_or_reported() {
    let start = Arc::new(InMemory::new());
    let table = "CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (p INT) LOCATION '$DATA/t'";
    connect(&start)
        .await
        .0
        .run(&format!("{table}; INSERT INTO t VALUES (1, 1), (2, 2)"))
        .await;
    let queries = ["SELECT id FROM t", "SELECT id FROM made"];
    for (statement, new, files) in [
        (
            "INSERT OVERWRITE TABLE t VALUES (7, 1), (8, 3)",
            ["2, 7, 8", "NotFound"],
            3,
        ),
        (
            "INSERT INTO t VALUES (7, 1), (8, 3)",
            ["1, 2, 7, 8", "NotFound"],
            4,
        ),
        ("CREATE TABLE made AS SELECT * FROM t", ["1, 2", "1, 2"], 3),
    ] {
        let (mut undone, mut reported) = (0, 0);
        for call in 0.. {
            let memory = Arc::new(start.fork());
            let (session, store) = connect(&memory).await;
            store.arm(None);
            tokio::select! { biased; _ = session.run(statement) => break, () = store.reach(call) => {} }
            session.mct.wait_for_writes().await;
            let left = (observe(&memory, &queries).await, table_files(&memory).await);
            let (rows, files) = if session
                .take_notices()
                .contains("committed before its statement stopped")
            {
                reported += 1;
                (new, files)
            } else {
                undone += 1;
                (["1, 2", "NotFound"], 2)
            };
            assert_eq!(
                left,
                (rows.map(String::from).to_vec(), files),
                "{statement}, at call {call}"
            );
        }
        assert!(
            undone > 5 && reported > 0,
            "{statement}: {undone} undone and {reported} reported"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_write_to_a_disk_lands_after_the_clean_up() {
    let place = Place::on_disk();
    let session = place.session().await;
    for millis in 0..40 {
        // The first file of a table is the slowest, because its folders are made and synced.
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t{millis} (n BIGINT) LOCATION '$DATA/t{millis}'"
            ))
            .await;
        let insert = format!("INSERT INTO t{millis} SELECT * FROM range(10000000000)");
        assert!(
            tokio::time::timeout(Duration::from_millis(millis), session.run(&insert))
                .await
                .is_err()
        );
        session.mct.wait_for_writes().await;
        assert_eq!(
            files_below(&place.path("data")).len(),
            0,
            "after {millis} ms"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_in_parts_is_aborted() {
    let place = Place::on_mock(Dialect::S3).await;
    let session = place.session().await;
    session
        .run("CREATE EXTERNAL TABLE t (text STRING) LOCATION '$DATA/t'")
        .await;
    tokio::select! {
        _ = session.run("INSERT INTO t SELECT repeat('x', 1000) FROM range(10000000000)") => panic!("it has no end"),
        () = eventually(async || place.mock().unfinished_uploads() > 0) => {}
    }
    session.mct.wait_for_writes().await;
    assert_eq!(
        (
            place.mock().unfinished_uploads(),
            place.mock().contents("b/data").len()
        ),
        (0, 0)
    );
}
