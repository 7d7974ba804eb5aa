//! The warehouse beside an application's own catalogs, through `SessionContext::sql`.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mct::{Error, FileFormat, ManifestTable, ManifestTableConfig, ManifestTableFactory};
use mct_tests::Dialect;

use crate::support::{Place, Session, TestClock, assert_mentions, files_below, lines};

async fn try_sql(context: &SessionContext, sql: &str) -> Result<Vec<String>, Error> {
    Ok(lines(&context.sql(sql).await?.collect().await?))
}

async fn sql(context: &SessionContext, sql: &str) -> Vec<String> {
    try_sql(context, sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}\n{error}"))
}

async fn install(place: &Place, context: &SessionContext) -> Session {
    Session::open(place.builder(), context.clone(), &place.root).await
}

#[tokio::test]
async fn queries_of_the_applications_tables_never_touch_the_warehouse() {
    let place = Place::on_mock(Dialect::S3).await;
    let file = place.scratch.path().join("a.csv");
    std::fs::write(&file, "n\n5\n").unwrap();
    for urls_come_first in [true, false] {
        let context = SessionContext::new();
        let context = if urls_come_first {
            context.enable_url_table()
        } else {
            context
        };
        sql(&context, "CREATE TABLE mine AS VALUES (1)").await;
        let session = install(&place, &context).await;
        let context = if urls_come_first {
            context
        } else {
            context.enable_url_table()
        };
        let mct = session.mct.with_session(&context).unwrap();
        place.mock().take_requests();
        let of_file = format!("SELECT n - 4 FROM '{}'", file.display());
        for query in [
            "SELECT * FROM mine",
            "WITH c AS (SELECT 1) SELECT * FROM c",
            "SELECT * FROM range(1, 2)",
            &of_file,
        ] {
            assert_eq!(sql(&context, query).await, ["1"]);
            assert_eq!(
                lines(&mct.sql(query).await.unwrap().collect().await.unwrap()),
                ["1"]
            );
        }
        assert_eq!(place.mock().take_requests().len(), 0);

        mct.sql("CREATE TABLE IF NOT EXISTS stored AS SELECT 2 AS n; CREATE OR REPLACE VIEW v AS SELECT n FROM stored").await.unwrap();
        drop((mct, session));
        assert_eq!(sql(&context, "SELECT * FROM v").await, ["2"]);
    }
}

#[tokio::test]
async fn a_stored_table_may_have_the_name_of_a_function_or_a_file() {
    let place = Place::on_disk();
    place
        .session()
        .await
        .run("CREATE TABLE `range` AS SELECT 1 AS n; CREATE TABLE `a:b` AS SELECT 2 AS n")
        .await;
    assert_eq!(
        place
            .session()
            .await
            .one("SELECT a.n + b.n FROM `range` a, `a:b` b")
            .await,
        "3"
    );
}

#[tokio::test]
async fn catalogs_may_come_before_or_after_and_are_not_changed() {
    let place = Place::on_disk();
    place
        .session()
        .await
        .run("CREATE SCHEMA sales; CREATE TABLE sales.s AS SELECT 1; CREATE TABLE p AS SELECT 2")
        .await;
    let context = SessionContext::new();
    let first = context.catalog("datafusion").unwrap();
    let other: Arc<dyn CatalogProvider> = Arc::new(MemoryCatalogProvider::new());
    context.register_catalog("other", Arc::clone(&other));
    let session = install(&place, &context).await;
    assert!(Arc::ptr_eq(&context.catalog("other").unwrap(), &other));
    assert_eq!(first.schema_names(), ["public"]);
    assert!(first.schema("public").unwrap().is::<MemorySchemaProvider>());

    let replacement = MemoryCatalogProvider::new();
    replacement
        .register_schema("public", Arc::new(MemorySchemaProvider::new()))
        .unwrap();
    context.register_catalog("datafusion", Arc::new(replacement));
    context.register_catalog("datafusion", context.catalog("datafusion").unwrap());
    sql(&context, "CREATE TABLE mine AS VALUES (3)").await;
    let query = "SELECT * FROM sales.s, p, mine";
    assert_eq!(sql(&context, query).await, ["1 | 2 | 3"]);
    assert_eq!(session.one(query).await, "1 | 2 | 3");
}

