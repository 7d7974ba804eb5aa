//! Maintenance changes no answer and no source, and really frees space.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use datafusion_mct::{Error, ErrorKind};
use futures::TryStreamExt;
use itertools::Itertools;
use mct_tests::{Dialect, Fault};
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::prelude::*;

use crate::faults::connect;
use crate::support::{CACHED, Place, TestClock, assert_mentions, files_below, lines};

const QUERY: &str = "SELECT id, p, regexp_replace(input_file_name(), '.*/t/', '') FROM t";
const MAINTENANCE: [&str; 6] = [
    "ANALYZE TABLE t COMPUTE STATISTICS",
    "CALL system.rewrite_data_files(table => 't', options => map('min-input-files', 2))",
    "CALL system.rewrite_data_files(table => 't', sort_order => 'id DESC', where => 'p = 1', options => map('rewrite-all', true, 'target-file-size-bytes', 100))",
    "CALL system.rewrite_manifests(table => 't', options => map('rewrite-all', true, 'target-file-size-bytes', 2500))",
    "CALL system.expire_snapshots(table => 't', older_than => '2999-01-01', retain_last => 3)",
    "CALL system.remove_orphan_files(table => 't', older_than => '2999-01-01')",
];

/// Each file's ids.
type Files = BTreeMap<String, Vec<u32>>;

fn rows_of(files: &Files) -> Vec<String> {
    files
        .iter()
        .flat_map(|(key, ids)| {
            ids.iter()
                .map(move |id| format!("{id} | {} | {key}", &key[2..3]))
        })
        .sorted()
        .collect()
}

fn content_of(ids: &[u32]) -> String {
    ids.iter().join("\n") + "\n"
}

