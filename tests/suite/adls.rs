//! ADLS Gen2, which lists `r=us/` before `r=us-east/`, and its directories among the files.

use std::collections::BTreeSet;

use datafusion::prelude::SessionContext;
use datafusion_mct::Cluster;
use itertools::Itertools;
use mct_tests::Dialect;
use rand::prelude::*;

use crate::mishaps::with_registered_store;
use crate::shell::Service;
use crate::support::{CACHED, Place, Session, assert_mentions};

const REGIONS: [&str; 5] = ["eu", "us", "us-east", "us-east.1", "usa"];

async fn azure(is_hierarchical: bool) -> Place {
    let place = Place::on_mock(Dialect::Azure).await;
    place
        .mock()
        .behave(|behaviour| behaviour.is_hierarchical = is_hierarchical);
    place
}

/// The table `t`, with this many files of one row in each region. No two rows are the same.
async fn regions(place: &Place, files: usize) {
    for (number, (region, file)) in REGIONS.iter().cartesian_product(0..files).enumerate() {
        place
            .write(&format!("t/r={region}/part-{file}"), number.to_string())
            .await;
    }
    place
        .session()
        .await
        .run("CREATE EXTERNAL TABLE t (n INT) PARTITIONED BY (r STRING) LOCATION '$DATA/t'")
        .await;
}

fn random_key(random: &mut StdRng) -> String {
    let folders = (0..random.random_range(0..4))
        .map(|_| *["a/", "a-/", "a-b/", "a b/", "a0/"].choose(random).unwrap());
    format!(
        "{}a{}{}x",
        folders.collect::<String>(),
        ["-", ".", ""].choose(random).unwrap(),
        random.random_range(0..99)
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn every_file_is_listed_once_and_refreshes_find_only_what_changed() {
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        // A registered client doesn't show which kind of account it has, so both are tried.
        let place = azure(seed % 6 != 5).await;
        place
            .session()
            .await
            .run(&format!(
                "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}"
            ))
            .await;
        place.mock().behave(|behaviour| {
            behaviour.ragged_pages = [Some(60), Some(400), None, None][seed as usize % 4]
        });
        let mut keys = BTreeSet::new();
        // Later rounds take their ranges from the manifest.
        for count in [4000, 100, 0] {
            let added = (0..count)
                .map(|_| random_key(random))
                .filter(|key| keys.insert(key.clone()))
                .collect_vec();
            place.mock().fill(
                added
                    .iter()
                    .map(|key| format!("b/data/t/{key}"))
                    .chain(["b/data/t-x/a".into()]),
                "x",
            );
            let session = if seed % 3 == 2 {
                with_registered_store(&place, Dialect::Azure).await
            } else {
                place.session().await
            };
            let changes = session.one("ALTER TABLE t REFRESH METADATA").await;
            assert_mentions(changes, &[&format!("| {} | 0 | 0 |", added.len())]);
            let listed = session.sorted("SELECT key FROM mct_files('t')").await;
            assert_eq!(listed, keys.iter().cloned().collect_vec(), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn partitions_are_read_and_overwritten_wherever_a_page_ends() {
    let place = azure(true).await;
    regions(&place, 3).await;
    let session = place.session().await;
    for most in 1..8 {
        place
            .mock()
            .behave(|behaviour| behaviour.ragged_pages = Some(most));
        assert_eq!(
            session
                .one("SELECT count(DISTINCT n), count(*) FROM t")
                .await,
            "15 | 15"
        );
        assert_eq!(
            session
                .one("SELECT count(*) FROM t WHERE r IN ('us', 'us-east')")
                .await,
            "6"
        );
    }
    session
        .run("INSERT OVERWRITE TABLE t PARTITION (r) VALUES (100, 'us'), (101, 'us-east')")
        .await;
    assert_eq!(
        session
            .one("SELECT count(*), count(*) FILTER (WHERE n >= 100) FROM t")
            .await,
        "11 | 2"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_share_the_files_by_key_range() {
    for is_hierarchical in [true, false] {
        let place = azure(is_hierarchical).await;
        regions(&place, 60).await;
        place
            .mock()
            .behave(|behaviour| behaviour.ragged_pages = Some(40));
        let start = |_| {
            Service::start(
                place.shell().args(["worker", "--listen", "127.0.0.1:0"]),
                "listening on ",
            )
        };
        let workers = (0..4).map(start).collect_vec();
        let cluster = Cluster::new(workers.iter().map(|worker| worker.1.clone()));
        let session = Session::open(
            place.builder().cluster(cluster),
            SessionContext::new(),
            &place.root,
        )
        .await;
        assert_eq!(
            session.one("SELECT count(n), sum(n) FROM t").await,
            "300 | 44850"
        );
        assert_eq!(
            session
                .one("SELECT count(n), sum(n) FROM t WHERE r LIKE 'us%'")
                .await,
            "240 | 43080"
        );
    }
}