#[tokio::test]
async fn sessions_that_share_catalogs_keep_their_own_warehouses_and_temporary_tables() {
    let (here, there) = (Place::on_disk(), Place::on_disk());
    let first = SessionContext::new();
    sql(&first, "CREATE TABLE shared AS VALUES (1)").await;
    let state = first.state();
    let one = install(&here, &first).await;
    one.run("CREATE TABLE t AS SELECT 2 AS n; CREATE TEMPORARY TABLE scratch AS SELECT 1")
        .await;

    let sibling =
        SessionContext::new_with_state(SessionStateBuilder::new_from_existing(state).build());
    assert!(try_sql(&sibling, "SELECT * FROM t").await.is_err());
    assert!(one.mct.with_session(&sibling).is_err());
    assert_eq!(
        install(&there, &sibling)
            .await
            .one("CREATE TABLE t AS SELECT 3 AS n; SELECT * FROM shared, t")
            .await,
        "1 | 3"
    );

    let child = SessionContext::new_with_state(first.state());
    assert_eq!(sql(&child, "SELECT * FROM shared, t").await, ["1 | 2"]);
    let reader = Session::open(here.builder().read_only(), child, &here.root).await;
    assert_eq!(reader.run("SHOW TABLES").await, ["shared", "t"]);
    assert_eq!(
        one.one("INSERT INTO t VALUES (5); SELECT sum(n) FROM t")
            .await,
        "7"
    );
}

async fn check_drops(place: Place) {
    let session = place.session().await;
    session.run("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n; CREATE VIEW v AS SELECT * FROM a").await;
    let context = SessionContext::new();
    install(&place, &context).await;
    for statement in [
        "DROP TABLE IF EXISTS a",
        "DROP TABLE IF EXISTS a",
        "DROP VIEW v",
    ] {
        sql(&context, statement).await;
    }
    assert_eq!(session.run("SHOW TABLES").await, ["b"]);

    // These deregister a table too, and must not delete it.
    assert!(
        try_sql(&context, "CREATE OR REPLACE TABLE b AS SELECT * FROM b")
            .await
            .is_err()
    );
    assert!(try_sql(&context, "DELETE FROM b").await.is_err());
    let replace = "CREATE OR REPLACE EXTERNAL TABLE b STORED AS CSV LOCATION 'no-such-folder/'";
    assert_mentions(
        try_sql(&context, replace).await.unwrap_err(),
        &["DROP TABLE"],
    );
    sql(&context, "DROP VIEW IF EXISTS b").await;
    assert_mentions(context.deregister_table("b").unwrap_err(), &["DROP TABLE"]);
    assert_eq!(session.one("SELECT * FROM b").await, "2");
    assert_eq!(sql(&context, "SELECT * FROM b").await, ["2"]);
    assert!(context.table_exist("b").unwrap());
    sql(&context, "DROP TABLE b").await;
    assert_eq!(session.run("SHOW TABLES").await, [""; 0]);
}

