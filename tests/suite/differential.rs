//! No answer depends on statistics, compaction, split size, batch size or file order.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use itertools::Itertools;
use mct_tests::Dialect;
use rand::prelude::*;

use crate::metrics::scan_metric;
use crate::random::{COLUMNS, FORMATS, batch, predicate};
use crate::support::{CACHED, Place, Session};

/// Writes random files, whose names are random too, and registers the same rows as `model`.
pub async fn random_table(session: &Session, format: &str, random: &mut StdRng, files: usize) {
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE plain {COLUMNS} {format} LOCATION '$DATA/t'"
        ))
        .await;
    let mut batches = Vec::new();
    for _ in 0..files {
        let rows = *[1, 3, 40].choose(random).unwrap();
        batches.push(batch(random, rows));
        session
            .mct
            .session()
            .read_batch(batches[batches.len() - 1].clone())
            .unwrap()
            .write_table("plain", Default::default())
            .await
            .unwrap();
    }
    session
        .mct
        .session()
        .register_table(
            "model",
            Arc::new(MemTable::try_new(batches[0].schema(), vec![batches]).unwrap()),
        )
        .unwrap();
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t {COLUMNS} {format} LOCATION '$DATA/t' {CACHED}; ALTER TABLE t REFRESH METADATA"
        ))
        .await;
}