/// An answer is its snapshot's. A query may fail only for a source that has changed since, or a snapshot that has expired.
fn check(
    answer: Result<Vec<String>, Error>,
    snapshot: &Files,
    sources: &Files,
    may_expire: bool,
    context: &str,
) {
    match answer {
        Ok(rows) => assert_eq!(
            rows.into_iter().sorted().collect_vec(),
            rows_of(snapshot),
            "{context}"
        ),
        Err(error) if error.kind() == ErrorKind::Stale => {
            assert!(
                snapshot
                    .iter()
                    .any(|(key, ids)| sources.get(key) != Some(ids)),
                "{context}: {error}"
            )
        }
        Err(error) => assert!(
            may_expire && error.to_string().contains("expired"),
            "{context}: {error}"
        ),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_interleaving_agrees_with_a_model() {
    for seed in 0..6 {
        let (memory, random, grace) = (
            Arc::new(InMemory::new()),
            &mut StdRng::seed_from_u64(seed),
            [0, 86_400][seed as usize % 2],
        );
        let ((reader, _), (first, faults), (second, _)) = (
            connect(&memory).await,
            connect(&memory).await,
            connect(&memory).await,
        );
        let properties = format!(
            "TBLPROPERTIES ('metadata.cache.mode' = 'manual', 'metadata.retention.grace.seconds' = {grace})"
        );
        reader
            .run(&format!(
                "CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (p INT) STORED AS CSV LOCATION '$DATA/t' {properties}"
            ))
            .await;
        let (mut sources, mut snapshot, mut next_id, mut planned) =
            (Files::new(), Files::new(), 0, Vec::new());
        for step in 0..70 {
            let context = format!("seed {seed}, step {step}");
            for _ in 0..random.random_range(0..4) {
                let key = format!(
                    "p={}/{}",
                    random.random_range(0..3),
                    random.random_range(0..9)
                );
                let path = format!("data/t/{key}").into();
                if random.random_bool(0.25) {
                    sources.remove(&key);
                    memory.delete(&path).await.unwrap();
                } else {
                    let ids = (next_id..next_id + random.random_range(1..4)).collect_vec();
                    next_id += 3;
                    memory.put(&path, content_of(&ids).into()).await.unwrap();
                    sources.insert(key, ids);
                }
            }
            // Two statements side by side, of which the first may meet a fault.
            let refreshes = random.random_bool(0.6);
            let statement = if refreshes {
                "ALTER TABLE t REFRESH METADATA"
            } else {
                MAINTENANCE.choose(random).unwrap()
            };
            let fault = random.random_bool(0.4).then(|| Fault {
                call: random.random_range(0..30),
                takes_effect: random.random(),
                is_fatal: random.random(),
            });
            faults.arm(fault);
            let (outcome, other) = tokio::join!(
                first.try_run(statement),
                second.try_run(MAINTENANCE.choose(random).unwrap())
            );
            let is_excused = |error: &Error| grace == 0 && error.kind() == ErrorKind::Conflict;
            assert!(
                other.as_ref().err().is_none_or(is_excused)
                    && (fault.is_some() || outcome.as_ref().err().is_none_or(is_excused)),
                "{context}: {outcome:?}, {other:?}"
            );

            let listed = reader.sorted("SELECT key, etag FROM mct_files('t')").await;
            let stored: Vec<_> = memory
                .list(Some(&"data/t".into()))
                .try_collect()
                .await
                .unwrap();
            let is_current = listed
                == stored
                    .iter()
                    .map(|meta| {
                        format!(
                            "{} | {}",
                            &meta.location.as_ref()[7..],
                            meta.e_tag.as_ref().unwrap()
                        )
                    })
                    .sorted()
                    .collect_vec();
            assert!(is_current || !refreshes || outcome.is_err(), "{context}");
            if is_current {
                snapshot = sources.clone();
            }
            check(
                reader.try_run(QUERY).await,
                &snapshot,
                &sources,
                false,
                &context,
            );
            // A long-running reader: planned now, and run some steps later.
            planned.push((
                reader
                    .mct
                    .sql(QUERY)
                    .await
                    .unwrap()
                    .create_physical_plan()
                    .await
                    .unwrap(),
                snapshot.clone(),
            ));
            if planned.len() > 3 {
                let (plan, then) = planned.remove(random.random_range(0..planned.len()));
                let answer =
                    datafusion::physical_plan::collect(plan, reader.mct.session().task_ctx()).await;
                check(
                    answer.map(|batches| lines(&batches)).map_err(Error::from),
                    &then,
                    &sources,
                    grace == 0,
                    &context,
                );
            }
            assert_eq!(stored.len(), sources.len(), "{context}");
            for (key, ids) in &sources {
                assert_eq!(
                    memory
                        .get(&format!("data/t/{key}").into())
                        .await
                        .unwrap()
                        .bytes()
                        .await
                        .unwrap(),
                    content_of(ids),
                    "{context}"
                );
            }
        }
    }
}

#[tokio::test]
async fn deleted_data_and_orphans_leave_the_warehouse_after_the_grace_period() {
    let (place, clock) = (Place::on_disk(), TestClock::at(Utc::now()));
    for file in 0..6 {
        place
            .write(&format!("t/{file}"), format!("z-row-{file}"))
            .await;
    }
    let session = clock.session(&place).await;
    session.run(&format!("CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}; ALTER TABLE t REFRESH METADATA; CALL system.rewrite_data_files('t')")).await;
    let is_stored = |text: &str| {
        files_below(&place.path("warehouse"))
            .values()
            .any(|content| String::from_utf8_lossy(content).contains(text))
    };
    let cache = std::fs::read_dir(place.path("warehouse/_caches"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    std::fs::write(cache.join("copies/stray.parquet"), "an orphan").unwrap();
    place.set("t/5", None).await;
    let sweep = "CALL system.expire_snapshots('t', '2999-01-01'); CALL system.remove_orphan_files('t', '2999-01-01')";
    session
        .run(&format!("ALTER TABLE t REFRESH METADATA; {sweep}"))
        .await;
    assert!(is_stored("z-row-5") && is_stored("an orphan"));

    clock.advance(TimeDelta::hours(25));
    assert_mentions(
        session
            .one("CALL system.remove_orphan_files('t', '2999-01-01', true)")
            .await,
        &["stray.parquet"],
    );
    assert!(is_stored("an orphan"));
    session.run(sweep).await;
    assert!(!is_stored("z-row-5") && !is_stored("an orphan"));
    assert_eq!(
        session.one("SELECT count(*), max(s) FROM t").await,
        "5 | z-row-4"
    );
}

/// The benchmark does the same with a million files and 200 commits a day.
#[tokio::test(flavor = "multi_thread")]
async fn upkeep_levels_metadata_off_and_keeps_opening_cheap() {
    let (place, clock) = (
        Place::on_mock(Dialect::S3).await,
        TestClock::at(Utc::now() - TimeDelta::days(30)),
    );
    let (session, mut sizes) = (clock.session(&place).await, Vec::new());
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t (id INT) LOCATION '$DATA/t' {CACHED}"
        ))
        .await;
    for commit in 0..24 * 8 {
        place
            .write(&format!("t/{}", commit * 7919 % 1000), "1")
            .await;
        clock.advance(TimeDelta::hours(3));
        session.run("ALTER TABLE t REFRESH METADATA").await;
        sizes.push(place.mock().contents("b/warehouse/_caches").len());
    }
    assert!(sizes[24 * 8 - 1] <= sizes[10 * 8] * 5 / 4, "{sizes:?}");
    place.mock().take_requests();
    assert_mentions(
        clock
            .session(&place)
            .await
            .one("EXPLAIN SELECT * FROM t")
            .await,
        &["files=192"],
    );
    assert!(place.mock().take_requests().len() <= 10);
    assert_eq!(session.take_notices(), "");
}