#[tokio::test]
async fn datafusions_own_drop_drops_on_one_thread() {
    check_drops(Place::on_disk()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn datafusions_own_drop_drops_in_a_bucket() {
    check_drops(Place::on_mock(Dialect::S3).await).await;
}

#[tokio::test]
async fn information_schema_has_every_table_and_outlasts_a_broken_view() {
    let place = Place::on_disk();
    let context =
        SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
    let session = install(&place, &context).await;
    let later = "CREATE SCHEMA s; CREATE TABLE s.t (n INT); CREATE TABLE gone (x INT); CREATE VIEW v AS SELECT x FROM gone; DROP TABLE gone";
    place.session().await.run(later).await;
    let tables = "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY 1";
    assert_eq!(sql(&context, tables).await, ["t | BASE TABLE", "v | VIEW"]);
    let columns = "SELECT table_name, column_name FROM information_schema.columns";
    assert_eq!(sql(&context, columns).await, ["t | n"]);
    assert_eq!(session.run(columns).await, ["t | n"]);
    assert_eq!(
        sql(
            &context,
            "SELECT count(*) FROM information_schema.views WHERE table_name = 'v'"
        )
        .await,
        ["1"]
    );

    assert_mentions(
        try_sql(&context, "SELECT x FROM v WHERE x = 1")
            .await
            .unwrap_err(),
        &["the view", "gone"],
    );
    assert_mentions(
        context
            .table("v")
            .await
            .unwrap()
            .collect()
            .await
            .unwrap_err(),
        &["the view", "gone"],
    );
    assert_mentions(session.error("DESCRIBE v").await, &["the view", "gone"]);
}

#[tokio::test]
async fn a_read_only_session_changes_no_file() {
    let place = Place::on_disk();
    place.write("t/1.json", r#"{"id": 1}"#).await;
    let clock = TestClock::at(Utc::now() - TimeDelta::hours(1));
    let periodic =
        "TBLPROPERTIES ('metadata.cache.mode' = 'periodic', 'metadata.staleness.seconds' = '60')";
    let setup = format!(
        "CREATE EXTERNAL TABLE t (id INT) STORED AS JSON LOCATION '$DATA/t' {periodic}; ALTER TABLE t REFRESH METADATA;
         CREATE TABLE m AS SELECT 1 AS id; CREATE VIEW v AS SELECT * FROM t"
    );
    clock.session(&place).await.run(&setup).await;
    place.write("t/2.json", r#"{"id": 2}"#).await;
    let before = files_below(place.scratch.path());

    let context = SessionContext::new();
    ManifestTableFactory::new()
        .with_manifests(place.path("manifests"))
        .register(&context);
    sql(&context, "CREATE TABLE mine AS VALUES (1)").await;
    let session = Session::open(place.builder().read_only(), context.clone(), &place.root).await;
    let data = format!("{}/data", place.root);
    let through_both = [
        "INSERT INTO m VALUES (2)".to_owned(),
        "INSERT OVERWRITE m SELECT 2".into(),
        "INSERT INTO mine VALUES (2)".into(),
        "DELETE FROM mine".into(),
        format!("COPY m TO '{data}/out.csv'"),
        format!("EXPLAIN ANALYZE COPY m TO '{data}/out.csv'"),
        format!("CREATE EXTERNAL TABLE x (id INT) STORED AS JSON LOCATION '{data}/t/'"),
    ];
    for statement in &through_both {
        assert_mentions(session.error(statement).await, &["read-only"]);
        assert_mentions(
            try_sql(&context, statement).await.unwrap_err(),
            &["read-only"],
        );
    }
    for statement in [
        "CREATE TABLE x AS SELECT 1",
        "CREATE TEMPORARY TABLE x (n INT)",
        "CREATE VIEW x AS SELECT 1",
        "CREATE SCHEMA x",
        "SET datafusion.runtime.temp_directory = '$DATA/spills'",
        "DROP TABLE m",
        "ALTER TABLE m RENAME TO x",
        "ALTER TABLE t REFRESH METADATA",
        "MSCK REPAIR TABLE t",
        "ANALYZE TABLE t COMPUTE STATISTICS",
        "CALL system.rewrite_data_files(table => 't')",
        "PREPARE p AS INSERT INTO m VALUES (2); EXECUTE p",
    ] {
        assert_mentions(session.error(statement).await, &["read-only"]);
    }
    let stored = format!(
        "CREATE EXTERNAL TABLE x (id INT) STORED AS MCT LOCATION '{data}/t' OPTIONS ('mct.format' 'json')"
    );
    assert_mentions(
        try_sql(&context, &stored).await.unwrap_err(),
        &["read-only"],
    );
    assert!(try_sql(&context, "DROP TABLE m").await.is_err());

    assert_eq!(
        session
            .one("SET datafusion.execution.batch_size = 5; SELECT count(*) FROM v, m")
            .await,
        "1"
    );
    assert_eq!(sql(&context, "SELECT count(*) FROM t").await, ["1"]);
    assert!(files_below(place.scratch.path()) == before);
}

#[tokio::test]
async fn our_statements_maintain_a_registered_table() {
    let place = Place::on_disk();
    place.write("t/1.json", r#"{"id": 1}"#).await;
    let session = place.session().await;
    let context = session.mct.session();
    let config = ManifestTableConfig::new(place.path("data/t"))
        .with_format(FileFormat::Json)
        .with_manifest(place.path("manifest"));
    let table = ManifestTable::open_or_create(&context.state(), config)
        .await
        .unwrap();
    context.register_table("t", Arc::new(table)).unwrap();
    place.write("t/2.json", r#"{"id": 2}"#).await;
    session.run("ALTER TABLE t REFRESH METADATA; ANALYZE TABLE t COMPUTE STATISTICS; INSERT INTO t VALUES (4)").await;
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "7");
    assert_eq!(
        session.one("SELECT sum(id) FROM t VERSION AS OF 1").await,
        "1"
    );
    assert_eq!(
        session.one("SELECT count(*) FROM mct_files('t')").await,
        "3"
    );
}
