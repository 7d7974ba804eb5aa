//! Queries on three worker processes.

use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_mct::Cluster;
use itertools::Itertools;
use mct_tests::Dialect;

use crate::shell::Service;
use crate::support::{CACHED, Place, Session, assert_mentions, eventually};

const SECRET: &str = "a shared sécret";

/// Each has an access key of its own, by which the mock tells their requests apart.
fn workers(place: &Place, arguments: &[&str]) -> (Vec<Service>, Cluster) {
    let start = |number| {
        let mut command = place.shell();
        command
            .args(["worker", "--listen", "127.0.0.1:0"])
            .args(arguments)
            .env("MCT_WORKER_SECRET", SECRET)
            .env("AWS_ACCESS_KEY_ID", format!("worker{number}"));
        Service::start(&mut command, "listening on ")
    };
    let workers = (0..3).map(start).collect_vec();
    let cluster = Cluster::new(workers.iter().map(|worker| worker.1.clone())).secret(SECRET);
    (workers, cluster)
}

async fn coordinator(place: &Place, cluster: &Cluster) -> Session {
    Session::open(
        place.builder().cluster(cluster.clone()),
        SessionContext::new(),
        &place.root,
    )
    .await
}

async fn many_files(files: usize) -> Place {
    let place = Place::on_mock(Dialect::S3).await;
    place.mock().fill(
        (0..files).map(|file| format!("b/data/t/p={}/{file}", file % 3)),
        "1",
    );
    let table = "(n INT) PARTITIONED BY (p INT) LOCATION '$DATA/t'";
    place.session().await.run(&format!("CREATE EXTERNAL TABLE plain {table}; CREATE EXTERNAL TABLE t {table} {CACHED}; ALTER TABLE t REFRESH METADATA")).await;
    place
}

