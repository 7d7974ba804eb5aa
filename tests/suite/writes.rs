//! Writes beside each other, beside readers, and at scale.

use std::collections::BTreeSet;

use datafusion_mct::ErrorKind;
use futures::future::join_all;

use crate::support::{Place, assert_mentions, files_below};

#[tokio::test(flavor = "multi_thread")]
async fn overwrites_and_reads_never_mix() {
    let place = Place::on_disk();
    let overwrite =
        |mark: usize| format!("INSERT OVERWRITE TABLE t SELECT {mark}, value FROM range(6)");
    place
        .session()
        .await
        .run(&format!(
            "CREATE EXTERNAL TABLE t (mark INT) PARTITIONED BY (p INT) LOCATION '$DATA/t'; {}",
            overwrite(0)
        ))
        .await;
    let work = async |worker: usize| {
        let session = place.session().await;
        for round in 0..15 {
            let reading = "SELECT count(DISTINCT mark), count(*) FROM (SELECT * FROM t WHERE p < 3 UNION ALL SELECT * FROM t WHERE p >= 3)";
            match session
                .try_run(&if worker < 3 {
                    overwrite(100 * worker + round)
                } else {
                    reading.into()
                })
                .await
            {
                Ok(rows) => assert!(worker < 3 || rows == ["1 | 6"], "{rows:?}"),
                Err(error) => assert!(
                    matches!(error.kind(), ErrorKind::Stale | ErrorKind::Conflict),
                    "{error}"
                ),
            }
        }
    };
    join_all((0..6).map(work)).await;
    assert_eq!(
        place
            .session()
            .await
            .one("SELECT count(DISTINCT mark), count(*) FROM t")
            .await,
        "1 | 6"
    );
    assert_eq!(
        files_below(&place.path("data/t"))
            .values()
            .filter(|content| !content.is_empty())
            .count(),
        6
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn appends_side_by_side_all_count() {
    let place = Place::on_disk();
    place
        .session()
        .await
        .run("CREATE EXTERNAL TABLE t (id INT) LOCATION '$DATA/t'")
        .await;
    join_all((0..8).map(async |id| {
        place
            .session()
            .await
            .run(&format!(
                "INSERT INTO t VALUES ({id}); SELECT count(*) FROM t"
            ))
            .await
    }))
    .await;
    assert_eq!(
        place
            .session()
            .await
            .one("SELECT count(*), sum(id) FROM t")
            .await,
        "8 | 28"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_partitions_get_one_file_each_in_little_memory() {
    let place = Place::on_disk();
    let script = "CREATE EXTERNAL TABLE t (id BIGINT) PARTITIONED BY (p INT) STORED AS PARQUET LOCATION 'data/t';
        INSERT INTO t SELECT value, value % 10000 FROM range(200000); SELECT count(*) AS n FROM t WHERE id % 10000 = p";
    let done = place
        .shell()
        .args(["--memory-limit", "16M", "--format", "csv", "-c", script])
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&done.stdout),
        "n\n200000\n",
        "{}",
        String::from_utf8_lossy(&done.stderr)
    );
    let files: Vec<_> = files_below(&place.path("data/t"))
        .into_keys()
        .filter(|key| key.starts_with("p="))
        .collect();
    assert_eq!(
        (
            files.len(),
            files
                .iter()
                .map(|key| key.split('/').next())
                .collect::<BTreeSet<_>>()
                .len()
        ),
        (10_000, 10_000)
    );
}

#[tokio::test]
async fn nothing_is_deleted_through_a_link() {
    let place = Place::on_disk();
    place.write("elsewhere/a", "1").await;
    place.write("t/p=10/a", "2").await;
    std::os::unix::fs::symlink(place.path("data/elsewhere"), place.path("data/t/p=1")).unwrap();
    let session = place.session().await;
    session
        .run("CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (p INT) LOCATION '$DATA/t'")
        .await;
    assert_mentions(
        session
            .error("INSERT OVERWRITE TABLE t PARTITION (p = 1) VALUES (5)")
            .await,
        &["p=1", "symbolic link"],
    );
    assert_eq!(session.sorted("SELECT id FROM t").await, ["1", "2"]);
}

#[tokio::test]
async fn show_create_table_makes_the_same_table() {
    let place = Place::on_disk();
    let session = place.session().await;
    for storage in [
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\001' ESCAPED BY '\\\\' NULL DEFINED AS 'it\\'s'",
        "STORED BY 'com.aliyun.odps.TsvStorageHandler' WITH SERDEPROPERTIES ('odps.text.option.use.quote' = true)",
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY ';' STORED AS CSV",
        "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'",
        "STORED AS ORC",
    ] {
        let columns = "(`a``b` STRUCT<`x y`:MAP<INT,DECIMAL(5,1)>> COMMENT '\\n;$\\u007Bhivevar:x}') COMMENT '表' PARTITIONED BY (p DATE)";
        let first = session
            .one(&format!("CREATE EXTERNAL TABLE t {columns} {storage} LOCATION '$DATA/t'; SHOW CREATE TABLE t"))
            .await;
        assert_eq!(
            session
                .one(&format!("DROP TABLE t; {first}; SHOW CREATE TABLE t"))
                .await,
            first
        );
        session.run("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn a_refused_upload_shows_the_stores_code_and_not_its_body() {
    let place = Place::on_mock(mct_tests::Dialect::S3).await;
    let session = place.session().await;
    session
        .run("CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t'")
        .await;
    place
        .mock()
        .behave(|behaviour| behaviour.is_read_only = true);
    let error = session.error("INSERT INTO t VALUES (1)").await.to_string();
    assert!(
        error.contains("the store answered AccessDenied") && !error.contains('<'),
        "{error}"
    );
}
