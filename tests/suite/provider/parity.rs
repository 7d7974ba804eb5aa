//! The same folders through `ListingTable` and `ManifestTable`. DataFusion writes the files.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Constraint, Constraints};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::datasource::file_format::FileFormat as DataFusionFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::prelude::{SessionContext, col, ident, lit};
use datafusion_mct::{
    CompactOptions, Error, ErrorKind, FileFormat, ManifestTable, ManifestTableConfig,
};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use url::Url;

use super::{explain, open, rows, session};
use crate::support::{Place, assert_mentions};

const COLUMNS: &str = r#"
    arrow_cast(value, 'UInt64') * arrow_cast(3000000000000000, 'UInt64') AS "UserId",
    arrow_cast(value % 200, 'UInt8') AS tiny,
    arrow_cast(nullif('name "' || (value % 17) || '", é', 'name "3", é'), 'Utf8') AS "Name",
    arrow_cast(repeat('x', 70) || value, 'Utf8') AS long_text,
    arrow_cast(1700000000000 + value * 3600000, 'Timestamp(Millisecond, Some("+08:00"))') AS "At",
    CAST(value AS DOUBLE) / 4 AS ratio,
    CAST(value AS DECIMAL(12, 2)) AS amount,
    arrow_cast(CAST(value AS INT), 'Date32') AS born"#;

/// Types that only Parquet holds.
const MORE_COLUMNS: &str = r#",
    arrow_cast(value, 'LargeUtf8') AS large,
    arrow_cast(value * 1000, 'Time64(Microsecond)') AS clock,
    arrow_cast(value, 'Duration(Millisecond)') AS took,
    arrow_cast('k' || (value % 3), 'Dictionary(Int32, Utf8)') AS kind,
    make_array(arrow_cast(value, 'UInt32')) AS list,
    named_struct('Inner', arrow_cast(value, 'UInt16')) AS "Nested""#;

const KEYS: &str = r#", value % 4 AS "Year", 'r ' || (value % 3) AS region"#;

const QUERIES: [&str; 11] = [
    r#"SELECT * FROM $T ORDER BY "UserId""#,
    r#"SELECT count(*), min("UserId"), max("UserId"), min("Name"), max(long_text), max("At") FROM $T"#,
    r#"SELECT min(region), max("Year"), count(region) FROM $T"#,
    r#"SELECT "UserId" FROM $T WHERE "UserId" > 17000000000000000000 ORDER BY 1"#,
    r#"SELECT count(*) FROM $T WHERE tiny BETWEEN 120 AND 135 AND "Name" IS NOT NULL"#,
    r#"SELECT count(*) FROM $T WHERE "At" >= '2024-06-01T00:00:00+08:00'"#,
    r#"SELECT amount FROM $T WHERE long_text = repeat('x', 70) || '999'"#,
    r#"SELECT "Year", region, sum(amount) FROM $T WHERE "Year" > 1 AND region <> 'r 0' GROUP BY 1, 2 ORDER BY 1, 2"#,
    r#"SELECT count(*) FROM $T a JOIN $T b ON a."UserId" = b."UserId" WHERE a.tiny < 3"#,
    r#"SELECT "Name", ratio FROM $T ORDER BY ratio DESC LIMIT 3"#,
    r#"SELECT count(*) FROM $T WHERE ratio < 10 OR region = 'r 1'"#,
];

fn partition_cols() -> Vec<(String, DataType)> {
    let text = DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
    vec![("Year".into(), DataType::UInt16), ("region".into(), text)]
}

/// Registers a `ListingTable` as `theirs`, and returns its configuration as ours.
async fn register_theirs(
    session: &SessionContext,
    config: ListingTableConfig,
) -> ManifestTableConfig {
    let ours = ManifestTableConfig::new(config.table_paths[0].clone())
        .with_listing_options(config.options.clone().unwrap());
    let (config, ours) = match config.file_schema.clone() {
        Some(schema) => (config, ours.with_schema(schema)),
        None => (config.infer_schema(&session.state()).await.unwrap(), ours),
    };
    session.deregister_table("theirs").unwrap();
    session
        .register_table("theirs", Arc::new(ListingTable::try_new(config).unwrap()))
        .unwrap();
    ours
}

