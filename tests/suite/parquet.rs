//! Large Parquet groups, however their pages are laid out, give the rows that went in.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Decimal128Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use itertools::Itertools;
use rand::prelude::*;

use crate::metrics::scan_metric;
use crate::random::{batch, predicate};
use crate::support::Place;

const COLUMNS: &str = "(i BIGINT, x DOUBLE, s STRING, d DECIMAL(9,2), day DATE, ts TIMESTAMP, p INT, \
    id BIGINT, ok BOOLEAN, wide DECIMAL(30,2))";

/// Stretches of a few values each, then a column with no NULLs and two that Parquet stores in other ways.
fn rows(random: &mut StdRng, stretches: usize) -> RecordBatch {
    let mut stretch = |_| {
        let rows = *[1, 9, 300, 1500].choose(random).unwrap();
        batch(random, rows)
    };
    let parts = (0..stretches).map(&mut stretch).collect_vec();
    let few = concat_batches(&parts[0].schema(), &parts).unwrap();
    let ids = 0..few.num_rows() as i64;
    let wide: Decimal128Array = ids
        .clone()
        .map(|id| (id % 7 > 0).then_some(i128::from(id % 900) << 70))
        .collect();
    let more: [(&str, ArrayRef, bool); 3] = [
        (
            "id",
            Arc::new(Int64Array::from_iter_values(ids.clone())),
            false,
        ),
        (
            "ok",
            Arc::new(
                ids.map(|id| (id % 5 > 0).then_some(id % 3 == 0))
                    .collect::<BooleanArray>(),
            ),
            true,
        ),
        (
            "wide",
            Arc::new(wide.with_precision_and_scale(30, 2).unwrap()),
            true,
        ),
    ];
    let columns = few.schema_ref().fields().iter().zip(few.columns());
    let columns = columns.map(|(field, values)| (field.name().as_str(), Arc::clone(values), true));
    RecordBatch::try_from_iter_with_nullable(columns.chain(more)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_page_layout_agrees_with_the_same_rows_in_memory() {
    let pages_of = |rows| {
        WriterProperties::builder()
            .set_data_page_row_count_limit(rows)
            .set_write_batch_size(rows)
    };
    let without_index = pages_of(7000)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let second_version = |rows| pages_of(rows).set_writer_version(WriterVersion::PARQUET_2_0);
    let layouts = [
        (20, pages_of(37)),
        (
            20,
            second_version(1000).set_compression(Compression::SNAPPY),
        ),
        // The dictionaries overflow, and later pages hold values.
        (20, pages_of(100).set_dictionary_page_size_limit(40)),
        (20, second_version(333).set_dictionary_page_size_limit(40)),
        (
            20,
            second_version(500)
                .set_dictionary_enabled(false)
                .set_column_encoding("x".into(), Encoding::BYTE_STREAM_SPLIT),
        ),
        // These are large enough to be divided among partitions, and to have pages skipped.
        (350, pages_of(5000)),
        (350, without_index),
    ];
    for (seed, (stretches, properties)) in (0..).zip(layouts) {
        let (place, random, mut file) = (
            Place::on_disk(),
            &mut StdRng::seed_from_u64(seed),
            Vec::new(),
        );
        let rows = rows(random, stretches);
        assert!(rows.num_rows() > if stretches > 20 { 1 << 17 } else { 2048 });
        let mut writer =
            ArrowWriter::try_new(&mut file, rows.schema(), Some(properties.build())).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        place.write("t/a", file).await;
        let session = place.session().await;
        session.mct.session().register_batch("model", rows).unwrap();
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t {COLUMNS} STORED AS PARQUET LOCATION '$DATA/t'"
            ))
            .await;
        session
            .run("SET datafusion.execution.target_partitions = 3")
            .await;

        let fixed = [
            "true",
            "ok",
            "wide IS NULL AND id > 900",
            "id % 4000 < 3",
            "i IN (SELECT i FROM model WHERE id < 9)",
        ];
        let count = if stretches > 20 { 5 } else { 20 };
        for filter in fixed
            .map(String::from)
            .into_iter()
            .chain((0..count).map(|_| predicate(random, 2)).collect_vec())
        {
            let batch_size = if stretches > 20 {
                8192
            } else {
                *[130, 8192].choose(random).unwrap()
            };
            session
                .run(&format!(
                    "SET datafusion.execution.batch_size = {batch_size}"
                ))
                .await;
            let run = async |table| {
                let frame = session
                    .mct
                    .sql(&format!("SELECT * FROM {table} WHERE {filter} ORDER BY id"))
                    .await
                    .unwrap();
                let batches = frame.collect().await.unwrap();
                batches.first().map(|first| {
                    concat_batches(&first.schema(), &batches)
                        .unwrap()
                        .columns()
                        .to_vec()
                })
            };
            assert!(
                run("t").await == run("model").await,
                "seed {seed}, batch {batch_size}: {filter}"
            );
        }
    }
}

#[tokio::test]
async fn rows_that_fail_a_filter_are_not_built() {
    let place = Place::on_disk();
    let session = place.session().await;
    session
        .run("CREATE TABLE t AS SELECT value % 4 AS n FROM range(4000)")
        .await;
    assert_eq!(
        session
            .one("SELECT count(*) FROM t WHERE CASE WHEN n > 0 THEN 6 / n END = 2")
            .await,
        "1000"
    );
    let plan = session
        .one("EXPLAIN ANALYZE SELECT n FROM t WHERE n = 1")
        .await;
    assert_eq!(scan_metric(&plan, "output_rows"), 1000, "{plan}");
}

#[tokio::test]
async fn a_footer_is_read_once_for_as_long_as_its_file_is_the_same() {
    let place = Place::on_mock(mct_tests::Dialect::S3).await;
    let session = place.session().await;
    session
        .run("CREATE EXTERNAL TABLE t (n BIGINT) STORED AS PARQUET LOCATION '$DATA/t'")
        .await;
    for first in [0, 1_000_000] {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 700_000));
        let (rows, mut file) = (
            RecordBatch::try_from_iter([("n", numbers)]).unwrap(),
            Vec::new(),
        );
        let mut writer = ArrowWriter::try_new(&mut file, rows.schema(), None).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        place.write("t/a", file).await;
        let mut reads = Vec::new();
        for _ in 0..2 {
            assert_eq!(
                session.one("SELECT max(n) FROM t WHERE n < 1000005").await,
                (first + 699_999).min(1_000_004).to_string()
            );
            reads.push(
                place
                    .mock()
                    .take_requests()
                    .iter()
                    .filter(|request| request.path == "b/data/t/a")
                    .count(),
            );
        }
        assert_eq!(reads[0], reads[1] + 1);
    }
}
