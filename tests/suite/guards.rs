//! Each guard has a file of cases that stock DataFusion fails. When an upgrade makes one pass, its guard can go.

use datafusion::prelude::SessionContext;
use sqllogictest::{DefaultColumnType, QueryExpect, Record};

use crate::support::{files_below, lines, repository};

/// Whether DataFusion, with none of our rules, gives every answer that a script expects.
async fn passes_on_stock(script: &str) -> bool {
    let stock = SessionContext::new();
    for record in sqllogictest::parse::<DefaultColumnType>(script).unwrap() {
        let run = async |sql: &str| stock.sql(sql).await?.collect().await;
        match record {
            Record::Statement {
                sql,
                expected: sqllogictest::StatementExpect::Ok,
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
    for (name, script) in scripts {
        let guard = repository()
            .join("datafusion-mct/planner/src/guards")
            .join(name.trim_end_matches(".slt"));
        assert!(
            guard.is_dir() || guard.with_extension("rs").exists(),
            "{name} is named after no guard"
        );
        assert!(
            !passes_on_stock(&String::from_utf8(script).unwrap()).await,
            "the guard of {name} is no longer needed"
        );
    }
}
