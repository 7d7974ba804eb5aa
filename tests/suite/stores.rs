//! Credentials, and the ways in which stores differ.

use datafusion::prelude::SessionContext;
use datafusion_mct::ErrorKind;
use mct_tests::Dialect;

use crate::support::{CACHED, Place, Session, assert_mentions, files_below};

#[tokio::test]
async fn missing_credentials_fail_at_once_and_say_how_to_give_them() {
    let (place, mock) = (Place::on_disk(), Place::on_mock(Dialect::S3).await);
    // Were a client built all the same, it could only reach the mock.
    let endpoints = [
        "AWS_ENDPOINT_URL",
        "AWS_METADATA_ENDPOINT",
        "AZURE_STORAGE_ENDPOINT",
        "AZURE_MSI_ENDPOINT",
        "OSS_ENDPOINT",
    ];
    let variables = endpoints.map(|name| (name.to_owned(), mock.mock().endpoint.clone()));
    let session = Session::open(
        place.builder().store_variables(variables),
        SessionContext::new(),
        &place.root,
    )
    .await;
    for (scheme, variable) in [
        ("s3", "AWS_ACCESS_KEY_ID"),
        ("oss", "OSS_ACCESS_KEY_ID"),
        ("az", "AZURE_STORAGE_ACCOUNT_KEY"),
    ] {
        assert_mentions(
            session
                .error(&format!(
                    "CREATE EXTERNAL TABLE t (s STRING) LOCATION '{scheme}://b/t'"
                ))
                .await,
            &["no credentials", variable],
        );
    }
    assert_eq!(
        (
            mock.mock().take_requests(),
            files_below(place.scratch.path()).len()
        ),
        (Vec::new(), 0)
    );
}

