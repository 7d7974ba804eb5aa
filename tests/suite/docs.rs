//! Runs the SQL examples of the docs. Their Rust examples are doctests of this package.

use mct_tests::Dialect;

use crate::support::{Place, assert_mentions, files_below, repository};

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_of_each_page_run_in_order() {
    let mut pages = files_below(&repository().join("docs"));
    pages.retain(|name, _| name.ends_with(".md"));
    pages.insert(
        "README.md".into(),
        std::fs::read(repository().join("README.md")).unwrap(),
    );
    let mut examples = 0;
    for (name, page) in pages {
        let place = Place::on_mock(Dialect::S3).await;
        for (key, content) in files_below(&repository().join("examples/quickstart")) {
            place.mock().fill([format!("bucket/{key}")], content);
        }
        let page = String::from_utf8(page).unwrap();
        let blocks: Vec<_> = page
            .split("```sql\n")
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0)
            .collect();
        let done = place
            .shell()
            .args(["-c", &blocks.concat()])
            .output()
            .unwrap();
        assert!(
            done.status.success(),
            "{name}: {}",
            String::from_utf8_lossy(&done.stderr)
        );
        examples += blocks.len();
    }
    assert!(examples >= 10);
}

#[test]
fn the_quickstart_prints_what_the_readme_shows() {
    let place = Place::on_disk();
    for _ in 0..2 {
        let done = place
            .shell()
            .current_dir(repository())
            .args(["-f", "examples/quickstart/quickstart.sql"])
            .output();
        let table = String::from_utf8(done.unwrap().stdout).unwrap();
        assert_mentions(&table, &["2024-03-03"]);
        assert_mentions(
            std::fs::read_to_string(repository().join("README.md")).unwrap(),
            &[&table],
        );
    }
}

#[tokio::test]
async fn queries_mean_what_the_moving_page_says() {
    let session = Place::on_disk().session().await;
    let query = r"SELECT 1/2, [10, 20][1], date_format(DATE '2024-03-01', 'yyyy-MM'), concat('a', NULL), log(100),
                  regexp_replace('aa', 'a', 'b'), length('a\tb'), length(E'a\tb')";
    assert_eq!(
        session.one(query).await,
        "0 | 10 | yyyy-MM | a | 2.0 | ba | 4 | 3"
    );
    assert_eq!(
        session
            .run("SELECT * FROM (VALUES (NULL), (1)) ORDER BY 1")
            .await,
        ["1", "NULL"]
    );
}
