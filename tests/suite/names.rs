//! What a statement's columns are called, and which table is blamed when one is missing.

use datafusion_mct::ErrorKind;
use itertools::Itertools;

use crate::support::{Place, assert_mentions};

#[tokio::test]
async fn only_the_names_that_a_star_repeats_are_numbered() {
    let place = Place::on_disk();
    let session = place.session().await;
    session.run("CREATE TABLE t (a BIGINT)").await;
    for (sql, names) in [
        ("SELECT *, a, a + 1 AS x FROM t", "a a_1 x"),
        ("SELECT *, CAST(a AS INT) FROM t", "a a_1"),
        ("SELECT *, 1 AS a FROM (SELECT a FROM t)", "a a_1"),
        (
            "SELECT b FROM (SELECT t.*, u.b, t.a FROM t, (SELECT 1 b) u) z",
            "b",
        ),
        ("WITH unused AS (SELECT *, a FROM t) SELECT a FROM t", "a"),
    ] {
        let frame = session.mct.sql(sql).await.unwrap();
        let found = frame
            .schema()
            .fields()
            .iter()
            .map(|field| field.name())
            .join(" ");
        assert_eq!(found, names, "{sql}");
    }
    assert_mentions(
        session.error("SELECT *, a, nothing(a) FROM t").await,
        &["nothing"],
    );
}

#[tokio::test]
async fn a_missing_table_is_told_from_a_cte_and_a_function() {
    let place = Place::on_disk();
    let session = place.session().await;
    let error = session
        .error("WITH c AS (SELECT 1) SELECT * FROM c, range(2), \"it's\"")
        .await;
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_eq!(error.position(), Some((1, 49)));
    assert_mentions(error, &["it's", "does not exist"]);
    let error = session
        .error("WITH c AS (SELECT 1) SELECT nothing FROM c, range(2)")
        .await;
    assert_eq!(error.kind(), ErrorKind::Invalid);
}