#[tokio::test]
async fn listings_give_type_and_storage_class_and_no_secret_is_stored() {
    for (dialect, expected) in [
        (Dialect::S3, "NULL | STANDARD"),
        (Dialect::Oss, "Normal | STANDARD"),
        (Dialect::Gcs, "NULL | STANDARD"),
        (Dialect::Azure, "BlockBlob | Hot"),
    ] {
        let place = Place::on_mock(dialect).await;
        place.write("t/a b+%2F&", "x").await;
        let session = place.session().await;
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}; ALTER TABLE t REFRESH METADATA"
            ))
            .await;
        assert_eq!(
            session.one("SELECT type, storage_class, s FROM mct_files('t'), t WHERE last_modified IS NOT NULL").await,
            format!("{expected} | x")
        );
        let stored: Vec<u8> = place.mock().contents("").into_values().flatten().collect();
        let shown = session.one("EXPLAIN VERBOSE SELECT * FROM t").await
            + &format!(
                "{:?}",
                session.mct.session().table_provider("t").await.unwrap()
            );
        assert!(!(String::from_utf8_lossy(&stored).into_owned() + &shown).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_versioned_oss_bucket_is_refused_as_a_warehouse() {
    let place = Place::on_mock(Dialect::VersionedOss).await;
    for _ in 0..2 {
        assert_mentions(
            place
                .session()
                .await
                .error("CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t'")
                .await,
            &["create-only", "versioning"],
        );
    }
    assert_eq!(place.mock().contents("").len(), 0);
}

#[tokio::test]
async fn a_key_that_cant_be_read_fails_the_queries_that_need_it() {
    let place = Place::on_mock(Dialect::S3).await;
    place
        .mock()
        .fill(["b/data/t/p=1/a".into(), "b/data/t/p=2/a//b".into()], "x");
    place
        .mock()
        .fill_class(["b/data/t/p=3/frozen".into()], "x".into(), "GLACIER");
    let session = place.session().await;
    session.run(&format!("CREATE EXTERNAL TABLE t (s STRING) PARTITIONED BY (p INT) LOCATION '$DATA/t' {CACHED}; ALTER TABLE t REFRESH METADATA")).await;
    assert_eq!(session.one("SELECT s FROM t WHERE p = 1").await, "x");
    assert_mentions(
        session.error("SELECT s FROM t WHERE p = 2").await,
        &["p=2/a//b", "can't be read"],
    );
    assert_mentions(
        session.error("SELECT s FROM t WHERE p = 3").await,
        &["p=3/frozen", "InvalidObjectState"],
    );
    assert_eq!(
        session.one("ANALYZE TABLE t COMPUTE STATISTICS").await,
        "1 | 2"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_request_in_twenty_may_be_refused() {
    let place = Place::on_mock(Dialect::S3).await;
    place
        .mock()
        .behave(|behaviour| behaviour.throttle_every = Some(20));
    place
        .mock()
        .fill((0..2500).map(|file| format!("b/data/t/{file}")), "1");
    for _ in 0..3 {
        let session = place.session().await;
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t' {CACHED}; ALTER TABLE t REFRESH METADATA"
            ))
            .await;
        assert_eq!(
            session
                .one("CREATE TABLE total AS SELECT sum(n) FROM t; SELECT * FROM total")
                .await,
            "2500"
        );
        session.run("DROP TABLE t; DROP TABLE total").await;
        assert_eq!(
            place.mock().contents("b/warehouse/_caches").len()
                + place.mock().contents("b/warehouse/_tables").len(),
            0
        );
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    for folder in ["_catalog", "_caches"] {
        let place = Place::on_disk();
        place
            .session()
            .await
            .run(&format!(
                "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}"
            ))
            .await;
        let folder = place.path("warehouse").join(folder);
        for (key, content) in files_below(&folder) {
            std::fs::write(
                folder.join(key),
                String::from_utf8(content)
                    .unwrap()
                    .replace("\"format_version\":2", "\"format_version\":3"),
            )
            .unwrap();
        }
        let error = place.session().await.error("SELECT * FROM t").await;
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_mentions(error, &["format version 3", "Upgrade"]);
    }
}

/// The mock's bucket as the first release of each format left it. See `testdata/README.md`.
#[tokio::test]
async fn warehouses_of_every_stored_format_open_whole() {
    for fixture in ["format-1", "format-2"] {
        assert_opens_whole(fixture).await;
    }
}

async fn assert_opens_whole(fixture: &str) {
    let place = Place::on_mock(Dialect::S3).await;
    for (key, content) in files_below(&crate::support::repository().join("testdata").join(fixture))
    {
        place.mock().fill([format!("b/{key}")], content);
    }
    let session = place.session().await;
    assert_eq!(
        session.sorted("SELECT * FROM shop.totals").await,
        ["1 | 6", "2 | 9"]
    );
    assert_eq!(
        session
            .one("SELECT max(id), count(*) FROM shop.events VERSION AS OF 1")
            .await,
        "4 | 4"
    );
    assert_eq!(session.one("SELECT * FROM kept").await, "[1.50] | {a: x}");
    assert_eq!(session.one("SELECT count(*) FROM shop.writable").await, "5");
    place.mock().take_requests();
    // Statistics and copies still count, so the fingerprint of the settings has not drifted.
    assert_eq!(
        session
            .one("SELECT max(id), sum(id) FROM shop.events WHERE day = 1")
            .await,
        "3 | 6"
    );
    assert!(
        place
            .mock()
            .take_requests()
            .iter()
            .all(|request| !request.path.starts_with("b/data"))
    );
    session
        .run("INSERT INTO shop.writable VALUES (6, 2); ALTER TABLE shop.events REFRESH METADATA")
        .await;
    assert_eq!(
        session.sorted("SELECT * FROM shop.totals").await,
        ["1 | 6", "2 | 15"]
    );
}

#[tokio::test]
#[ignore = "writes the fixture of a new format version"]
async fn write_the_fixture_warehouse() {
    let place = Place::on_mock(Dialect::S3).await;
    let table =
        "(id INT COMMENT 'c') PARTITIONED BY (day INT) STORED AS CSV LOCATION '$DATA/events'";
    let script = format!(
        "CREATE SCHEMA shop; USE shop; CREATE EXTERNAL TABLE writable {table}; CREATE EXTERNAL TABLE old_name {table} {CACHED};
         ALTER TABLE old_name RENAME TO events; INSERT INTO writable VALUES (1, 1), (2, 1), (4, 2); INSERT INTO writable VALUES (3, 1);
         ALTER TABLE events REFRESH METADATA; ANALYZE TABLE events COMPUTE STATISTICS;
         CALL system.rewrite_data_files(table => 'events', sort_order => 'id', options => map('min-input-files', 1));
         INSERT INTO writable VALUES (5, 2); ALTER TABLE events REFRESH METADATA;
         CREATE VIEW totals AS SELECT day, sum(id) AS total FROM events GROUP BY day;
         CREATE TABLE public.kept STORED AS ORC AS SELECT [CAST(1.5 AS DECIMAL(3,2))] AS l, named_struct('a', 'x') AS r"
    );
    place.session().await.run(&script).await;
    for (path, content) in place.mock().contents("b/") {
        let path = crate::support::repository()
            .join("target/fixture")
            .join(&path[2..]);
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, content))
            .unwrap();
    }
}

#[tokio::test]
async fn a_create_only_write_survives_a_reset_connection() {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    static CREATES: AtomicUsize = AtomicUsize::new(0);

    let (mut place, proxy) = (
        Place::on_mock(Dialect::S3).await,
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let store = place.mock().endpoint.replace("http://", "");
    place.variables.push((
        "AWS_ENDPOINT_URL".into(),
        format!("http://{}", proxy.local_addr().unwrap()),
    ));
    let relay = async |mut client: TcpStream, mut store: TcpStream| {
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            tokio::select! {
                Ok(length @ 1..) = client.read(&mut request) => {
                    let is_create = String::from_utf8_lossy(&request[..length]).contains("if-none-match: *");
                    if is_create && CREATES.fetch_add(1, Ordering::SeqCst).is_multiple_of(2) {
                        return client.set_zero_linger();
                    }
                    store.write_all(&request[..length]).await?;
                }
                Ok(length @ 1..) = store.read(&mut reply) => client.write_all(&reply[..length]).await?,
                else => return Ok(()),
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(&store).await.unwrap()));
        }
    });
    assert_eq!(
        place
            .session()
            .await
            .one("CREATE TABLE t AS SELECT 7; SELECT * FROM t")
            .await,
        "7"
    );
    assert!(CREATES.load(Ordering::SeqCst) > 10);
}
