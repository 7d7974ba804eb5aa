//! Damaged files and statements give errors that blame them, and never a panic or an internal error.

use datafusion_mct::ErrorKind;
use itertools::Itertools;
use rand::prelude::*;

use crate::support::{Place, assert_mentions, files_below, repository};

const NESTED: &str = "(id BIGINT, userName STRING, ok BOOLEAN, price DECIMAL(12,2), ratio DOUBLE, born DATE, seen TIMESTAMP, \
    tags ARRAY<STRING>, attrs MAP<STRING,INT>, addr STRUCT<city:STRING,zipCode:INT>)";

/// More rounds for a longer search: `MCT_FUZZ_ROUNDS=20000 cargo test mutat`.
fn rounds() -> u64 {
    std::env::var("MCT_FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn mutated_files_are_read_or_refused_by_name() {
    let (place, mut samples) = (Place::on_disk(), Vec::new());
    let session = place.session().await;
    let of_case = |case: &str| {
        files_below(&repository().join("testdata/cases/formats").join(case))
            .into_iter()
            .find(|(key, _)| key.contains("p=a+b/part"))
            .unwrap()
            .1
    };
    place
        .write("source/a", of_case("written-spark-parquet"))
        .await;
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE source {NESTED} STORED AS PARQUET LOCATION '$DATA/source'"
        ))
        .await;
    for format in ["orc", "parquet", "json", "csv", "textfile"] {
        let uncompressed =
            "TBLPROPERTIES ('orc.compress' = 'none', 'parquet.compression' = 'none')";
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE t_{format} {NESTED} STORED AS {format} LOCATION '$DATA/{format}' {uncompressed}"
            ))
            .await;
        session
            .run(&format!(
                "INSERT INTO t_{format} SELECT source.* FROM source, range(9)"
            ))
            .await;
        samples.extend(
            files_below(&place.path(&format!("data/{format}")))
                .into_iter()
                .filter(|(key, _)| key.starts_with("part"))
                .map(|(_, content)| (format, content)),
        );
        std::fs::remove_dir_all(place.path(&format!("data/{format}"))).unwrap();
    }
    // Flat columns in a large group have a reader of their own.
    let flat = "SELECT nullif(value % 50, 7) AS id, CAST(value / 500 AS VARCHAR) AS username FROM range(2100)";
    session
        .run(&format!("CREATE TABLE flat STORED AS PARQUET TBLPROPERTIES ('parquet.compression' = 'none') AS {flat}"))
        .await;
    let written = files_below(&place.path("warehouse/_tables"))
        .into_iter()
        .find(|(key, _)| key.contains("/part-"));
    samples.push(("parquet", written.unwrap().1));
    samples.extend(
        [
            ("orc", "written-hive-orc"),
            ("parquet", "written-spark-parquet"),
            ("textfile", "written-hive-text-snappy"),
        ]
        .map(|(format, case)| (format, of_case(case))),
    );

    let mut refused = 0;
    for (seed, (format, sample)) in (0..rounds()).zip(samples.iter().cycle()) {
        let (random, mut content) = (&mut StdRng::seed_from_u64(seed), sample.clone());
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..content.len());
            match random.random_range(0..8) {
                0 => content.truncate(at + 1),
                1 => content.insert(at, random.random()),
                2 | 3 => content[at] = *[0, 0x7f, 0x80, 0xff].choose(random).unwrap(),
                _ => content[at] ^= 1 << random.random_range(0..8),
            }
        }
        place.write(&format!("{format}/mutant"), content).await;
        let query = format!(
            "SET mct.split_bytes = {}; SELECT * FROM t_{format} WHERE id > 0 AND userName <> 'x'",
            [64, 1 << 20].choose(random).unwrap()
        );
        let outcome = async {
            Ok::<_, datafusion_mct::Error>(session.mct.sql(&query).await?.collect().await?)
        };
        if let Err(error) = outcome.await {
            assert!(
                error.kind() == ErrorKind::BadData && error.to_string().contains("mutant"),
                "seed {seed}: {error:?}"
            );
            refused += 1;
        }
    }
    assert!(refused > rounds() / 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn mutated_statements_run_or_are_refused() {
    let scripts = files_below(&repository().join("tests/sql"))
        .into_values()
        .map(|script| String::from_utf8(script).unwrap())
        .collect_vec();
    let records = scripts
        .iter()
        .flat_map(|script| script.split("\n\n"))
        .filter_map(|record| record.split_once('\n')?.1.split("\n----").next());
    // A damaged LOCATION could name any path on this machine, so statements that have one keep it whole.
    let statements = records
        .filter(|sql| {
            !sql.starts_with("WRITE")
                && !sql.contains("RECURSIVE")
                && !sql.contains("://")
                && !sql.contains("elsewhere")
        })
        .collect_vec();
    let place = Place::on_disk();
    let session = place.session().await;
    session.run("CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (p INT) STORED AS CSV LOCATION '$DATA/t'").await;
    let mut faults = Vec::new();
    for seed in 0..rounds() {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut words = statements
            .choose(random)
            .unwrap()
            .split_inclusive([' ', '(', ','])
            .collect_vec();
        for _ in 0..random.random_range(1..3) {
            let (at, other) = (
                random.random_range(0..words.len()),
                statements
                    .choose(random)
                    .unwrap()
                    .split_inclusive(' ')
                    .choose(random)
                    .unwrap(),
            );
            if !words[at.saturating_sub(1)..=at]
                .iter()
                .any(|word| word.to_uppercase().contains("LOCATION") || word.contains("$DATA"))
                && !other.to_uppercase().contains("LOCATION")
            {
                words[at] = *[
                    other,
                    "",
                    "'",
                    "`",
                    "\\",
                    "((",
                    "é",
                    "-1 ",
                    "99999999999999999999 ",
                    "${",
                    "/*",
                ]
                .choose(random)
                .unwrap();
            }
        }
        let sql = words.concat();
        if let Err(error) = session.try_run(&sql).await
            && error.kind() == ErrorKind::Internal
        {
            faults.push(format!("seed {seed}: {sql}: {error}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn past_a_limit_the_refusal_is_plain() {
    let place = Place::on_disk();
    let session = place.session().await;
    let too_deep = [
        format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)),
        format!(
            "CREATE TABLE t (a {}INT{})",
            "ARRAY<".repeat(50_000),
            ">".repeat(50_000)
        ),
    ];
    for sql in too_deep {
        assert_mentions(session.try_run(&sql).await.unwrap_err(), &["levels deep"]);
    }
    for sql in [
        format!("SELECT 1{}", " + 1".repeat(100_000)),
        ["SELECT 1"; 10_000].join(" UNION ALL "),
    ] {
        assert_mentions(
            session.try_run(&sql).await.unwrap_err(),
            &["chains more than"],
        );
    }
    place
        .write("deep/a", format!("{{\"a\": {}", "[".repeat(100_000)))
        .await;
    assert_mentions(
        session
            .error("CREATE EXTERNAL TABLE deep (b INT) STORED AS JSON LOCATION '$DATA/deep'; SELECT * FROM deep")
            .await,
        &["deep/a", "512 levels"],
    );
    place.write("long/a", vec![b'x'; 65 << 20]).await;
    assert_mentions(
        session
            .error(
                "CREATE EXTERNAL TABLE long (s STRING) LOCATION '$DATA/long'; SELECT * FROM long",
            )
            .await,
        &["long/a", "64 MiB"],
    );
}
