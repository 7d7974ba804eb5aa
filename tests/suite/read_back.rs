//! Whatever is written as text reads back as the same rows, or the write fails and changes nothing.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use rand::prelude::*;

use crate::support::{Place, assert_mentions};

const OPEN_CSV: &str = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'";
const MULTI: &str = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.MultiDelimitSerDe'";
const TEXTFILE: &str = "STORED AS TEXTFILE";
const CSV: &str = "STORED AS CSV";
const JSON: &str = "STORED AS JSON";

const TABLES: [(&str, &str); 19] = [
    (CSV, "'skip.header.line.count' = 0"),
    (
        CSV,
        "'field.delim' = ' ', 'quoteChar' = 'a', 'skip.header.line.count' = 1",
    ),
    (CSV, "'serialization.null.format' = 'a,'"),
    (CSV, "'serialization.encoding' = 'UTF-16LE'"),
    (CSV, "'serialization.encoding' = 'Shift_JIS'"),
    (
        CSV,
        "'textinputformat.record.delimiter' = '||', 'skip.footer.line.count' = 1",
    ),
    (OPEN_CSV, "'separatorChar' = ','"),
    (
        OPEN_CSV,
        "'separatorChar' = '\\t', 'serialization.null.format' = 'N'",
    ),
    (TEXTFILE, "'field.delim' = ','"),
    (
        TEXTFILE,
        "'field.delim' = ',', 'escape.delim' = '\\\\', 'serialization.escape.crlf' = 'true'",
    ),
    (TEXTFILE, "'field.delim' = 'n', 'escape.delim' = '\\\\'"),
    (TEXTFILE, "'field.delim' = ',', 'collection.delim' = ','"),
    (TEXTFILE, "'field.delim' = '-2', 'collection.delim' = '-3'"),
    (TEXTFILE, "'field.delim' = '-66', 'escape.delim' = '\\\\'"),
    (
        TEXTFILE,
        "'field.delim' = '|', 'textinputformat.record.delimiter' = '|\\n'",
    ),
    (TEXTFILE, "'textinputformat.record.delimiter' = '\\n'"),
    (MULTI, "'field.delim' = '|,|', 'collection.delim' = '|'"),
    (JSON, "'line.delim' = '|', 'skip.header.line.count' = 1"),
    (JSON, "'serialization.encoding' = 'EUC-JP'"),
];

const PIECES: [&str; 18] = [
    "a", "b", "n", "N", ",", "|", " ", "\t", "\"", "\\", "\n", "\r", "\0", "\u{2}", "þ", "¥",
    "\u{feff}", "ORC",
];

fn texts(random: &mut StdRng, rows: usize) -> ArrayRef {
    let mut text = |_| {
        let length = random.random_range(0..3);
        let text: String = (0..length)
            .map(|_| *PIECES.choose(random).unwrap())
            .collect();
        random.random_bool(0.9).then_some(text)
    };
    Arc::new((0..rows).map(&mut text).collect::<StringArray>())
}

