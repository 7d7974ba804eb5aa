//! Plans through `datafusion-proto`, into sessions that know nothing of the table.

use std::sync::Arc;

use datafusion::physical_plan::{ExecutionPlanProperties, collect, common};
use datafusion::prelude::col;
use datafusion_mct::{CompactOptions, ManifestTableCodec};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use itertools::Itertools;

use super::{cached_config, open, plain_config, rows, session, write_ids};
use crate::support::{Place, lines};

#[tokio::test(flavor = "multi_thread")]
async fn logical_and_physical_plans_run_elsewhere() {
    let place = Place::on_disk();
    write_ids(&place, 0..20).await;
    let codec = ManifestTableCodec::new();
    for config in [plain_config(&place), cached_config(&place)] {
        let here = session();
        open(
            &here,
            config.with_file_sort_order(vec![vec![col("id").sort(true, false)]]),
        )
        .await;
        for query in [
            "SELECT day, sum(id) FROM t WHERE day > 0 AND id > 3 GROUP BY 1 ORDER BY 1",
            "SELECT id FROM t ORDER BY id",
        ] {
            let expected = rows(&here, query).await;
            let frame = here.sql(query).await.unwrap();
            let there = session();

            let bytes =
                logical_plan_to_bytes_with_extension_codec(frame.logical_plan(), &codec).unwrap();
            let plan =
                logical_plan_from_bytes_with_extension_codec(&bytes, &there.task_ctx(), &codec)
                    .unwrap();
            assert_eq!(
                lines(
                    &there
                        .execute_logical_plan(plan)
                        .await
                        .unwrap()
                        .collect()
                        .await
                        .unwrap()
                ),
                expected
            );

            let bytes = physical_plan_to_bytes_with_extension_codec(
                frame.create_physical_plan().await.unwrap(),
                &codec,
            )
            .unwrap();
            let plan =
                physical_plan_from_bytes_with_extension_codec(&bytes, &there.task_ctx(), &codec)
                    .unwrap();
            assert_eq!(
                lines(&collect(plan, there.task_ctx()).await.unwrap()),
                expected
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_partition_can_run_in_a_process_of_its_own() {
    let place = Place::on_disk();
    write_ids(&place, 0..300).await;
    let expected = (0..300).map(|id| id.to_string()).sorted().collect_vec();
    let here = session();
    for (config, compacts) in [
        (plain_config(&place), false),
        (cached_config(&place), false),
        (cached_config(&place), true),
    ] {
        let table = open(&here, config).await;
        if compacts {
            let options = CompactOptions {
                filter: Some(col("day").eq(datafusion::prelude::lit(0))),
                ..CompactOptions::default()
            };
            table.compact(&here.state(), options).await.unwrap();
        }
        let plan = here
            .sql("SELECT id FROM t")
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        assert_eq!(plan.output_partitioning().partition_count(), 3);
        let bytes =
            physical_plan_to_bytes_with_extension_codec(plan, &ManifestTableCodec::new()).unwrap();
        let mut found = Vec::new();
        for partition in 0..3 {
            let there = session().task_ctx();
            let plan = physical_plan_from_bytes_with_extension_codec(
                &bytes,
                &there,
                &ManifestTableCodec::new(),
            )
            .unwrap();
            found.extend(lines(
                &common::collect(plan.execute(partition, there).unwrap())
                    .await
                    .unwrap(),
            ));
        }
        assert_eq!(found.into_iter().sorted().collect_vec(), expected);
    }
}

#[tokio::test]
async fn an_insert_runs_elsewhere() {
    let place = Place::on_disk();
    write_ids(&place, 0..3).await;
    let here = session();
    open(&here, cached_config(&place)).await;
    let codec = ManifestTableCodec::new();
    let plan = here
        .sql("INSERT INTO t SELECT id + 10, day FROM t")
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let bytes = physical_plan_to_bytes_with_extension_codec(plan, &codec).unwrap();
    let there = session().task_ctx();
    let plan = physical_plan_from_bytes_with_extension_codec(&bytes, &there, &codec).unwrap();
    collect(plan, Arc::clone(&there)).await.unwrap();
    assert_eq!(rows(&here, "SELECT sum(id) FROM t").await, ["36"]);
}
