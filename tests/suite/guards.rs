//! Each guard has a file of cases that stock DataFusion fails. When an upgrade makes one pass, its guard can go.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use sqllogictest::{DefaultColumnType, QueryExpect, Record, StatementExpect};

use crate::support::{Place, Session, assert_mentions, files_below, lines, repository};

/// Whether DataFusion, with none of our rules, gives every answer that a script expects.
async fn passes_on_stock(script: &str) -> bool {
    let stock = SessionContext::new();
    for record in sqllogictest::parse::<DefaultColumnType>(script).unwrap() {
        let run = async |sql: &str| stock.sql(sql).await?.collect().await;
        match record {
            Record::Statement {
                sql,
                expected: StatementExpect::Ok,
                ..
            } => drop(run(&sql).await.unwrap()),
            Record::Query {
                sql,
                expected:
                    QueryExpect::Results {
                        results, sort_mode, ..
                    },
                ..
            } => {
                let Ok(mut rows) = run(&sql).await.map(|batches| lines(&batches)) else {
                    return false;
                };
                if sort_mode.is_some() {
                    rows.sort();
                }
                if rows != results {
                    return false;
                }
            }
            _ => {}
        }
    }
    true
}

#[tokio::test]
async fn stock_datafusion_fails_the_cases_of_each_guard() {
    let scripts = files_below(&repository().join("tests/sql/guards"));
    assert!(!scripts.is_empty());
    let sources = files_below(&repository().join("datafusion-mct/planner"));
    for (name, script) in scripts {
        let module = name.trim_end_matches(".slt");
        let endings = [format!("/{module}.rs"), format!("/{module}/mod.rs")];
        let is_its_source = |path: &String| endings.iter().any(|ending| path.ends_with(ending));
        assert!(
            sources.keys().any(is_its_source),
            "{name} is named after no guard"
        );
        assert!(
            !passes_on_stock(&String::from_utf8(script).unwrap()).await,
            "the guard of {name} is no longer needed"
        );
    }
}

/// Guards that mend the syntax tree, in whole or in part. DataFusion's own `sql` parses for itself.
const NEEDING_OUR_PARSER: &[&str] = &[
    "any_of_list",
    "cast_keys",
    "distinct_from",
    "far_times",
    "indexed_aggregates",
    "inline_percentiles",
    "named_windows",
    "null_treatment",
    "sort_names",
    "time_units",
    "using",
    "zones",
];

/// The queries of a script that give other rows through `SessionContext::sql`.
async fn failures_through_the_session(script: &str) -> Vec<String> {
    let place = Place::on_disk();
    let context = SessionContext::new();
    let session = Session::open(place.builder(), context.clone(), &place.root).await;
    let mut failures = Vec::new();
    for record in sqllogictest::parse::<DefaultColumnType>(script).unwrap() {
        match record {
            Record::Statement {
                sql,
                expected: StatementExpect::Ok,
                ..
            } => drop(session.run(&sql).await),
            Record::Query {
                sql,
                expected:
                    QueryExpect::Results {
                        results, sort_mode, ..
                    },
                ..
            } => {
                let Ok(plan) = context.state().create_logical_plan(&sql).await else {
                    continue;
                };
                // A query is guarded only if it reads a table of ours.
                let reads_ours = |node: &LogicalPlan| {
                    Ok(
                        matches!(node, LogicalPlan::TableScan(scan) if !scan.table_name.table().ends_with("()")),
                    )
                };
                if !plan.exists(reads_ours).unwrap() {
                    continue;
                }
                let run = async || context.sql(&sql).await?.collect().await;
                let mut rows = run()
                    .await
                    .map_or_else(|error| vec![error.to_string()], |batches| lines(&batches));
                if sort_mode.is_some() {
                    rows.sort();
                }
                if rows != results {
                    failures.push(format!("{sql}\n  {rows:?}"));
                }
            }
            _ => {}
        }
    }
    failures
}

#[tokio::test(flavor = "multi_thread")]
async fn the_guards_hold_through_the_sessions_own_sql() {
    let mut failures = Vec::new();
    for (name, script) in files_below(&repository().join("tests/sql/guards")) {
        if !NEEDING_OUR_PARSER.contains(&name.trim_end_matches(".slt")) {
            let found = failures_through_the_session(&String::from_utf8(script).unwrap()).await;
            failures.extend(
                found
                    .into_iter()
                    .map(|failure| format!("{name}: {failure}")),
            );
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn the_sessions_own_sql_refuses_what_it_may_have_misread() {
    let place = Place::on_disk();
    let context = SessionContext::new();
    let session = Session::open(place.builder(), context.clone(), &place.root).await;
    let setup = "CREATE TABLE z AS SELECT 1 k, true p; CREATE TABLE b AS SELECT 2 k, false q;
                 CREATE VIEW v AS SELECT p IS DISTINCT FROM (p AND k > 1) AS differs, k FROM z FULL JOIN b USING (k)";
    session.run(setup).await;
    let run = async |sql: &str| context.sql(sql).await?.collect().await;
    for sql in [
        "SELECT k FROM z RIGHT JOIN b USING (k)",
        "SELECT * FROM z FULL JOIN b USING (k)",
        "SELECT * FROM z NATURAL LEFT JOIN b",
        "SELECT p IS DISTINCT FROM true AND k > 1 FROM z",
    ] {
        assert_mentions(
            run(sql).await.unwrap_err(),
            &["not supported through SessionContext::sql"],
        );
    }
    assert_eq!(
        lines(
            &run("SELECT k, q FROM z LEFT JOIN b USING (k)")
                .await
                .unwrap()
        ),
        ["1 | NULL"]
    );
    assert_eq!(
        lines(&run("SELECT * FROM v ORDER BY k").await.unwrap()),
        ["true | 1", "false | 2"]
    );
}
