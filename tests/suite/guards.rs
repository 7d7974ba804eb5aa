//! Each guard has a file of cases that stock DataFusion fails. When an upgrade makes one pass, its guard can go.

use datafusion::prelude::SessionContext;
use itertools::Itertools;
use sqllogictest::{DefaultColumnType, QueryExpect, Record};

use crate::support::{files_below, lines, repository};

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
                let Ok(rows) = run(&sql).await.map(|batches| lines(&batches)) else {
                    return false;
                };
                if results
                    != if sort_mode.is_some() {
                        rows.into_iter().sorted().collect()
                    } else {
                        rows
                    }
                {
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
