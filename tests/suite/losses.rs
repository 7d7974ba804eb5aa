//! The ways in which a write could lose rows, or a reader see part of a table.

use std::sync::Arc;

use datafusion_mct::ErrorKind;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::faults::{connect, keys, observe};
use crate::races::{interleave, interleave_with};
use crate::support::{CACHED, Place, assert_mentions, files_below, lines};

async fn store_after(setup: &str) -> Arc<InMemory> {
    let memory = Arc::new(InMemory::new());
    connect(&memory).await.0.run(setup).await;
    memory
}

#[tokio::test]
async fn an_overwrite_from_itself_keeps_a_row_that_is_appended_meanwhile() {
    let table = "(n INT) PARTITIONED BY (p INT) STORED AS CSV LOCATION '$DATA/t'";
    let setup = format!(
        "CREATE EXTERNAL TABLE t {table}; CREATE EXTERNAL TABLE twin {table}; INSERT INTO t VALUES (1, 1)"
    );
    let start = store_after(&setup).await;
    for source in ["t", "twin"] {
        let overwrite = format!("INSERT OVERWRITE TABLE t SELECT n * 10, p FROM {source}");
        for (overwritten, appended, memory) in
            interleave(&start, &overwrite, "INSERT INTO t VALUES (2, 1)").await
        {
            let seen = observe(&memory, &["SELECT n FROM t"]).await;
            assert!(overwritten.is_ok() && appended, "{overwritten:?}");
            assert!(["10, 2", "10, 20"].contains(&seen[0].as_str()), "{seen:?}");
        }
    }
}

#[tokio::test]
async fn an_overwrite_from_itself_keeps_a_file_that_another_engine_adds() {
    let start =
        store_after("CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t'; INSERT INTO t VALUES (1)")
            .await;
    let add =
        async |memory: &Arc<InMemory>| memory.put(&"data/t/late".into(), "2".into()).await.is_ok();
    for (overwritten, _, memory) in
        interleave_with(&start, "INSERT OVERWRITE TABLE t SELECT n * 10 FROM t", add).await
    {
        let seen = observe(&memory, &["SELECT n FROM t"]).await;
        assert!(
            overwritten.is_ok() && ["10, 2", "10, 20"].contains(&seen[0].as_str()),
            "{overwritten:?}, {seen:?}"
        );
    }
}

#[tokio::test]
async fn the_inserts_of_one_statement_see_the_same_rows() {
    let start = store_after(
        "CREATE EXTERNAL TABLE t (n INT) PARTITIONED BY (p INT) LOCATION '$DATA/t'; INSERT INTO t VALUES (1, 1);
         CREATE TABLE a (n INT); CREATE TABLE b (n INT)",
    )
    .await;
    let add = async |memory: &Arc<InMemory>| {
        memory
            .put(&"data/t/p=1/late".into(), "2".into())
            .await
            .unwrap();
        connect(memory)
            .await
            .0
            .try_run("INSERT INTO t VALUES (3, 1)")
            .await
            .is_ok()
    };
    let statement = "FROM t INSERT INTO a SELECT n WHERE p = 1 INSERT INTO b SELECT n";
    for (inserted, _, memory) in interleave_with(&start, statement, add).await {
        let seen = observe(&memory, &["SELECT n FROM a", "SELECT n FROM b"]).await;
        assert!(
            inserted.is_ok() && seen[0] == seen[1],
            "{inserted:?}, {seen:?}"
        );
    }
}