async fn compare(session: &Session, table: &str, random: &mut StdRng, context: &str) {
    let (split, batch) = (
        [16, 300, 1 << 20].choose(random).unwrap(),
        [1, 7, 8192].choose(random).unwrap(),
    );
    session
        .run(&format!(
            "SET mct.split_bytes = {split}; SET datafusion.execution.batch_size = {batch}"
        ))
        .await;
    let extremes = ["i", "s", "d", "day", "ts", "p"]
        .map(|column| format!("count({column}), min({column}), max({column})"));
    let mut queries = extremes
        .iter()
        .map(|list| {
            format!(
                "SELECT count(*), {list} FROM $T WHERE {}",
                ["true", "p > 1", "p IS NULL"].choose(random).unwrap()
            )
        })
        .collect_vec();
    queries.extend(
        [
            "SELECT min(x), max(x) FROM $T",
            "SELECT p, count(*) FROM $T GROUP BY p",
        ]
        .map(String::from),
    );
    queries.push(format!(
        "SELECT {0} FROM $T ORDER BY {0} {1} LIMIT 3",
        ["i", "s", "ts", "p"].choose(random).unwrap(),
        ["ASC", "DESC"].choose(random).unwrap()
    ));
    queries.push(format!(
        "SELECT count(*) FROM (SELECT DISTINCT i, p FROM model WHERE {}) m JOIN $T t ON m.p = t.p AND m.i = t.i",
        predicate(random, 0)
    ));
    queries.extend((0..25).map(|_| format!("SELECT * FROM $T WHERE {}", predicate(random, 2))));
    for query in queries {
        let expected = session.sorted(&query.replace("$T", "model")).await;
        assert_eq!(
            session.sorted(&query.replace("$T", table)).await,
            expected,
            "{context}, {table}, split {split}, batch {batch}: {query}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_tables_agree_with_the_same_rows_in_memory() {
    for (seed, format) in (0..).zip(FORMATS.iter().cycle().take(10)) {
        let (place, random, context) = (
            Place::on_disk(),
            &mut StdRng::seed_from_u64(seed),
            format!("seed {seed}, {format}"),
        );
        let session = place.session().await;
        random_table(&session, format, random, 8).await;
        compare(&session, "plain", random, &context).await;
        session
            .run("ANALYZE TABLE t COMPUTE STATISTICS FOR ALL COLUMNS")
            .await;
        compare(&session, "t", random, &context).await;
        let options = "options => map('min-input-files', 1, 'target-file-size-bytes', 2000)";
        session
            .run(&format!(
                "CALL system.rewrite_data_files(table => 't', sort_order => 'x DESC', where => 'p <> 2', {options})"
            ))
            .await;
        compare(&session, "t", random, &context).await;
    }
}

#[tokio::test]
async fn no_row_is_lost_between_batches() {
    let place = Place::on_mock(Dialect::S3).await;
    let session = place.session().await;
    session
        .run("SET datafusion.execution.batch_size = 20; SET odps.job.workers.limit = 1")
        .await;
    session
        .run("CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t'")
        .await;
    for files in 1..60 {
        place.write(&format!("t/{files}"), "1\n1\n1\n").await;
        assert_eq!(
            session.one("SELECT sum(n) FROM t").await,
            (3 * files).to_string()
        );
    }
}

#[tokio::test]
async fn one_extreme_skips_no_file_that_another_needs() {
    let place = Place::on_disk();
    for file in 0..3000 {
        place
            .write(
                &format!("t/{file:04}"),
                format!("{file},{}", if file < 2990 { "" } else { "7" }),
            )
            .await;
    }
    let session = place.session().await;
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t (a INT, b INT) STORED AS CSV LOCATION '$DATA/t' {CACHED}"
        ))
        .await;
    session
        .run("ALTER TABLE t REFRESH METADATA; ANALYZE TABLE t COMPUTE STATISTICS")
        .await;
    session.run("SET datafusion.execution.batch_size = 4").await;
    assert_eq!(
        session.one("SELECT min(a), max(a + 1) FROM t").await,
        "0 | 3000"
    );
    assert_eq!(
        session
            .one("SELECT min(a), max(b) FROM t WHERE a % 2 = 0")
            .await,
        "0 | 7"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn skipped_pages_and_sieved_rows_change_no_answer() {
    let place = Place::on_disk();
    let session = place.session().await;
    let rows = "SELECT value AS id, CASE WHEN value NOT BETWEEN 40000 AND 90000 THEN value / 1000 END AS k,
                lpad(CAST(150000 - value AS VARCHAR), 6, '0') AS s, [value] AS l FROM range(150000)";
    session
        .run(&format!(
            "SET odps.job.workers.limit = 1; CREATE TABLE t AS {rows}; CREATE TEMPORARY TABLE model AS {rows}"
        ))
        .await;
    session
        .run("CREATE TEMPORARY TABLE keys AS VALUES (3), (120), (NULL)")
        .await;
    for rest in [
        "WHERE id BETWEEN 70000 AND 70010",
        "WHERE k IS NULL AND s < '070000'",
        "WHERE k = 1 OR s = '000007'",
        "WHERE k <> 100 AND id > 99000",
        "JOIN keys ON k = column1",
        "JOIN keys ON k IS NOT DISTINCT FROM column1",
        "RIGHT JOIN keys ON k = column1",
        "WHERE NOT EXISTS (SELECT 1 FROM keys WHERE k = column1)",
        "WHERE k NOT IN (SELECT column1 FROM keys WHERE column1 > 0)",
        "ORDER BY k DESC NULLS LAST, s LIMIT 1500",
    ] {
        let query = |table| {
            format!(
                "SELECT count(*), sum(id), max(s), sum(l[1]) FROM (SELECT * FROM {table} {rest})"
            )
        };
        assert_eq!(
            session.one(&query("t")).await,
            session.one(&query("model")).await,
            "{rest}"
        );
    }
    let plan = session
        .one("EXPLAIN ANALYZE SELECT s FROM t WHERE id = 7")
        .await;
    // A page has somewhat over 20,000 rows, and only one can hold the id.
    let rows = scan_metric(&plan, "output_rows");
    assert!((1..30_000).contains(&rows), "{plan}");
}

/// Larger than a first block, so that cuts fall inside quotes, objects and footers.
#[tokio::test(flavor = "multi_thread")]
async fn large_text_files_read_the_same_at_any_split_size() {
    use std::io::Write;
    const ROWS: usize = 6000;
    let csv = format!(
        "title\nid,s\n{}end\nof file\n",
        (0..ROWS)
            .map(|id| format!("{id},\"a\"\"\n{id},é\"\r\n"))
            .join("")
    );
    let objects = (0..ROWS)
        .map(|id| format!("{{\n \"id\": {id}, \"s\": \"a\\\"\\n{id},é\", \"o\": [{{}},\n{{}}]\n}}"))
        .collect_vec();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(csv.as_bytes()).unwrap();
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(csv.encode_utf16())
        .flat_map(u16::to_be_bytes)
        .collect_vec();

    let place = Place::on_disk();
    for (key, content) in [
        ("csv/plain", csv.clone().into()),
        ("csv/gzip", gzip.finish().unwrap()),
        ("csv/utf16", utf16),
    ] {
        place.write(key, content).await;
    }
    for (key, content) in [
        ("json/pretty", objects.join("\n")),
        ("json/array", format!("[{}]\n", objects.join(","))),
        ("json/joined", objects.concat()),
    ] {
        place.write(key, content).await;
    }
    let session = place.session().await;
    session.run("CREATE EXTERNAL TABLE c (id INT, s STRING) STORED AS CSV LOCATION '$DATA/csv' TBLPROPERTIES ('skip.header.line.count' = 2, 'skip.footer.line.count' = 2)").await;
    session
        .run("CREATE EXTERNAL TABLE j (id INT, s STRING) STORED AS JSON LOCATION '$DATA/json'")
        .await;
    for (split, table) in [1, 61, 4096, 1 << 20]
        .into_iter()
        .cartesian_product(["c", "j"])
    {
        let query = format!(
            "SET mct.split_bytes = {split}; SELECT count(*), sum(id) FROM {table} WHERE s = 'a\"' || chr(10) || id || ',é'"
        );
        assert_eq!(
            session.one(&query).await,
            format!("{} | {}", 3 * ROWS, 3 * ROWS * (ROWS - 1) / 2),
            "{query}"
        );
    }
    place
        .write("csv/plain", csv.replace("\n5000,\"a", "\nx,\"a"))
        .await;
    for split in [61, 1 << 20] {
        crate::support::assert_mentions(
            session
                .error(&format!(
                    "SET mct.split_bytes = {split}; SELECT sum(id) FROM c"
                ))
                .await,
            &["csv/plain: line 10003, column id"],
        );
    }
}

/// `orc-rust` is an independent implementation, with its own encodings.
#[tokio::test]
async fn orc_agrees_with_another_implementation_both_ways() {
    let (place, random) = (Place::on_disk(), &mut StdRng::seed_from_u64(7));
    let mut last = 0_i64;
    let mut next = |row: usize| {
        last = match row / 700 % 4 {
            0 => last.wrapping_add(random.random_range(0..9)),
            1 => {
                if random.random_bool(0.03) {
                    1 << 30
                } else {
                    random.random_range(-50..50)
                }
            }
            2 => 7,
            _ => random.random_range(0..1 << 15),
        };
        random.random_bool(0.9).then_some(last)
    };
    let numbers: datafusion::arrow::array::Int64Array = (0..20_000).map(&mut next).collect();
    let rows =
        datafusion::arrow::array::RecordBatch::try_from_iter([("n", Arc::new(numbers) as _)])
            .unwrap();
    let mut theirs = Vec::new();
    let mut writer = orc_rust::ArrowWriterBuilder::new(&mut theirs, rows.schema())
        .with_stripe_byte_size(10_000)
        .try_build()
        .unwrap();
    writer.write(&rows).and_then(|()| writer.close()).unwrap();
    place.write("theirs/a", theirs).await;
    let (session, expected) = (place.session().await, crate::support::lines(&[rows]));
    assert_eq!(
        session.run("CREATE EXTERNAL TABLE theirs STORED AS ORC LOCATION '$DATA/theirs'; SELECT * FROM theirs").await,
        expected
    );

    session.run("CREATE EXTERNAL TABLE ours LIKE theirs LOCATION '$DATA/ours'; SET odps.job.workers.limit = 1; INSERT INTO ours SELECT * FROM theirs").await;
    let (_, ours) = crate::support::files_below(&place.path("data/ours"))
        .into_iter()
        .find(|(name, _)| name.ends_with(".orc"))
        .unwrap();
    let read: Vec<_> = orc_rust::ArrowReaderBuilder::try_new(bytes::Bytes::from(ours))
        .unwrap()
        .build()
        .try_collect()
        .unwrap();
    assert_eq!(crate::support::lines(&read), expected);
}
