//! A footer's statistics count only if their writer is known to get them right.
//!
//! Each file has the footer of another with other values, so an answer shows whether the footer was believed.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::support::{CACHED, Place, assert_mentions, files_below};

/// Enough rows that a file's footer is read before its data.
const ROWS: i64 = 200_000;
const HELD: Range<i64> = 2_000_000..2_000_000 + ROWS;
const CLAIMED: Range<i64> = 3_000_000..3_000_000 + ROWS;

/// The file up to its footer, and the footer.
fn parquet(values: Range<i64>, created_by: &str) -> (Vec<u8>, ParquetMetaData) {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(values.clone()));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(
        values.map(|value| value.to_string()),
    ));
    let rows = RecordBatch::try_from_iter([("n", numbers), ("s", texts)]).unwrap();
    let properties = WriterProperties::builder()
        .set_created_by(created_by.into())
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let mut file = Vec::new();
    let mut writer =
        ArrowWriter::try_new(&mut file, rows.schema(), Some(properties.build())).unwrap();
    let footer = writer.write(&rows).and_then(|()| writer.close()).unwrap();
    let length = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap());
    file.truncate(file.len() - 8 - length as usize);
    (file, footer)
}

fn with_footer(mut body: Vec<u8>, footer: &ParquetMetaData) -> Vec<u8> {
    ParquetMetaDataWriter::new(&mut body, footer)
        .finish()
        .unwrap();
    body
}

/// Whether the footer is believed for `column`, which must be the same in a scan and in ANALYZE.
async fn is_believed(format: &str, file: &[u8], column: &str) -> bool {
    let place = Place::on_disk();
    place.write("t/a", file).await;
    let session = place.session().await;
    let table = format!("(n BIGINT, s STRING) STORED AS {format} LOCATION '$DATA/t' {CACHED}");
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE t {table}; ALTER TABLE t REFRESH METADATA"
        ))
        .await;
    let is_skipped = session
        .one(&format!(
            "SELECT count(*) FROM t WHERE {column} = '{}'",
            HELD.start
        ))
        .await
        == "0";
    session
        .run(&format!(
            "ANALYZE TABLE t COMPUTE STATISTICS FOR COLUMNS ({column})"
        ))
        .await;
    let expected = if is_skipped {
        CLAIMED.start
    } else {
        HELD.start
    };
    assert_eq!(
        session.one(&format!("SELECT min({column}) FROM t")).await,
        expected.to_string()
    );
    is_skipped
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_statistics_count_only_from_known_writers() {
    let writers = [
        ("parquet-cpp-arrow version 27.0.0", true, true),
        ("parquet-cpp-arrow version 10.0.1", true, false),
        ("parquet-cpp-arrow version 4.0.1", false, false),
        ("parquet-cpp version 1.5.1-SNAPSHOT", false, false),
        ("parquet-mr version 1.13.1 (build db418310)", true, true),
        ("parquet-mr version 1.8.1 (build 4aba4dae)", true, false),
        ("parquet-rs version 59.3.3", true, true),
        ("DuckDB version v1.5.5 (build d8cdaa33fd)", true, true),
        ("Polars (python) version 2.2.0 (build 08b2814c)", true, true),
        ("Polars", false, false),
        ("another version 99.0", false, false),
    ];
    let (body, _) = parquet(HELD, "");
    for (writer, numbers, strings) in writers {
        let file = with_footer(body.clone(), &parquet(CLAIMED, writer).1);
        assert_eq!(
            is_believed("PARQUET", &file, "n").await,
            numbers,
            "{writer}"
        );
        assert_eq!(
            is_believed("PARQUET", &file, "s").await,
            strings,
            "{writer}"
        );
    }
}

/// Replaces the last occurrence of some bytes.
fn patched(file: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let at = file
        .windows(from.len())
        .rposition(|window| window == from)
        .unwrap();
    [&file[..at], to, &file[at + from.len()..]].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn bounds_that_cannot_be_true_are_not_believed() {
    let (body, _) = parquet(HELD, "");
    let file = with_footer(body, &parquet(CLAIMED, "parquet-rs version 59.3.3").1);
    let inverted = patched(
        &file,
        &(CLAIMED.end - 1).to_le_bytes(),
        &0_i64.to_le_bytes(),
    );
    assert!(!is_believed("PARQUET", &inverted, "n").await);
}

#[tokio::test]
async fn a_wrong_total_of_rows_is_harmless_if_the_columns_confirm_their_groups() {
    let (body, footer) = parquet(0..6, "");
    let whole = with_footer(body, &footer);
    let place = Place::on_disk();
    // In Thrift, a count of 6 and then a list of one row group.
    place
        .write(
            "t/a",
            patched(&whole, b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c"),
        )
        .await;
    let session = place.session().await;
    session
        .run("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '$DATA/t'")
        .await;
    assert_eq!(
        session.one("SELECT count(*), sum(n) FROM t").await,
        "6 | 15"
    );
    // The group's own count comes before its offset, which is 4.
    place
        .write(
            "t/a",
            patched(&whole, b"\x16\x0c\x26\x08", b"\x16\x0e\x26\x08"),
        )
        .await;
    assert_mentions(session.error("SELECT count(*) FROM t").await, &["corrupt"]);
}

async fn orc(values: Range<i64>) -> Vec<u8> {
    let place = Place::on_disk();
    let rows = format!(
        "SELECT value AS n, CAST(value AS STRING) AS s FROM range({}, {})",
        values.start, values.end
    );
    let create =
        format!("CREATE TABLE t STORED AS ORC TBLPROPERTIES ('orc.compress' = 'none') AS {rows}");
    place
        .session()
        .await
        .run(&format!("SET odps.job.workers.limit = 1; {create}"))
        .await;
    files_below(&place.path("warehouse/_tables"))
        .into_iter()
        .find(|(key, _)| key.contains("/part-"))
        .unwrap()
        .1
}

#[tokio::test(flavor = "multi_thread")]
async fn orc_statistics_count_only_from_known_writers() {
    /// More than the footer, and less than the strings that follow the numbers.
    const TAIL: usize = 1000;
    let held = orc(HELD).await;
    let claimed = orc(CLAIMED).await;
    assert_eq!(held.len(), claimed.len());
    let ours = [&held[..held.len() - TAIL], &claimed[held.len() - TAIL..]].concat();
    assert!(is_believed("ORC", &ours, "n").await);
    // The writer's id, as a varint of five bytes: Java's, then Go's.
    for (id, expected) in [(0, true), (3, false)] {
        let file = patched(
            &ours,
            b"\x48\xff\xff\xff\xff\x07",
            &[0x48, 0x80 | id, 0x80, 0x80, 0x80, 0],
        );
        assert_eq!(
            is_believed("ORC", &file, "n").await,
            expected,
            "writer {id}"
        );
    }
}

#[tokio::test]
async fn a_later_orc_format_is_refused_by_its_version() {
    let place = Place::on_disk();
    place
        .write(
            "t/a",
            patched(&orc(0..1).await, b"\x22\x02\x00\x0c", b"\x22\x02\x02\x00"),
        )
        .await;
    let error = place
        .session()
        .await
        .error("CREATE EXTERNAL TABLE t STORED AS ORC LOCATION '$DATA/t'")
        .await;
    assert_mentions(error, &["version 2.0", "not supported"]);
}