#[tokio::test(flavor = "multi_thread")]
async fn awkward_values_read_back_or_are_refused() {
    for (seed, (format, properties)) in (0..).zip(TABLES) {
        let place = Place::on_disk();
        let random = &mut StdRng::seed_from_u64(seed);
        let session = place.session().await;
        session
            .run(&format!("CREATE TABLE t (x STRING, l ARRAY<STRING>, y STRING) {format} TBLPROPERTIES ({properties})"))
            .await;
        let mut held = Vec::new();
        let mut written = 0;
        for round in 0..20 {
            let rows = random.random_range(1..3);
            let batch = RecordBatch::try_from_iter(
                ["x", "item", "y"].map(|name| (name, texts(random, rows))),
            )
            .unwrap();
            session
                .mct
                .session()
                .register_batch(format!("source{round}"), batch)
                .unwrap();
            let query = format!("SELECT x, [item] AS l, y FROM source{round}");
            let all = |from: &str| {
                format!("SELECT x, x IS NULL, l, l[1] IS NULL, y, y IS NULL FROM {from}")
            };
            match session
                .try_run(&format!("INSERT OVERWRITE TABLE t {query}"))
                .await
            {
                Ok(_) => {
                    held = session.sorted(&all(&format!("({query})"))).await;
                    written += 1;
                }
                Err(error) => {
                    assert_eq!(error.kind(), datafusion_mct::ErrorKind::BadData, "{error}")
                }
            }
            assert_eq!(
                session.sorted(&all("t")).await,
                held,
                "{format} {properties}"
            );
        }
        assert!(written > 0, "{format} {properties}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_longest_record_reads_back_and_a_longer_one_is_refused() {
    const LIMIT: usize = 64 << 20;
    let place = Place::on_disk();
    let session = place.session().await;
    for (index, (format, overhead)) in [(TEXTFILE, "\n"), (JSON, "{\"s\":\"\"}\n")]
        .into_iter()
        .enumerate()
    {
        let longest = LIMIT - overhead.len();
        let write = |length| {
            format!(
                "INSERT OVERWRITE TABLE t{index} SELECT repeat('x', {length} + value) FROM range(1)"
            )
        };
        session
            .run(&format!(
                "CREATE TABLE t{index} (s STRING) {format} TBLPROPERTIES ('skip.footer.line.count' = {index})"
            ))
            .await;
        session.run(&write(longest)).await;
        assert_mentions(session.error(&write(longest + 1)).await, &["64 MiB"]);
        assert_eq!(
            session
                .one(&format!("SELECT octet_length(s) FROM t{index}"))
                .await,
            longest.to_string()
        );
    }
}

#[tokio::test]
async fn binary_values_read_back_or_are_refused() {
    let place = Place::on_disk();
    let session = place.session().await;
    let keyed = "(m MAP<BINARY,INT>)";
    session
        .run(&format!(
            "CREATE TABLE lazy {keyed} {TEXTFILE}; CREATE TABLE json {keyed} {JSON}"
        ))
        .await;
    session
        .run("INSERT INTO lazy SELECT map([X'ff'], [1])")
        .await;
    assert_eq!(session.one("SELECT * FROM lazy").await, "{ff: 1}");
    assert_mentions(
        session.error("INSERT INTO json SELECT * FROM lazy").await,
        &["BINARY key"],
    );
    session
        .run(&format!("CREATE TABLE open (b BINARY) {OPEN_CSV}"))
        .await;
    assert_mentions(
        session.error("INSERT INTO open VALUES (NULL)").await,
        &["NULL"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn no_row_depends_on_where_a_large_file_is_cut() {
    const ROWS: usize = 300_000;
    let files = [
        (
            TEXTFILE,
            "'field.delim' = ','",
            ["1,abcdefghijk\r", "1,abcdefghijk\r\n", "1,abcdefghijk\n"],
        ),
        (
            CSV,
            "'field.delim' = ','",
            [
                "1,\"abcde\rghijk\"\r",
                "1,abcdefghijk\r\n",
                "1,\"abcde\nghijk\"\n",
            ],
        ),
        (
            CSV,
            "'textinputformat.record.delimiter' = '||'",
            ["1,\"abcd||ghijk\"||", "1,abcde|ghijk||", "1,abcde\nghijk||"],
        ),
        (
            JSON,
            "'textinputformat.record.delimiter' = '<->'",
            ["{\"n\":1,\"s\":\"abcd<->hijk\"}<->"; 3],
        ),
    ];
    for (format, properties, records) in files {
        let place = Place::on_disk();
        place.write("t/a", records.concat().repeat(ROWS)).await;
        let session = place.session().await;
        let table =
            format!("(n INT, s STRING) {format} LOCATION '$DATA/t' TBLPROPERTIES ({properties})");
        session
            .run(&format!("CREATE EXTERNAL TABLE t {table}"))
            .await;
        let found = session
            .one("SELECT sum(n), min(length(s)), max(length(s)) FROM t")
            .await;
        assert_eq!(
            found,
            format!("{} | 11 | 11", 3 * ROWS),
            "{format} {properties}"
        );
    }
}