#[tokio::test]
async fn an_insert_that_spans_a_drop_and_create_fails_or_reaches_the_new_table() {
    let start = store_after("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)").await;
    let outcomes = interleave(
        &start,
        "INSERT INTO t VALUES (2)",
        "DROP TABLE t; CREATE TABLE t (n INT)",
    )
    .await;
    // Held at its very last call, it has already committed, and then comes before the DROP.
    for (inserted, recreated, memory) in &outcomes[..outcomes.len() - 1] {
        let seen = observe(memory, &["SELECT n FROM t"]).await;
        assert!(recreated);
        assert_eq!(
            seen[0],
            if inserted.is_ok() { "2" } else { "" },
            "{inserted:?}"
        );
        assert!(
            inserted
                .as_ref()
                .err()
                .is_none_or(|error| error.kind() == ErrorKind::NotFound),
            "{inserted:?}"
        );
        let data = keys(memory, "warehouse/_tables")
            .await
            .into_iter()
            .filter(|key| key.ends_with(".parquet"));
        assert_eq!(data.count(), usize::from(inserted.is_ok()));
    }
}

#[tokio::test]
async fn a_prepared_statement_sees_the_table_as_it_is_when_it_runs() {
    let place = Place::on_disk();
    let session = place.session().await;
    session
        .run("CREATE TABLE t (n INT); PREPARE put(INT) AS INSERT INTO t VALUES ($1); PREPARE get AS SELECT n FROM t")
        .await;
    let planned_early = session
        .mct
        .session()
        .sql("INSERT INTO t VALUES (9)")
        .await
        .unwrap();
    session
        .run("EXECUTE put(1); DROP TABLE t; CREATE TABLE t (n INT); EXECUTE put(2)")
        .await;
    assert_eq!(session.run("EXECUTE get").await, ["2"]);
    assert_mentions(planned_early.collect().await.unwrap_err(), &["was dropped"]);
}

#[tokio::test]
async fn a_write_that_was_planned_for_another_definition_fails() {
    let place = Place::on_disk();
    let session = place.session().await;
    session
        .run("CREATE EXTERNAL TABLE t (a INT, b INT) STORED AS CSV LOCATION '$DATA/t'")
        .await;
    let context = session.mct.session();
    let (before_rename, before_change) = (
        context.sql("INSERT INTO t VALUES (1, 2)").await.unwrap(),
        context.sql("INSERT INTO t VALUES (3, 4)").await.unwrap(),
    );
    session.run("ALTER TABLE t RENAME TO u").await;
    assert_eq!(lines(&before_rename.collect().await.unwrap()), ["1"]);
    session
        .run("ALTER TABLE u SET TBLPROPERTIES ('skip.header.line.count' = '1')")
        .await;
    assert_mentions(before_change.collect().await.unwrap_err(), &["was altered"]);
    assert_eq!(
        files_below(&place.path("data/t"))
            .into_values()
            .filter(|content| !content.is_empty())
            .count(),
        1
    );
}

