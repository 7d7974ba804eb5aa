//! The library as a guest in an application's session.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use datafusion_mct::{Error, ErrorKind, ExternalTable, FileFormat};

use crate::support::{Place, Session, files_below, lines};

#[tokio::test]
async fn the_application_keeps_what_it_had() {
    let place = Place::on_disk();
    let context = SessionContext::new_with_config(
        SessionConfig::new()
            .with_batch_size(77)
            .with_default_catalog_and_schema("app", "main"),
    );
    context.register_udf(create_udf(
        "same",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(|values| Ok(values[0].clone())),
    ));
    context
        .sql("CREATE TABLE mine (\"Mixed\" BIGINT) AS VALUES (1)")
        .await
        .unwrap();
    let (id, tasks) = (
        context.session_id(),
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
    );
    let session = Session::open(place.builder(), context.clone(), &place.root).await;
    assert_eq!(
        (
            context.state().session_id(),
            context.copied_config().batch_size()
        ),
        (id.as_str(), 77)
    );
    assert_eq!(
        (
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            files_below(place.scratch.path()).len()
        ),
        (tasks, 0)
    );
    assert_eq!(session.one("INSERT INTO mine VALUES (2); CREATE TABLE stored AS SELECT sum(same(\"Mixed\")) FROM mine; SELECT * FROM stored").await, "3");
    assert_eq!(session.run("SHOW TABLES").await, ["mine", "stored"]);
    assert_eq!(
        place
            .session()
            .await
            .one("SELECT * FROM app.main.stored")
            .await,
        "3"
    );
    assert!(place.builder().install(&context).await.is_err());
}

#[tokio::test]
async fn tables_are_made_and_read_without_our_sql() {
    let place = Place::on_disk();
    place.write("t/day=1/a", "{\"id\": 5}").await;
    let (session, location) = (place.session().await, format!("{}/data/t", place.root));
    let (mct, context) = (&session.mct, session.mct.session());
    let table = ExternalTable::new(FileFormat::Json, &location)
        .column("id", DataType::Int64)
        .partition("day", DataType::Int32)
        .cached();
    mct.create_table("built", table).await.unwrap();
    mct.refresh("built").await.unwrap();
    let factory = format!(
        "CREATE EXTERNAL TABLE made (id BIGINT, day INT) STORED AS MCT PARTITIONED BY (day) LOCATION '{location}' OPTIONS ('mct.format' 'json')"
    );
    for sql in [&factory, "INSERT INTO made VALUES (6, 2)"] {
        context.sql(sql).await.unwrap().collect().await.unwrap();
    }
    assert_eq!(
        lines(
            &context
                .sql("SELECT sum(id) FROM made")
                .await
                .unwrap()
                .collect()
                .await
                .unwrap()
        ),
        ["11"]
    );

    let frame = context
        .table("built")
        .await
        .unwrap()
        .filter(col("day").eq(lit(1)))
        .unwrap();
    let plan = frame.clone().create_physical_plan().await.unwrap();
    for _ in 0..2 {
        assert_eq!(
            lines(
                &collect(Arc::clone(&plan), context.task_ctx())
                    .await
                    .unwrap()
            ),
            ["5 | 1"]
        );
    }
    place.set("t/day=1/a", None).await;
    assert_eq!(
        Error::from(frame.collect().await.unwrap_err()).kind(),
        ErrorKind::Stale
    );
}

/// With two providers, an application's `rustls::ClientConfig::builder()` panics.
#[test]
fn no_dependency_brings_a_second_tls_provider() {
    let lock = std::fs::read_to_string(crate::support::repository().join("Cargo.lock")).unwrap();
    let has = |name: &str| lock.contains(&format!("name = \"{name}\""));
    assert!(has("ring") && !has("aws-lc-rs"));
}