fn reads(place: &Place) -> Vec<mct_tests::Request> {
    place
        .mock()
        .take_requests()
        .into_iter()
        .filter(|request| request.verb == "GET" && request.path.contains("/t/p="))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sql_suite_gives_the_same_answers() {
    let home = Place::on_disk();
    let (_workers, cluster) = workers(&home, &[]);
    crate::sql::run_all(async || Place::on_disk(), Some(cluster)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_files_give_one_answer_and_not_one_for_each_worker() {
    let place = many_files(6).await;
    let (_workers, cluster) = workers(&place, &[]);
    for partitions in [1, 2] {
        let session = coordinator(&place, &cluster).await;
        session
            .run(&format!(
                "SET datafusion.execution.target_partitions = {partitions}"
            ))
            .await;
        for (query, answer) in [
            (
                "SELECT count(*) FROM (SELECT * FROM t ORDER BY p LIMIT 1)",
                "1",
            ),
            ("SELECT count(*) FROM (SELECT * FROM plain LIMIT 2)", "2"),
            (
                "SELECT max(r) FROM (SELECT row_number() OVER (ORDER BY p) r FROM t)",
                "6",
            ),
            (
                "SELECT max(r) FROM (SELECT row_number() OVER (PARTITION BY k ORDER BY p) r FROM (SELECT 2 k, p FROM t))",
                "6",
            ),
            (
                "SELECT max(r) FROM (SELECT row_number() OVER (PARTITION BY 1 ORDER BY p) r FROM t)",
                "6",
            ),
            (
                "SELECT max(r) FROM (SELECT count(*) OVER (PARTITION BY p ORDER BY n) r FROM t WHERE p = 1)",
                "2",
            ),
            (
                "SELECT count(*) FROM (SELECT n FROM t UNION ALL SELECT value FROM range(4))",
                "10",
            ),
        ] {
            reads(&place);
            assert_eq!(session.one(query).await, answer, "{query}");
            assert!(
                reads(&place)
                    .iter()
                    .all(|request| request.caller.starts_with("worker")),
                "{query}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_worker_reads_and_no_file_is_read_twice() {
    let place = many_files(300).await;
    let (_workers, cluster) = workers(&place, &[]);
    let session = coordinator(&place, &cluster).await;
    for query in [
        "SELECT sum(n) FROM t",
        "SELECT sum(n) FROM plain",
        "WITH c AS (SELECT p, sum(n) AS s FROM t GROUP BY p) SELECT sum(a.s) FROM c a JOIN c b USING (p)",
        "CREATE TEMPORARY TABLE days AS VALUES (0), (1), (2); SELECT sum(n) FROM t JOIN days ON p = column1",
        "CREATE TABLE copied AS SELECT * FROM t; SELECT sum(n) FROM copied",
    ] {
        assert_eq!(session.one(query).await, "300", "{query}");
        let reads = reads(&place);
        assert!(
            reads.iter().map(|request| &request.path).all_unique(),
            "{query}"
        );
        let shares = reads
            .iter()
            .map(|request| request.caller.as_str())
            .counts()
            .into_iter()
            .sorted()
            .collect_vec();
        assert_eq!(
            shares,
            [("worker0", 100), ("worker1", 100), ("worker2", 100)],
            "{query}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_worker_fails_its_query_and_a_cancelled_query_stops() {
    let place = many_files(3000).await;
    let (mut workers, cluster) = workers(&place, &[]);
    let session = coordinator(&place, &cluster).await;
    place
        .mock()
        .behave(|behaviour| behaviour.latency.read = Duration::from_millis(50));
    session.run("SET mct.max_requests = 2").await;
    let under_way = async || {
        let mut callers = Vec::new();
        eventually(async || {
            callers.extend(reads(&place).into_iter().map(|request| request.caller));
            callers.iter().unique().count() == 3
        })
        .await;
    };

    tokio::select! { _ = session.run("SELECT sum(n) FROM t") => panic!("it should still be running"), () = under_way() => {} }
    let mut after_cancelling = 0;
    eventually(async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let more = reads(&place).len();
        after_cancelling += more;
        more == 0
    })
    .await;
    assert!(after_cancelling < 1500);

    let (victim, address) = (&mut workers[1], cluster.clone());
    let (error, ()) = tokio::join!(session.error("SELECT sum(n) FROM t"), async {
        under_way().await;
        victim.0.kill().unwrap();
    });
    assert_mentions(error, &["the worker", &victim.1]);
    place
        .mock()
        .behave(|behaviour| behaviour.latency.read = Duration::ZERO);
    for session in [session, coordinator(&place, &address).await] {
        assert_eq!(
            session
                .one("SET mct.max_requests = 64; SELECT sum(n) FROM t")
                .await,
            "3000"
        );
        assert_mentions(session.take_notices(), &["Running without", &victim.1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_check_the_secret_and_serve_tls() {
    let place = many_files(30).await;
    let pem = |name: &str| {
        crate::support::repository()
            .join("testdata/tls")
            .join(name)
            .display()
            .to_string()
    };
    let (workers, cluster) = workers(
        &place,
        &[
            "--tls-cert",
            &pem("worker.pem"),
            "--tls-key",
            &pem("worker.key"),
            "--tls-ca",
            &pem("authority.pem"),
        ],
    );
    let (secure, query) = (
        cluster
            .clone()
            .tls(std::fs::read(pem("authority.pem")).unwrap()),
        "SELECT p, sum(n) FROM t GROUP BY p",
    );
    assert_eq!(
        coordinator(&place, &secure).await.sorted(query).await,
        ["0 | 10", "1 | 10", "2 | 10"]
    );
    assert_mentions(
        coordinator(&place, &secure.secret("another"))
            .await
            .error(query)
            .await,
        &[&workers[0].1, "secret"],
    );
    assert_mentions(
        coordinator(&place, &cluster).await.error(query).await,
        &["no worker can be reached", &workers[2].1],
    );

    let unguarded = place
        .shell()
        .args(["worker", "--listen", "0.0.0.0:0"])
        .output()
        .unwrap();
    assert_mentions(
        String::from_utf8_lossy(&unguarded.stderr),
        &["needs a shared secret"],
    );
}