#[tokio::test]
async fn a_count_beside_a_drop_is_whole_or_fails() {
    let cached = format!(
        "CREATE EXTERNAL TABLE w (n INT) LOCATION '$DATA/t'; CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t' {CACHED};
         INSERT INTO w VALUES (1); ALTER TABLE t REFRESH METADATA; INSERT INTO w VALUES (2), (3); ALTER TABLE t REFRESH METADATA;
         ANALYZE TABLE t COMPUTE STATISTICS"
    );
    let managed = "CREATE TABLE t (n INT) PARTITIONED BY (p INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)";
    for setup in [managed, &cached] {
        let start = store_after(setup).await;
        // The count is planned first, and runs at each step of the DROP.
        for call in 0.. {
            let memory = Arc::new(start.fork());
            let count = connect(&memory).await.0;
            let frame = count.mct.sql("SELECT count(*) FROM t").await.unwrap();
            let (dropper, store) = connect(&memory).await;
            store.arm(Some(mct_tests::Fault {
                call,
                takes_effect: false,
                is_fatal: true,
            }));
            let is_dropped = dropper.try_run("DROP TABLE t").await.is_ok();
            match frame.collect().await {
                Ok(rows) => assert!(
                    !is_dropped && lines(&rows) == ["3"],
                    "{call}: {:?}",
                    lines(&rows)
                ),
                Err(error) => assert!(call > 0, "{error}"),
            }
            if is_dropped {
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_missing_folder_is_not_an_empty_table() {
    let place = Place::on_disk();
    let session = place.session().await;
    session
        .run(
            "CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE never_written (n INT);
             CREATE EXTERNAL TABLE unmounted (n INT) LOCATION '$DATA/unmounted'",
        )
        .await;
    assert_eq!(session.one("SELECT count(*) FROM never_written").await, "0");
    let overwrite = "INSERT OVERWRITE TABLE t SELECT n FROM unmounted";
    assert_mentions(
        session.error(overwrite).await,
        &["data/unmounted", "does not exist"],
    );
    let through_datafusion = session
        .mct
        .session()
        .sql("INSERT OVERWRITE t SELECT n FROM unmounted")
        .await
        .unwrap();
    assert_mentions(
        through_datafusion.collect().await.unwrap_err(),
        &["does not exist"],
    );
    assert_eq!(session.one("SELECT n FROM t").await, "1");
    // A table that a job left with no rows is there, and so is one that reads itself for the first time.
    session.run("CREATE EXTERNAL TABLE fresh (n INT) LOCATION '$DATA/fresh'; INSERT OVERWRITE TABLE fresh SELECT * FROM fresh").await;
    session
        .run(&format!(
            "INSERT INTO unmounted SELECT 1 WHERE false; {overwrite}"
        ))
        .await;

    std::fs::remove_dir_all(place.path("warehouse/_tables")).unwrap();
    for statement in [
        "SELECT count(*) FROM t",
        "INSERT INTO t VALUES (2)",
        "SELECT count(*) FROM t",
    ] {
        assert_mentions(session.error(statement).await, &["_tables", "is missing"]);
    }
    session.run("DROP TABLE t").await;
}

#[tokio::test]
async fn no_statement_deletes_a_strangers_file_in_the_warehouse() {
    let place = Place::on_disk();
    place.write("c/a", "1").await;
    let session = place.session().await;
    let no_grace = CACHED.replace(')', ", 'metadata.retention.grace.seconds' = '0')");
    session.run(&format!("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1; CREATE EXTERNAL TABLE c (n INT) LOCATION '$DATA/c' {no_grace}")).await;
    let only_folder = |path: &str| {
        std::fs::read_dir(place.path(path))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    };
    let notes = [
        only_folder("warehouse/_tables").join("notes.txt"),
        only_folder("warehouse/_caches").join("manifest/notes.txt"),
    ];
    notes
        .iter()
        .for_each(|path| std::fs::write(path, "keep").unwrap());
    for statement in ["DROP TABLE s.t", "DROP SCHEMA s CASCADE"] {
        assert_mentions(session.error(statement).await, &["notes.txt"]);
    }
    assert_eq!(
        session
            .one("CALL system.remove_orphan_files('c', '2999-01-01')")
            .await,
        ""
    );
    assert!(notes.iter().all(|path| path.exists()));
}

#[tokio::test]
async fn a_refresh_that_stalls_across_an_expiry_is_not_lost() {
    let no_grace = CACHED.replace(')', ", 'metadata.retention.grace.seconds' = '0')");
    let start = store_after(&format!(
        "CREATE EXTERNAL TABLE t (n INT) PARTITIONED BY (p INT) LOCATION '$DATA/t' {no_grace}; ALTER TABLE t REFRESH METADATA"
    ))
    .await;
    start.put(&"data/t/p=1/a".into(), "1".into()).await.unwrap();
    let others = "ALTER TABLE t REFRESH METADATA PARTITION (p = 2);".repeat(3)
        + "CALL system.expire_snapshots('t', '2999-01-01')";
    for (refreshed, expired, memory) in
        interleave(&start, "ALTER TABLE t REFRESH METADATA", &others).await
    {
        assert!(refreshed.is_ok() && expired, "{refreshed:?}");
        assert_eq!(observe(&memory, &["SELECT n FROM t"]).await, ["1"]);
    }
}
