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