fn listing_config(url: &str, options: ListingOptions) -> ListingTableConfig {
    ListingTableConfig::new(ListingTableUrl::parse(url).unwrap()).with_listing_options(options)
}

async fn assert_same(session: &SessionContext, queries: &[&str], state: &str) {
    let theirs = session.table_provider("theirs").await.unwrap();
    assert_eq!(
        session.table_provider("t").await.unwrap().schema(),
        theirs.schema(),
        "{state}"
    );
    for query in queries {
        let expected = rows(session, &query.replace("$T", "theirs")).await;
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(
            rows(session, &query.replace("$T", "t")).await,
            expected,
            "{state}: {query}"
        );
    }
}

/// Compares a plain table, and then a cached, an analyzed and a compacted one.
async fn assert_same_in_every_state(
    session: &SessionContext,
    config: ManifestTableConfig,
    manifest: &str,
    queries: &[&str],
) {
    open(session, config.clone()).await;
    assert_same(session, queries, "plain").await;
    let table = open(session, config.clone().with_manifest(manifest)).await;
    assert_same(session, queries, "cached").await;
    assert!(
        table
            .analyze(&session.state())
            .await
            .unwrap()
            .files_analyzed
            > 0
    );
    assert_same(session, queries, "analyzed").await;
    let options = CompactOptions {
        min_input_files: 1,
        ..CompactOptions::default()
    };
    assert!(
        table
            .compact(&session.state(), options)
            .await
            .unwrap()
            .added_files
            > 0
    );
    open(session, config.with_manifest(manifest)).await;
    assert_same(session, queries, "compacted and opened again").await;
    assert_mentions(explain(session, "SELECT * FROM t").await, &["copies="]);
}

