//! What statements cost in requests, and what EXPLAIN says of it.

use itertools::Itertools;
use mct_tests::{Dialect, Request};

use crate::metrics::scan_metric;
use crate::support::{CACHED, Place, Session, assert_mentions};

/// Ten partitions of ten files. File `n` holds the ids `10n` and `10n + 1`.
async fn hundred_files() -> (Place, Session) {
    let place = Place::on_mock(Dialect::S3).await;
    for file in 0..100 {
        place
            .write(
                &format!("t/day={}/{file:02}.json", file / 10),
                format!("{{\"id\": {}}}\n{{\"id\": {}}}", 10 * file, 10 * file + 1),
            )
            .await;
    }
    let (session, table) = (
        place.session().await,
        "(id INT) PARTITIONED BY (day INT) STORED AS JSON LOCATION '$DATA/t'",
    );
    session.run(&format!("CREATE EXTERNAL TABLE t {table} {CACHED}; CREATE EXTERNAL TABLE plain {table}; ALTER TABLE t REFRESH METADATA")).await;
    place.mock().take_requests();
    (place, session)
}

/// The requests for data since the last call, less the looks for a commit record.
fn for_data(place: &Place) -> Vec<Request> {
    place
        .mock()
        .take_requests()
        .into_iter()
        .filter(|request| request.path.starts_with("b/data/") && !request.path.contains("/_mct/"))
        .collect()
}

#[tokio::test]
async fn a_cached_query_lists_nothing_and_reads_each_file_once() {
    let (place, _) = hundred_files().await;
    assert_eq!(
        place
            .session()
            .await
            .one("SELECT count(*), sum(id) FROM t")
            .await,
        "200 | 99100"
    );
    let (data, others): (Vec<_>, Vec<_>) = place
        .mock()
        .take_requests()
        .into_iter()
        .partition(|request| request.path.starts_with("b/data/"));
    assert!(data.iter().all(|request| request.verb == "GET") && data.iter().all_unique());
    assert_eq!((data.len(), others.len()), (100, 7), "{others:?}");
}

#[tokio::test]
async fn a_small_refresh_takes_one_list_request_and_no_change_writes_no_chunk() {
    let (place, session) = hundred_files().await;
    let (before, is_chunk) = (place.mock().contents("b/warehouse"), |key: &&String| {
        key.ends_with(".parquet")
    });
    let chunks = before.keys().filter(is_chunk).collect_vec();
    session.run("ALTER TABLE t REFRESH METADATA").await;
    assert_eq!(place.mock().take_listings("b/data/").len(), 1);
    assert_eq!(
        place
            .mock()
            .contents("b/warehouse")
            .keys()
            .filter(is_chunk)
            .collect_vec(),
        chunks
    );
}

#[tokio::test]
async fn partition_filters_limit_what_is_listed() {
    let (place, session) = hundred_files().await;
    for sql in [
        "ALTER TABLE t REFRESH METADATA PARTITION (day = 3)",
        "SELECT count(*) FROM plain WHERE day = 3",
    ] {
        session.run(sql).await;
        assert_eq!(
            place.mock().take_listings("b/data"),
            ["b/data/t/", "b/data/t/day=3/"],
            "{sql}"
        );
    }
}

#[tokio::test]
async fn statistics_answer_counts_and_skip_files() {
    let (place, session) = hundred_files().await;
    assert_eq!(
        session
            .one("ANALYZE TABLE t COMPUTE STATISTICS FOR ALL COLUMNS")
            .await,
        "100 | 0"
    );
    assert_eq!(for_data(&place).len(), 100);
    for (sql, answer, reads) in [
        (
            "ANALYZE TABLE t COMPUTE STATISTICS FOR ALL COLUMNS",
            "0 | 0",
            0,
        ),
        (
            "SELECT count(*), min(id), max(id) FROM t",
            "200 | 0 | 991",
            0,
        ),
        (
            "SELECT count(id), max(id) FROM t WHERE day IN (1, 2)",
            "40 | 291",
            0,
        ),
        (
            "SELECT day, count(*) FROM t GROUP BY day ORDER BY day DESC LIMIT 1",
            "9 | 20",
            0,
        ),
        ("SELECT day FROM t WHERE id = 421", "4", 1),
        (
            "SELECT sum(id) FROM t JOIN (VALUES (1, 'x'), (7, 'y'), (9, 'x')) days (day, kind) USING (day) WHERE kind = 'x'",
            "21820",
            20,
        ),
    ] {
        assert_eq!(
            (session.one(sql).await.as_str(), for_data(&place).len()),
            (answer, reads),
            "{sql}"
        );
    }
    let plan = session
        .one("EXPLAIN ANALYZE SELECT * FROM t WHERE day = 4 AND id = 421")
        .await;
    for (name, expected) in [
        ("files_considered", 100),
        ("files_skipped_by_partition", 90),
        ("files_skipped_by_statistics", 9),
        ("files_read", 1),
        ("requests", 1),
        ("bytes_read", 23),
    ] {
        assert_eq!(scan_metric(&plan, name), expected, "{name} in {plan}");
    }
}

#[tokio::test]
async fn a_limit_reads_little_and_explain_reads_nothing() {
    let (place, session) = hundred_files().await;

    let plan = session.one("EXPLAIN WITH c AS (SELECT day, sum(id) s FROM t GROUP BY day) SELECT * FROM c a, c b WHERE a.day = 1 AND b.day = 2").await;
    assert_mentions(
        plan,
        &[
            "snapshot=1, age=",
            "files=20, bytes=460",
            "c: materialized (it is used 2 times and aggregates)",
        ],
    );
    assert_eq!(for_data(&place), []);
    session.run("SELECT id FROM t LIMIT 1").await;
    assert!(for_data(&place).len() < 20);
}

#[tokio::test]
async fn a_shared_cte_reads_its_files_once_and_hives_settings_decide_instead() {
    let (place, session) = hundred_files().await;
    let query = "WITH c AS (SELECT * FROM t WHERE id % 2 = 0) SELECT (SELECT max(id) FROM c WHERE day = 1), (SELECT min(id) FROM c WHERE day < 2)";
    for (setting, reads) in [
        ("hive.exec.parallel = true", 20),
        ("hive.optimize.cte.materialize.threshold = 2", 30),
        (
            "hive.optimize.cte.materialize.full.aggregate.only = false",
            20,
        ),
        ("hive.optimize.cte.materialize.threshold = -1", 30),
    ] {
        assert_eq!(
            (
                session
                    .one(&format!("SET {setting}; {query}"))
                    .await
                    .as_str(),
                for_data(&place).len()
            ),
            ("190 | 0", reads),
            "{setting}"
        );
    }
}

#[tokio::test]
async fn compacted_files_are_not_read_and_a_bad_one_fails_only_its_queries() {
    let (place, session) = hundred_files().await;
    place
        .write("t/day=9/bad.json", "{\"id\": 1}\n{\"id\": \"x\"}")
        .await;
    assert_eq!(
        session
            .one("ALTER TABLE t REFRESH METADATA; CALL system.rewrite_data_files(table => 't')")
            .await,
        "100 | 1 | 2278 | 1 | 0"
    );
    assert_mentions(session.take_notices(), &["1 of the files", "bad.json"]);
    for_data(&place);
    assert_eq!(
        (
            session
                .one("SELECT sum(id) FROM t WHERE day < 9")
                .await
                .as_str(),
            for_data(&place).len()
        ),
        ("80190", 0)
    );
    assert_mentions(
        session.error("SELECT sum(id) FROM t").await,
        &["bad.json", "line 2"],
    );
}
