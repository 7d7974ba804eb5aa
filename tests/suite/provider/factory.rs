//! DataFusion's own CREATE EXTERNAL TABLE, with `ManifestTableFactory`.

use std::sync::Arc;

use datafusion::datasource::listing::ListingTable;
use datafusion_mct::{ManifestTable, ManifestTableFactory};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use super::{rows, session};
use crate::support::Place;

#[tokio::test(flavor = "multi_thread")]
async fn stock_statements_give_the_same_tables() {
    let place = Place::on_disk();
    let data = format!("{}/data", place.root);
    let stock = session();
    for format in ["parquet", "csv", "json"] {
        let query = r#"SELECT value AS "Id", value % 3 AS day FROM range(30)"#;
        rows(
            &stock,
            &format!(
                "COPY ({query}) TO '{data}/{format}/' STORED AS {format} PARTITIONED BY (day)"
            ),
        )
        .await;
    }
    place.write("piped/1.txt", "1|a\n2|b\n").await;
    place.write("noted/1.csv", "# note\na\n1\n").await;
    let served = [
        format!("STORED AS PARQUET LOCATION '{data}/parquet/'"),
        format!("STORED AS CSV LOCATION '{data}/csv'"),
        format!("STORED AS JSON PARTITIONED BY (day) LOCATION '{data}/json'"),
        format!(
            r#"("Id" INT UNSIGNED NOT NULL PRIMARY KEY, day INT) STORED AS PARQUET PARTITIONED BY (day) LOCATION '{data}/parquet'"#
        ),
        format!(
            "(n INT, s TEXT DEFAULT 'x') STORED AS CSV WITH ORDER (n) LOCATION '{data}/piped' OPTIONS ('delimiter' '|', 'has_header' 'false')"
        ),
    ];
    let left_to_datafusion = [
        format!("(a TEXT) STORED AS CSV LOCATION '{data}/piped/1.txt'"),
        format!("(a TEXT) STORED AS CSV LOCATION '{data}/piped/*.txt'"),
        format!("STORED AS CSV LOCATION '{data}/noted' OPTIONS ('comment' '#')"),
    ];
    let manifests = format!("{}/manifests", place.root);
    for factory in [
        ManifestTableFactory::new(),
        ManifestTableFactory::new().with_manifests(&manifests),
    ] {
        let ours = session();
        factory.register(&ours);
        for clauses in served.iter().chain(&left_to_datafusion) {
            for session in [&stock, &ours] {
                rows(
                    session,
                    &format!("CREATE OR REPLACE EXTERNAL TABLE t {clauses}"),
                )
                .await;
            }
            let expected = stock.table_provider("t").await.unwrap();
            let table = ours.table_provider("t").await.unwrap();
            assert_eq!(
                table.is::<ManifestTable>(),
                served.contains(clauses),
                "{clauses}"
            );
            assert_eq!(
                table.is::<ListingTable>(),
                left_to_datafusion.contains(clauses),
                "{clauses}"
            );
            assert_eq!(table.schema(), expected.schema(), "{clauses}");
            assert_eq!(table.constraints(), expected.constraints());
            assert_eq!(
                table.get_column_default("s"),
                expected.get_column_default("s")
            );
            assert_eq!(
                table.get_table_definition(),
                expected.get_table_definition()
            );
            let query = "SELECT * FROM t ORDER BY 1";
            assert_eq!(
                rows(&ours, query).await,
                rows(&stock, query).await,
                "{clauses}"
            );
        }
    }
}

#[tokio::test]
async fn a_table_that_is_created_again_has_the_files_and_columns_of_now() {
    let place = Place::on_disk();
    let create = format!(
        "CREATE EXTERNAL TABLE t STORED AS JSON LOCATION '{}/data/t'",
        place.root
    );
    for (file, row, expected) in [
        ("1", r#"{"a": 1}"#, &["1"][..]),
        ("2", r#"{"a": 2, "b": 3}"#, &["1 | NULL", "2 | 3"]),
    ] {
        place.write(&format!("t/{file}.json"), row).await;
        let session = session();
        ManifestTableFactory::new()
            .with_manifests(format!("{}/manifests", place.root))
            .register(&session);
        rows(&session, &create).await;
        assert_eq!(rows(&session, "SELECT * FROM t ORDER BY a").await, expected);
    }
    assert_eq!(
        std::fs::read_dir(format!("{}/manifests", place.root))
            .unwrap()
            .count(),
        1
    );
}

#[tokio::test]
async fn files_of_any_name_count_in_a_bucket_as_they_do_for_datafusion() {
    let store = Arc::new(InMemory::new());
    for name in ["t/a.json", "t/000000_0"] {
        store
            .put(&name.into(), r#"{"id": 1}"#.into())
            .await
            .unwrap();
    }
    let (stock, ours) = (session(), session());
    ManifestTableFactory::new().register(&ours);
    for session in [&stock, &ours] {
        session.register_object_store(&"mem://b".parse().unwrap(), Arc::clone(&store) as _);
        rows(
            session,
            "CREATE EXTERNAL TABLE t STORED AS JSON LOCATION 'mem://b/t/'",
        )
        .await;
        assert_eq!(rows(session, "SELECT count(*) FROM t").await, ["2"]);
    }
    assert!(
        ours.table_provider("t")
            .await
            .unwrap()
            .is::<ManifestTable>()
    );
}
