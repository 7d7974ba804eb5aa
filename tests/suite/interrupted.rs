//! Folders that an overwrite left when it was killed just past its commit point.

use std::sync::Arc;

use mct_tests::Fault;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::faults::{connect, keys, observe};
use crate::support::{CACHED, Place, files_below, repository};

const TABLE: &str = "CREATE EXTERNAL TABLE t (n INT) STORED AS CSV LOCATION '$DATA/t'";

/// The table had 1 in another engine's file `old`, and 2 in one of ours. It has 3 now, and both files are still there.
async fn killed_past_the_commit() -> Arc<InMemory> {
    let start = Arc::new(InMemory::new());
    start.put(&"data/t/old".into(), "1".into()).await.unwrap();
    connect(&start)
        .await
        .0
        .run(&format!("{TABLE}; INSERT INTO t VALUES (2)"))
        .await;
    for call in 0.. {
        let memory = Arc::new(start.fork());
        let (session, store) = connect(&memory).await;
        store.arm(Some(Fault {
            call,
            takes_effect: false,
            is_fatal: true,
        }));
        _ = session.try_run("INSERT OVERWRITE TABLE t VALUES (3)").await;
        if observe(&memory, &["SELECT n FROM t"]).await == ["3"] {
            assert!(memory.head(&"data/t/old".into()).await.is_ok());
            return memory;
        }
    }
    unreachable!()
}

/// Once the next write has ended, other engines see the same rows, and nothing else.
async fn assert_ends_clean(place: &Place) {
    let session = place.session().await;
    assert_eq!(
        session.run(&format!("{TABLE}; SELECT n FROM t")).await,
        ["3"]
    );
    assert_eq!(
        session
            .sorted("INSERT INTO t VALUES (4); SELECT n FROM t")
            .await,
        ["3", "4"]
    );
    let (data, others): (Vec<_>, Vec<_>) = files_below(&place.path("data/t"))
        .into_iter()
        .partition(|(key, _)| key.starts_with("part-"));
    assert_eq!(data.len(), 2);
    assert!(
        others
            .iter()
            .all(|(key, content)| content.is_empty() && !key.ends_with(".json")),
        "{others:?}"
    );
}

#[tokio::test]
async fn replaced_rows_stay_away_in_a_copy_of_the_folder() {
    let memory = killed_past_the_commit().await;
    let copy = Place::on_disk();
    for key in keys(&memory, "data").await {
        let content = memory
            .get(&key.as_str().into())
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap();
        copy.write(key.trim_start_matches("data/"), content).await;
    }
    assert_ends_clean(&copy).await;
}

#[tokio::test]
async fn a_new_file_under_a_replaced_name_counts() {
    let memory = killed_past_the_commit().await;
    memory.put(&"data/t/old".into(), "5".into()).await.unwrap();
    assert_eq!(
        observe(
            &memory,
            &[
                "SELECT n FROM t",
                "INSERT INTO t VALUES (4); SELECT n FROM t"
            ]
        )
        .await,
        ["3, 5", "3, 4, 5"]
    );
}

/// See `testdata/README.md`.
#[tokio::test]
async fn what_format_1_left_opens_and_is_migrated() {
    for folder in ["committed", "publishing"] {
        let place = Place::on_disk();
        for (key, content) in files_below(
            &repository()
                .join("testdata/format-1-interrupted")
                .join(folder),
        ) {
            place.write(&format!("t/{key}"), content).await;
        }
        assert_ends_clean(&place).await;
    }
}

#[tokio::test]
async fn a_replaced_file_stays_replaced_when_its_permissions_or_links_change() {
    let place = Place::on_disk();
    place.write("t/old", "1").await;
    let session = place.session().await;
    let listed = format!(
        "CREATE EXTERNAL TABLE c (n INT) LOCATION '$DATA/t' {CACHED}; ALTER TABLE c REFRESH METADATA"
    );
    let etag = session
        .one(&format!("{listed}; SELECT etag FROM mct_files('c')"))
        .await;
    session
        .run(&format!("{TABLE}; INSERT INTO t VALUES (3); DROP TABLE t"))
        .await;
    let committed = serde_json::json!({"committed": {"removed": {"old": etag}, "folders": [""]}});
    let record =
        serde_json::json!({"format_version": 2, "write": "killed", "step": committed, "nonce": ""});
    place
        .write("t/_mct/commits/000000000004", record.to_string())
        .await;
    std::fs::hard_link(place.path("data/t/old"), place.path("backup")).unwrap();
    assert_ends_clean(&place).await;
}

#[tokio::test]
async fn the_next_write_deletes_what_a_killed_one_staged_on_a_disk() {
    let place = Place::on_disk();
    for write in ["killed", "alive"] {
        place.write(&format!("t/_mct/staging/{write}/0"), "1").await;
    }
    let alive = std::fs::File::open(place.path("data/t/_mct/staging/alive")).unwrap();
    alive.lock().unwrap();
    place
        .session()
        .await
        .run(&format!("{TABLE}; INSERT INTO t VALUES (3)"))
        .await;
    assert!(!place.path("data/t/_mct/staging/killed/0").exists());
    assert!(place.path("data/t/_mct/staging/alive/0").exists());
}
