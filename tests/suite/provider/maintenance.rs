//! The manifest of a table that stands alone, and the methods that maintain it.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::physical_plan::collect;
use datafusion::prelude::{col, lit};
use datafusion_mct::{
    CompactOptions, ErrorKind, ExpireOptions, FileFormat, ManifestTable, ManifestTableConfig,
    RemoveOrphansOptions, RewriteManifestsOptions,
};
use mct_tests::Dialect;

use super::{cached_config, explain, open, plain_config, rows, session, write_ids};
use crate::support::{Place, assert_mentions, files_below, lines};

const TOTALS: &str = "SELECT count(*), sum(id) FROM t";

#[tokio::test]
async fn a_manifest_is_filled_once_and_then_never_lists() {
    let place = Place::on_mock(Dialect::S3).await;
    write_ids(&place, 0..6).await;
    let config = ManifestTableConfig::new(format!("{}/data/t", place.root))
        .with_format(FileFormat::Json)
        .with_partition_cols(vec![("day".into(), DataType::UInt8)])
        .with_store_variables(place.variables.clone())
        .with_manifest(format!("{}/manifest", place.root));
    let first = session();
    let table = open(&first, config.clone()).await;
    assert!(!place.mock().take_listings("b/data/t").is_empty());

    write_ids(&place, 6..8).await;
    let second = session();
    open(&second, config).await;
    assert_eq!(rows(&second, TOTALS).await, ["6 | 15"]);
    assert_eq!(place.mock().take_listings("b/data/t"), [""; 0]);

    let report = table
        .refresh_partitions(&first.state(), col("day").eq(lit(0)))
        .await
        .unwrap();
    assert_eq!((report.files, report.added), (7, 1));
    assert_eq!(table.refresh(&first.state()).await.unwrap().added, 1);
    assert_eq!(rows(&second, TOTALS).await, ["8 | 28"]);
    let not_of_keys = table
        .refresh_partitions(&first.state(), col("id").eq(lit(0)))
        .await;
    assert_eq!(not_of_keys.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn each_procedure_is_a_method() {
    let place = Place::on_disk();
    write_ids(&place, 0..9).await;
    let session = session();
    let state = session.state();
    let table = open(
        &session,
        cached_config(&place).with_property("metadata.retention.grace.seconds", "0"),
    )
    .await;
    let first = table.history().await.unwrap().pop().unwrap();
    assert_eq!((first.operation, first.files), ("refresh", 9));

    assert_eq!(
        table
            .analyze_columns(&state, &["id"])
            .await
            .unwrap()
            .files_analyzed,
        9
    );
    write_ids(&place, 9..12).await;
    table.refresh(&state).await.unwrap();
    assert_mentions(
        explain(&session, "SELECT max(id) FROM t").await,
        &["PlaceholderRowExec"],
    );

    for past in [
        table.at_version(first.version).unwrap(),
        table.at_time(first.committed_at).unwrap(),
    ] {
        assert_eq!(
            session
                .read_table(Arc::new(past))
                .unwrap()
                .count()
                .await
                .unwrap(),
            9
        );
    }
    let options = CompactOptions {
        filter: Some(col("day").lt(lit(2))),
        sort_order: vec![col("id").sort(true, true)],
        ..CompactOptions::default()
    };
    assert_eq!(
        table
            .compact(&state, options)
            .await
            .unwrap()
            .rewritten_files,
        8
    );
    let options = RewriteManifestsOptions {
        rewrite_all: true,
        ..RewriteManifestsOptions::default()
    };
    let report = table.rewrite_manifests(options).await.unwrap();
    assert_eq!((report.rewritten_files, report.added_files), (2, 1));

    let older_than = Some(Utc::now() + TimeDelta::hours(1));
    let expired = table
        .expire_snapshots(ExpireOptions {
            older_than,
            ..ExpireOptions::default()
        })
        .await;
    assert!(expired.unwrap().deleted_manifest_files > 0);
    assert_eq!(table.history().await.unwrap().len(), 1);
    std::fs::write(format!("{}/manifest/copies/stray.parquet", place.root), "x").unwrap();
    let orphans = table
        .remove_orphan_files(RemoveOrphansOptions {
            older_than,
            dry_run: false,
        })
        .await;
    assert_eq!(
        orphans.unwrap(),
        [format!("{}/manifest/copies/stray.parquet", place.root)]
    );
    assert_eq!(rows(&session, TOTALS).await, ["12 | 66"]);

    let plain = open(&session, plain_config(&place)).await;
    assert_mentions(plain.refresh(&state).await.unwrap_err(), &["with_manifest"]);
}

#[tokio::test]
async fn the_scans_of_one_statement_see_the_same_files() {
    for is_cached in [false, true] {
        let place = Place::on_disk();
        write_ids(&place, 0..3).await;
        let session = session();
        let table = open(
            &session,
            if is_cached {
                cached_config(&place)
            } else {
                plain_config(&place)
            },
        )
        .await;
        let statement = session.state();
        let first = table.scan(&statement, None, &[], None).await.unwrap();
        write_ids(&place, 3..5).await;
        if is_cached {
            table.refresh(&session.state()).await.unwrap();
        }
        let second = table.scan(&statement, None, &[], None).await.unwrap();
        let of_another = table.scan(&session.state(), None, &[], None).await.unwrap();
        for (scan, expected) in [(first, 3), (second, 3), (of_another, 5)] {
            assert_eq!(
                lines(&collect(scan, session.task_ctx()).await.unwrap()).len(),
                expected
            );
        }
        // Once its plans are gone, a state that is used again sees the table as it is.
        let again = table.scan(&statement, None, &[], None).await.unwrap();
        assert_eq!(
            lines(&collect(again, session.task_ctx()).await.unwrap()).len(),
            5
        );
    }
}

#[tokio::test]
async fn a_write_is_read_back_and_an_overwrite_spares_unseen_files() {
    let place = Place::on_disk();
    write_ids(&place, 0..3).await;
    let session = session();
    let table = open(&session, cached_config(&place)).await;
    rows(
        &session,
        "INSERT INTO t VALUES (10, 1), (20, 7), (30, NULL)",
    )
    .await;
    assert_eq!(rows(&session, TOTALS).await, ["6 | 63"]);
    rows(
        &session,
        "INSERT OVERWRITE t SELECT id * 2, day FROM t WHERE day = 1",
    )
    .await;
    assert_eq!(rows(&session, TOTALS).await, ["6 | 74"]);

    write_ids(&place, 4..5).await;
    let overwrite = session
        .sql("INSERT OVERWRITE t SELECT * FROM t WHERE day = 1")
        .await
        .unwrap();
    assert_mentions(
        overwrite.collect().await.unwrap_err(),
        &["4.json", "ManifestTable::refresh"],
    );

    session
        .register_table("locked", Arc::new(table.read_only()))
        .unwrap();
    let insert = session
        .sql("INSERT INTO locked VALUES (1, 1)")
        .await
        .unwrap();
    assert_mentions(insert.collect().await.unwrap_err(), &["read-only"]);
}

#[tokio::test]
async fn a_manifest_folder_belongs_to_one_table() {
    let place = Place::on_disk();
    write_ids(&place, 0..3).await;
    place.write("mine/copies/precious.parquet", "x").await;
    let session = session();
    open(&session, cached_config(&place)).await;
    let before = files_below(place.scratch.path());
    let elsewhere = ManifestTableConfig::new(place.path("data/mine"))
        .with_format(FileFormat::Json)
        .with_manifest(format!("{}/manifest", place.root));
    let refused = [
        (elsewhere, "location is"),
        (
            cached_config(&place).with_file_extension(".json"),
            "file extension",
        ),
        (
            cached_config(&place).with_partition_cols(Vec::new()),
            "partition keys",
        ),
        (
            plain_config(&place).with_manifest(place.path("data/mine")),
            "precious.parquet",
        ),
        (
            plain_config(&place).with_manifest(place.path("data/t/cache")),
            "inside",
        ),
        (plain_config(&place).with_manifest(&place.root), "contains"),
    ];
    for (config, reason) in refused {
        assert_mentions(
            ManifestTable::open_or_create(&session.state(), config)
                .await
                .unwrap_err(),
            &[reason],
        );
    }
    assert!(files_below(place.scratch.path()) == before);

    let hidden = open(
        &session,
        plain_config(&place).with_manifest(place.path("data/t/_manifest")),
    )
    .await;
    assert_eq!(hidden.refresh(&session.state()).await.unwrap().files, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_can_create_one_manifest_at_once() {
    let place = Place::on_disk();
    write_ids(&place, 0..30).await;
    let opening = (0..8).map(|_| {
        let config = cached_config(&place);
        tokio::spawn(async move {
            let session = session();
            open(&session, config).await;
            rows(&session, TOTALS).await
        })
    });
    for totals in futures::future::try_join_all(opening).await.unwrap() {
        assert_eq!(totals, ["30 | 435"]);
    }
}
