//! The parallel listing finds what a serial one would, and refreshes write little.

use std::collections::BTreeSet;

use itertools::Itertools;
use mct_tests::Dialect;
use rand::prelude::*;

use crate::support::{CACHED, Place, assert_mentions, files_below};

fn random_keys(random: &mut StdRng, count: usize) -> BTreeSet<String> {
    let alphabets = [
        "0123456789",
        "0123456789abcdef-",
        "ab/",
        "杭州北京上海\u{10ffff}é/",
        " !&<>+%=~zZ0/",
        "9",
    ]
    .map(|text| text.chars().collect_vec());
    let families = (0..random.random_range(1..4))
        .map(|_| {
            (
                "shared-prefix/".repeat(random.random_range(0..3)),
                alphabets.choose(random).unwrap(),
            )
        })
        .collect_vec();
    let key = |_| {
        // Most keys come from the first family.
        let (prefix, alphabet) = if random.random_bool(0.8) {
            &families[0]
        } else {
            families.choose(random).unwrap()
        };
        format!(
            "{prefix}k{}x",
            (0..random.random_range(0..12))
                .map(|_| alphabet.choose(random).unwrap())
                .collect::<String>()
        )
    };
    (0..count).map(key).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn any_keys_are_listed_once_each_whatever_the_pages() {
    for seed in 0..40 {
        let (place, random) = (
            Place::on_mock([Dialect::S3, Dialect::Azure][seed as usize % 2]).await,
            &mut StdRng::seed_from_u64(seed),
        );
        let session = place.session().await;
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}"
            ))
            .await;
        place
            .mock()
            .behave(|behaviour| behaviour.ragged_pages = Some([3, 20, 200][seed as usize % 3]));
        let mut keys = BTreeSet::new();
        // The second round takes its ranges from the first one's manifest.
        for count in [if seed < 8 { 1500 } else { 200 }, 100] {
            keys.extend(random_keys(random, count));
            place.mock().fill(
                keys.iter()
                    .map(|key| format!("b/data/t/{key}"))
                    .chain(["b/data/t0".into(), "b/data/t.".into()]),
                "x",
            );
            let listed = session
                .sorted("ALTER TABLE t REFRESH METADATA; SELECT key FROM mct_files('t')")
                .await;
            assert_eq!(listed, keys.iter().cloned().collect_vec(), "seed {seed}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_walk_finds_every_file_and_refreshes_follow_changes() {
    let (place, random) = (Place::on_disk(), &mut StdRng::seed_from_u64(1));
    let key = |random: &mut StdRng| {
        (0..random.random_range(1..4))
            .map(|_| ["a", "a-b", "a0", "b#1", "杭"].choose(random).unwrap())
            .join("/")
            + &format!(".{}", random.random_range(0..200))
    };
    let (session, mut keys) = (place.session().await, BTreeSet::new());
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}"
        ))
        .await;
    assert_mentions(
        session.error("ALTER TABLE t REFRESH METADATA").await,
        &["does not exist"],
    );
    for count in [6000, 50, 50] {
        for key in (0..count).map(|_| key(random)).collect_vec() {
            let exists = keys.insert(key.clone()) || !keys.remove(&key);
            place
                .set(&format!("t/{key}"), exists.then(|| "x".into()))
                .await;
        }
        assert_eq!(
            session
                .sorted("ALTER TABLE t REFRESH METADATA; SELECT key FROM mct_files('t')")
                .await,
            keys.iter().cloned().collect_vec()
        );
    }
    std::os::unix::fs::symlink(place.path("data/t"), place.path("data/t/a/loop")).unwrap();
    assert_mentions(
        session.error("ALTER TABLE t REFRESH METADATA").await,
        &["a/loop", "symbolic link"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_table_lists_within_twice_the_pages_and_grows_by_small_chunks() {
    const FILES: usize = 150_000;
    let (place, random) = (
        Place::on_mock(Dialect::S3).await,
        &mut StdRng::seed_from_u64(2),
    );
    let mut add = |count| {
        place.mock().fill(
            (0..count)
                .map(|_| format!("b/data/t/{:032x}", random.random::<u128>()))
                .collect_vec(),
            "x",
        )
    };
    let manifest_bytes = || {
        place
            .mock()
            .contents("b/warehouse/_caches")
            .values()
            .map(|content| content.len())
            .sum::<usize>()
    };
    add(FILES);
    let session = place.session().await;
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}"
        ))
        .await;
    place.mock().take_requests();
    session.run("ALTER TABLE t REFRESH METADATA").await;
    assert!(place.mock().take_listings("b/data").len() <= 2 * FILES / 1000);
    assert!(
        session
            .take_events()
            .iter()
            .any(|event| matches!(event, datafusion_mct::Event::Progress { done, .. } if *done == FILES as u64))
    );

    let before = manifest_bytes();
    add(100);
    assert_mentions(
        session.one("ALTER TABLE t REFRESH METADATA").await,
        &["| 100 | 0 | 0 |"],
    );
    assert!(manifest_bytes() - before < before / 100);
    session
        .run("CALL system.rewrite_manifests(table => 't', options => map('rewrite-all', true))")
        .await;
    assert_eq!(
        session
            .one("SELECT count(DISTINCT key), count(*) FROM mct_files('t')")
            .await,
        "150100 | 150100"
    );
}

#[tokio::test]
async fn another_warehouse_is_not_data_and_ours_is_refused() {
    let place = Place::on_disk();
    place.write("t/a", "1").await;
    assert!(
        place
            .shell()
            .args([
                "--warehouse",
                "data/t/other",
                "-c",
                "CREATE TABLE m AS SELECT 1 AS a"
            ])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(files_below(&place.path("data/t/other")).len() > 2);
    let session = place.session().await;
    assert_eq!(
        session
            .one("CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t'; SELECT * FROM t")
            .await,
        "1"
    );
    for location in ["$DATA/..", "$DATA/../warehouse/x"] {
        assert_mentions(
            session
                .error(&format!(
                    "CREATE EXTERNAL TABLE u (s STRING) LOCATION '{location}'"
                ))
                .await,
            &["the warehouse"],
        );
    }
}
