//! One statement is held at each of its storage calls while another runs.

use std::future::ready;
use std::sync::Arc;

use datafusion_mct::Error;
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::faults::{connect, keys, observe};
use crate::support::CACHED;

/// What the held statement gave, whether the other work succeeded, and the store.
type Outcome = (Result<Vec<String>, Error>, bool, Arc<InMemory>);

pub async fn interleave(start: &InMemory, held: &str, other: &str) -> Vec<Outcome> {
    interleave_with(start, held, async |memory| {
        connect(memory).await.0.try_run(other).await.is_ok()
    })
    .await
}

/// One outcome for each call of the held statement.
pub async fn interleave_with(
    start: &InMemory,
    held: &str,
    other: impl AsyncFn(&Arc<InMemory>) -> bool,
) -> Vec<Outcome> {
    let at = async |call| {
        let memory = Arc::new(start.fork());
        let (session, store) = connect(&memory).await;
        store.arm(None);
        store.hold_from(Some(call));
        let mut first = std::pin::pin!(session.try_run(held));
        tokio::select! { biased; _ = &mut first => return None, () = store.reach(call) => {} }
        let second = other(&memory).await;
        store.hold_from(None);
        Some((first.await, second, memory))
    };
    // Side by side, because each writer that is held makes the next one wait for seconds.
    let outcomes = stream::iter(0..)
        .map(at)
        .buffered(16)
        .take_while(|outcome| ready(outcome.is_some()));
    let outcomes: Vec<_> = outcomes.filter_map(ready).collect().await;
    assert!(outcomes.len() > 5);
    outcomes
}

#[tokio::test]
async fn a_table_that_is_being_renamed_never_has_two_names_or_loses_its_rows() {
    let start = Arc::new(InMemory::new());
    connect(&start)
        .await
        .0
        .run("CREATE TABLE a AS SELECT 7")
        .await;
    for other in [
        "ALTER TABLE a RENAME TO c",
        "ALTER TABLE a RENAME TO b",
        "DROP TABLE a",
        "ALTER TABLE a ADD COLUMNS (z INT)",
    ] {
        for (renamed, other_ran, memory) in
            interleave(&start, "ALTER TABLE a RENAME TO b", other).await
        {
            let renamed = renamed.is_ok();
            let seen = observe(
                &memory,
                &[
                    "SELECT _c0 FROM a",
                    "SELECT _c0 FROM b",
                    "SELECT _c0 FROM c",
                ],
            )
            .await;
            let found = seen.iter().filter(|seen| *seen != "NotFound").collect_vec();
            assert_eq!(
                found,
                vec!["7"; usize::from(!(other_ran && other.starts_with("DROP")))],
                "{other}: {seen:?}"
            );
            assert!(
                (renamed || other_ran) && (!renamed || seen[1] == "7"),
                "{other}: {renamed}, {other_ran}, {seen:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_table_that_was_dropped_meanwhile_gets_no_new_cache() {
    let memory = Arc::new(InMemory::new());
    memory.put(&"data/t/a".into(), "1".into()).await.unwrap();
    let session = connect(&memory).await.0;
    let mode = CACHED.replace(
        "'manual'",
        "'periodic', 'metadata.staleness.seconds' = '60'",
    );
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t' {mode}"
        ))
        .await;
    let query = session.mct.sql("SELECT * FROM t").await.unwrap();
    connect(&memory).await.0.run("DROP TABLE t").await;
    assert!(
        query
            .collect()
            .await
            .unwrap_err()
            .to_string()
            .contains("was dropped")
    );
    assert_eq!(
        keys(&memory, "warehouse/_caches")
            .await
            .iter()
            .filter(|key| key.contains("manifest"))
            .count(),
        0
    );
}