async fn compare(format: Arc<dyn DataFusionFormat>, columns: &str, gives_schema: bool) {
    let place = Place::on_disk();
    let session = session();
    let folder = format!("{}/data/t/", place.root);
    let query = format!("SELECT {columns}{KEYS} FROM range(6000)");
    let extension = format.get_ext();
    let frame = session.sql(&query).await.unwrap();
    let by_keys =
        DataFrameWriteOptions::new().with_partition_by(vec!["Year".into(), "region".into()]);
    let written = match extension.as_str() {
        "parquet" => frame.write_parquet(&folder, by_keys, None).await,
        "csv" => frame.write_csv(&folder, by_keys, None).await,
        _ => frame.write_json(&folder, by_keys, None).await,
    };
    written.unwrap();
    place
        .write("t/Year=1/region=r 1/notes.txt", "not data")
        .await;
    place
        .write(
            &format!("t/Year=1/region=r 1/old/0.{extension}"),
            "not data",
        )
        .await;

    let options = ListingOptions::new(format).with_table_partition_cols(partition_cols());
    let mut config = listing_config(&folder, options);
    if gives_schema {
        let frame = session
            .sql(&format!("SELECT {columns} FROM range(1)"))
            .await
            .unwrap();
        config = config.with_schema(Arc::new(frame.schema().as_arrow().clone()));
    }
    let ours = register_theirs(&session, config).await;
    assert_same_in_every_state(
        &session,
        ours,
        &format!("{}/manifest", place.root),
        &QUERIES,
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_gives_the_same_schema_and_rows() {
    for gives_schema in [false, true] {
        compare(
            Arc::new(ParquetFormat::default()),
            &format!("{COLUMNS}{MORE_COLUMNS}"),
            gives_schema,
        )
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn csv_gives_the_same_schema_and_rows() {
    compare(Arc::new(CsvFormat::default()), COLUMNS, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn json_gives_the_same_schema_and_rows() {
    compare(Arc::new(JsonFormat::default()), COLUMNS, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn text_schemas_are_inferred_alike_on_a_registered_store() {
    let semicolons = CsvFormat::default()
        .with_delimiter(b';')
        .with_quote(b'\'')
        .with_has_header(false);
    let formats: [(Arc<dyn DataFusionFormat>, &str); 3] = [
        (
            Arc::new(CsvFormat::default()),
            "Id,When,Note\n1,2024-03-01,\"a,b\"\n2,2024-03-02,\n",
        ),
        (Arc::new(semicolons), "1;'a;b';true\n2;c;false\n"),
        (
            Arc::new(JsonFormat::default()),
            "{\"Id\": 1, \"Tags\": [\"a\"], \"At\": {\"X\": 1.5}}\n{\"Id\": 2}\n",
        ),
    ];
    for (format, content) in formats {
        let session = session();
        let store = Arc::new(InMemory::new());
        session.register_object_store(&Url::parse("memory://").unwrap(), Arc::clone(&store) as _);
        store
            .put(
                &format!("my table/a.{}", format.get_ext()).into(),
                content.into(),
            )
            .await
            .unwrap();
        let ours = register_theirs(
            &session,
            listing_config("memory:///my%20table/", ListingOptions::new(format)),
        )
        .await;
        assert_same_in_every_state(
            &session,
            ours,
            "memory:///manifest",
            &["SELECT * FROM $T ORDER BY 1"],
        )
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_dataframe_writes_is_read_by_both() {
    let formats: [Arc<dyn DataFusionFormat>; 3] = [
        Arc::new(ParquetFormat::default()),
        Arc::new(CsvFormat::default()),
        Arc::new(JsonFormat::default()),
    ];
    for format in formats {
        let place = Place::on_disk();
        let session = session();
        let files = session
            .sql(&format!("SELECT {COLUMNS} FROM range(1)"))
            .await
            .unwrap();
        let options = ListingOptions::new(format)
            .with_file_extension(".data")
            .with_table_partition_cols(partition_cols());
        let config = listing_config(&format!("file://{}/data/t/", place.root), options)
            .with_schema(Arc::new(files.schema().as_arrow().clone()));
        let ours = register_theirs(&session, config).await;
        let table = open(
            &session,
            ours.with_manifest(format!("{}/manifest", place.root)),
        )
        .await;
        assert_eq!(rows(&session, "SELECT count(*) FROM t").await, ["0"]);

        let keys = r#"arrow_cast(value % 4, 'UInt16') AS "Year", arrow_cast('r ' || (value % 3), 'Dictionary(UInt16, Utf8)') AS region"#;
        for range in ["0, 5000", "5000, 6000"] {
            let frame = session
                .sql(&format!("SELECT {COLUMNS}, {keys} FROM range({range})"))
                .await
                .unwrap();
            frame
                .write_table("t", DataFrameWriteOptions::new())
                .await
                .unwrap();
        }
        assert_eq!(
            session
                .read_table(table)
                .unwrap()
                .filter(ident("Year").eq(lit(1)))
                .unwrap()
                .count()
                .await
                .unwrap(),
            1500
        );
        assert_same(&session, &QUERIES, "written").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_order_spares_the_sort_and_is_kept_by_writes() {
    let place = Place::on_disk();
    let session = session();
    let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));
    let config = |name: &str| {
        ManifestTableConfig::new(format!("{}/data/{name}", place.root))
            .with_format(FileFormat::Parquet)
            .with_schema(Arc::clone(&schema))
            .with_partition_cols(vec![("part".into(), DataType::Int64)])
            .with_file_sort_order(vec![vec![col("id").sort(false, true)]])
    };
    let query = "SELECT id FROM t ORDER BY id DESC";
    let expected = rows(&session, "SELECT value FROM range(400000) ORDER BY 1 DESC").await;
    for config in [
        config("plain"),
        config("cached").with_manifest(format!("{}/manifest", place.root)),
    ] {
        open(&session, config).await;
        rows(
            &session,
            "INSERT INTO t SELECT value, value % 5 FROM range(400000)",
        )
        .await;
        assert!(!explain(&session, query).await.contains("SortExec"));
        assert_mentions(
            explain(&session, "SELECT id FROM t ORDER BY id").await,
            &["SortExec"],
        );
        assert!(rows(&session, query).await == expected);
        let twice = "SELECT id FROM t UNION ALL SELECT id FROM t ORDER BY id DESC LIMIT 3";
        assert_eq!(rows(&session, twice).await, ["399999", "399999", "399998"]);
        assert_eq!(
            rows(
                &session,
                "SELECT id FROM t WHERE part = 2 ORDER BY id DESC LIMIT 2"
            )
            .await,
            ["399997", "399992"]
        );
    }

    // So many partitions that most are buffered and sorted by partition before they are written.
    open(&session, config("many")).await;
    rows(
        &session,
        "INSERT INTO t SELECT value, value % 300 FROM range(60000)",
    )
    .await;
    let expected = rows(
        &session,
        "SELECT value FROM range(60000) WHERE value % 300 IN (0, 1, 150) ORDER BY 1 DESC",
    )
    .await;
    assert_eq!(
        rows(
            &session,
            "SELECT id FROM t WHERE part IN (0, 1, 150) ORDER BY id DESC"
        )
        .await,
        expected
    );
}

#[tokio::test]
async fn constraints_and_not_null_hold() {
    let place = Place::on_disk();
    place.write("t/1.json", r#"{"id": 1, "name": "a"}"#).await;
    let session = session();
    let fields = vec![
        Field::new("id", DataType::Int64, false),
        Field::new("name", DataType::Utf8, true),
    ];
    let constraints = Constraints::new_unverified(vec![Constraint::PrimaryKey(vec![0])]);
    let config = ManifestTableConfig::new(place.path("data/t"))
        .with_format(FileFormat::Json)
        .with_schema(Arc::new(Schema::new(fields)))
        .with_constraints(constraints.clone());
    assert_eq!(
        open(&session, config).await.constraints(),
        Some(&constraints)
    );
    // Only a primary key lets `name` be left out of the groups.
    assert_eq!(
        rows(&session, "SELECT id, name FROM t GROUP BY id").await,
        ["1 | a"]
    );

    assert!(
        session
            .sql("INSERT INTO t VALUES (NULL, 'b')")
            .await
            .unwrap()
            .collect()
            .await
            .is_err()
    );
    place.write("t/2.json", r#"{"name": "b"}"#).await;
    let error = Error::from(
        session
            .table("t")
            .await
            .unwrap()
            .collect()
            .await
            .unwrap_err(),
    );
    assert_eq!(error.kind(), ErrorKind::BadData);
    assert_mentions(error, &["id", "NOT NULL"]);
}

#[tokio::test]
async fn an_option_that_would_be_ignored_is_refused() {
    let place = Place::on_disk();
    let options = ListingOptions::new(Arc::new(CsvFormat::default().with_comment(Some(b'#'))));
    let config = ManifestTableConfig::new(place.path("data/t")).with_listing_options(options);
    assert_mentions(
        ManifestTable::open_or_create(&session().state(), config)
            .await
            .unwrap_err(),
        &["comment"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn hints_that_only_the_guards_make_safe_are_not_used() {
    let place = Place::on_disk();
    let session = session();
    // Stock DataFusion takes a negative NaN for the least number.
    let query = "SELECT value AS n, CASE WHEN value % 2 = 0 THEN -CAST('NaN' AS DOUBLE) ELSE 7.0 END AS x FROM range($RANGE)";
    rows(
        &session,
        &format!(
            "CREATE TABLE theirs AS {}",
            query.replace("$RANGE", "200000")
        ),
    )
    .await;
    for file in 0..40 {
        let part = query.replace("$RANGE", &format!("{}, {}", file * 5000, (file + 1) * 5000));
        rows(
            &session,
            &format!("COPY ({part}) TO '{}/data/t/{file:02}.parquet'", place.root),
        )
        .await;
    }
    let config = ManifestTableConfig::new(place.path("data/t"))
        .with_format(FileFormat::Parquet)
        .with_manifest(format!("{}/manifest", place.root));
    open(&session, config)
        .await
        .analyze(&session.state())
        .await
        .unwrap();
    for query in [
        "SELECT count(*) FROM $T WHERE x < 5",
        "SELECT min(n), max(n + 1) FROM $T WHERE n % 7 > 0",
    ] {
        assert_eq!(
            rows(&session, &query.replace("$T", "t")).await,
            rows(&session, &query.replace("$T", "theirs")).await
        );
    }
}

#[tokio::test]
async fn a_kept_schema_gives_way_to_other_options() {
    let place = Place::on_disk();
    place.write("t/1.csv", "id\n5\n").await;
    let session = session();
    for (has_header, column) in [(false, "column_1"), (true, "id")] {
        let format = CsvFormat::default().with_has_header(has_header);
        let config = ManifestTableConfig::new(place.path("data/t"))
            .with_listing_options(ListingOptions::new(Arc::new(format)))
            .with_manifest(place.path("manifest"));
        assert_eq!(
            open(&session, config).await.schema().field(0).name(),
            column
        );
    }
}
