//! Shared CTEs and temporary tables beyond the memory limit.

use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;

use crate::support::{Place, Session, eventually, files_below};

const LIMIT: usize = 16 << 20;
/// More than four times the limit.
const ROWS: &str = "SELECT value AS id, repeat('x', 200) || value AS filler FROM range(330000)";

async fn limited(place: &Place) -> Session {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(LIMIT)))
        .with_temp_file_path(place.path("spill"))
        .with_max_spill_merge_fan_in(2);
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(512)
        .with_sort_spill_reservation_bytes(LIMIT / 32);
    Session::open(
        place.builder(),
        SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap()),
        &place.root,
    )
    .await
}

async fn assert_freed(place: &Place, session: &Session) {
    eventually(async || {
        session.mct.session().runtime_env().memory_pool.reserved() == 0
            && files_below(&place.path("spill")).is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_cte_joins_itself_and_is_freed() {
    let place = Place::on_disk();
    let session = limited(&place).await;
    let join = format!(
        "WITH c AS MATERIALIZED ({ROWS}) SELECT count(*) FROM c a JOIN c b ON a.id = b.id WHERE a.filler >= b.filler"
    );
    assert_eq!(session.one(&join).await, "330000");
    assert_freed(&place, &session).await;

    let union =
        format!("WITH c AS MATERIALIZED ({ROWS}) SELECT * FROM c UNION ALL SELECT * FROM c");
    let mut rows = session
        .mct
        .sql(&union)
        .await
        .unwrap()
        .execute_stream()
        .await
        .unwrap();
    rows.next().await.unwrap().unwrap();
    assert!(!files_below(&place.path("spill")).is_empty());
    drop(rows);
    assert_freed(&place, &session).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporary_table_spills_and_leaves_no_files() {
    let place = Place::on_disk();
    let session = limited(&place).await;
    assert_eq!(
        session
            .one(&format!(
                "CREATE TEMPORARY TABLE t AS {ROWS}; SELECT count(*), max(length(filler)) FROM t"
            ))
            .await,
        "330000 | 206"
    );
    assert!(!files_below(&place.path("spill")).is_empty());
    drop(session);
    assert_eq!(files_below(place.scratch.path()).len(), 0);
}
