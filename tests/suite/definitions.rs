//! What the first release stored of a table's format still counts, or can be rebuilt.

use crate::support::{CACHED, Place, assert_mentions, files_below, repository};

/// Changes the text of the files below a folder of the warehouse.
fn edit(place: &Place, folder: &str, from: &str, to: &str) {
    let folder = place.path("warehouse").join(folder);
    for (key, content) in files_below(&folder) {
        if let Ok(text) = String::from_utf8(content) {
            std::fs::write(folder.join(key), text.replace(from, to)).unwrap();
        }
    }
}

#[tokio::test]
async fn fingerprints_are_those_of_the_first_release() {
    let released = [
        ("0a5916fb2284227d", "STORED AS CSV"),
        ("6c83257c34bb503c", "STORED AS TSV"),
        ("58de57057e8c7bd7", "STORED AS TEXTFILE"),
        ("de7cbd96f2cbabdc", "STORED AS JSON"),
        ("9e5533a65600df85", "STORED AS PARQUET"),
        ("5b8d1acb1de4080d", "STORED AS ORC"),
        (
            "f184403621aced43",
            "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'",
        ),
        (
            "bbfb92190657e161",
            "STORED BY 'com.aliyun.odps.CsvStorageHandler'",
        ),
        (
            "84c4aba3b476bfb2",
            "ROW FORMAT DELIMITED FIELDS TERMINATED BY 'þ' ESCAPED BY '#' LINES TERMINATED BY ';'",
        ),
        (
            "620ab30cef55dad0",
            "STORED AS ORC WITH SERDEPROPERTIES ('orc.force.positional.evolution' = 'true')",
        ),
        (
            "6e9bb852803cc9e1",
            "STORED AS CSV WITH SERDEPROPERTIES ('mct.bad.value' = 'null', 'timestamp.formats' = 'dd/MM/yyyy', \
             'serialization.encoding' = 'GBK', 'skip.footer.line.count' = 1)",
        ),
    ];
    for (fingerprint, format) in released {
        let place = Place::on_disk();
        place.write("t/p=1/a", "1").await;
        let table = format!(
            "(n INT, l ARRAY<STRING>) PARTITIONED BY (p INT) {format} LOCATION '$DATA/t' {CACHED}"
        );
        place
            .session()
            .await
            .run(&format!(
                "CREATE EXTERNAL TABLE t {table}; ALTER TABLE t REFRESH METADATA"
            ))
            .await;
        let stored = files_below(&place.path("warehouse/_caches"))
            .into_values()
            .flatten()
            .collect::<Vec<u8>>();
        assert!(
            String::from_utf8_lossy(&stored).contains(fingerprint),
            "{format}"
        );
    }
}

#[tokio::test]
async fn a_new_generation_voids_statistics_and_copies() {
    let place = Place::on_disk();
    place.write("t/a", "1\n2\n").await;
    let script = format!(
        "CREATE EXTERNAL TABLE t (n INT) LOCATION '$DATA/t' {CACHED}; ALTER TABLE t REFRESH METADATA;
         ANALYZE TABLE t COMPUTE STATISTICS; CALL system.rewrite_data_files(table => 't', options => map('min-input-files', 1))"
    );
    let session = place.session().await;
    session.run(&script).await;
    // With its file gone, only what was stored can answer.
    place.set("t/a", None).await;
    assert_eq!(session.one("SELECT max(n), sum(n) FROM t").await, "2 | 3");
    session
        .run("ALTER TABLE t SET TBLPROPERTIES ('metadata.generation' = '2')")
        .await;
    for query in ["SELECT max(n) FROM t", "SELECT sum(n) FROM t"] {
        assert_mentions(session.error(query).await, &["t/a"]);
    }
    place.write("t/a", "5\n").await;
    session.run("ALTER TABLE t REFRESH METADATA").await;
    place.set("t/a", None).await;
    assert_eq!(session.one("SELECT max(n) FROM t").await, "5");
}

#[tokio::test]
async fn a_stored_table_with_a_refused_property_is_shown_mended_and_dropped() {
    let place = Place::on_disk();
    place.write("t/a", "{\"n\": 1}\n").await;
    for name in ["mended", "dropped"] {
        let table = format!(
            "(n INT) STORED AS JSON WITH SERDEPROPERTIES ('unheard' = 'true') LOCATION '$DATA/t' {CACHED}"
        );
        place
            .session()
            .await
            .run(&format!(
                "CREATE EXTERNAL TABLE {name} {table}; MSCK REPAIR TABLE {name}"
            ))
            .await;
    }
    edit(&place, "_catalog", "unheard", "json.null.empty.line");
    let session = place.session().await;
    assert_mentions(
        session.one("SHOW CREATE TABLE mended").await,
        &["json.null.empty.line"],
    );
    assert_mentions(session.one("DESCRIBE FORMATTED mended").await, &["json"]);
    assert_mentions(
        session.error("SELECT * FROM mended").await,
        &["json.null.empty.line", "set it to ''"],
    );
    session.run("ALTER TABLE mended SET SERDEPROPERTIES ('json.null.empty.line' = ''); DROP TABLE dropped").await;
    assert_eq!(session.one("SELECT * FROM mended").await, "1");
    assert!(!session.one("SHOW TABLES").await.contains("dropped"));
}

/// See `testdata/README.md`.
#[tokio::test]
async fn definitions_of_format_1_keep_their_meaning() {
    let place = Place::on_disk();
    for (key, content) in files_below(&repository().join("testdata/format-1-definitions")) {
        let path = place.path("warehouse").join(key);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let session = place.session().await;
    for view in ["cities", "named_cities"] {
        assert_eq!(session.one(&format!("SELECT * FROM {view}")).await, "A | B");
    }
    let tables_of_format_2 = || {
        let is_current = |content: &[u8]| content.starts_with(br#"{"format_version":2,"#);
        files_below(&place.path("warehouse/_catalog/tables"))
            .into_iter()
            .filter(|(_, it)| is_current(it))
            .count()
    };
    for (migrated, table) in ["lazy", "open_csv", "long_delimiter", "unknown_keys"]
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            session.one(&format!("SELECT * FROM {table}")).await,
            "x; | y"
        );
        // The first write stores the definition anew, so that the release of format 1 refuses the table.
        assert_eq!(tables_of_format_2(), migrated);
        let rows = session
            .run(&format!(
                "INSERT INTO {table} SELECT * FROM {table}; SELECT * FROM {table}"
            ))
            .await;
        assert_eq!(rows, ["x; | y", "x; | y"]);
    }
}
