//! Runs DataFusion's own statements.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Field;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, Statement};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::Query;
use itertools::Itertools;
use mct_common::error::{Error, Result, bail};
use mct_common::name::TableName;
use mct_common::statement::ReadOnly;
use mct_planner::cte::{Decision, analyzed};
use mct_planner::query::{self, Planned, Tokens};

use super::{Output, Runner};
use crate::rows::Rows;

impl Runner {
    pub(super) async fn query_or_insert(&self, text: &str) -> Result<Output> {
        let state = self.state()?;
        let tokens = query::tokenize(text, &state)?;
        match self.inserts(text, &tokens)? {
            Some(_) if self.catalog.is_read_only => Err(ReadOnly::refusal()),
            Some(inserts) => self.insert(&inserts).await,
            None => self.query(state, &tokens).await,
        }
    }

    pub(super) async fn query(&self, state: SessionState, tokens: &Tokens) -> Result<Output> {
        let Planned {
            state,
            plan,
            decisions,
        } = match self.plan(state, tokens, &|_| {}).await? {
            Planned {
                plan: LogicalPlan::Statement(Statement::Execute(execute)),
                ..
            } => self.plan_execute(execute).await?,
            planned => planned,
        };
        Ok(match plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) if !decisions.is_empty() => self
                .rows(with_decisions(
                    DataFrame::new(state, plan).collect().await?,
                    &decisions,
                )?)?,
            LogicalPlan::Ddl(_) if self.catalog.is_read_only => return Err(ReadOnly::refusal()),
            LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => {
                let schema = std::sync::Arc::clone(plan.schema().inner());
                Output::Summary(concat_batches(
                    &schema,
                    &DataFrame::new(state, plan).collect().await?,
                )?)
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                let frame = self.session.execute_logical_plan(plan.clone()).await?;
                // DataFusion hands back what it has no way to run, such as CREATE INDEX.
                if matches!(
                    frame.logical_plan(),
                    LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)
                ) {
                    bail!(Invalid, "{} is not supported", plan.display());
                }
                if let LogicalPlan::Statement(statement) = &plan {
                    self.note_prepared(statement, tokens);
                }
                if frame.schema().fields().is_empty() {
                    Output::Done
                } else {
                    Output::Rows(Box::new(frame))
                }
            }
            plan => Output::Rows(Box::new(DataFrame::new(state, plan))),
        })
    }

    /// Plans a query whose rows go into a table.
    pub(super) async fn plan_source(
        &self,
        state: SessionState,
        tokens: &Tokens,
        targets: Option<&[&Field]>,
    ) -> Result<(SessionState, LogicalPlan)> {
        let Planned { state, plan, .. } = self
            .plan(state, tokens, &|query| {
                query::prepare_source(query, targets)
            })
            .await?;
        let plan = analyzed(plan, &state)?;
        Ok((state, plan))
    }

    /// Plans again if a table is missing only because another process has just made its schema.
    pub(super) async fn plan(
        &self,
        state: SessionState,
        tokens: &Tokens,
        adjust: &(dyn Fn(&mut Query) + Sync),
    ) -> Result<Planned> {
        let error = match crate::catalog::plan_query(state, tokens, "", adjust).await {
            Err(error) if missing_table(&error).is_some() => error,
            outcome => return outcome,
        };
        self.catalog.sync_tables().await?;
        let error = match crate::catalog::plan_query(self.state()?, tokens, "", adjust).await {
            Err(again) => {
                if missing_table(&again).is_some() {
                    again
                } else {
                    error
                }
            }
            planned => return planned,
        };
        let name = TableName::resolve(
            &missing_table(&error).unwrap_or_else(|| "".into()),
            &self.current(),
        );
        let explained = self.catalog.schema(&name.schema).await.err();
        let explained = if let Some(explained) = explained {
            explained
        } else {
            self.catalog.not_found(&name).await
        };
        Err(error.position().into_iter().fold(explained, Error::at))
    }

    /// The tokens of the query that starts at an offset, keeping their places in the whole text.
    pub(super) fn tokens_from(text: &str, start: usize, state: &SessionState) -> Result<Tokens> {
        let blanked: String = text[..start]
            .chars()
            .map(|c| if c == '\n' { c } else { ' ' })
            .collect();
        query::tokenize(&(blanked + &text[start..]), state)
    }
}

/// DataFusion has no error of its own kind for this.
fn missing_table(error: &Error) -> Option<TableReference> {
    Some(TableReference::parse_str(
        error
            .to_string()
            .strip_prefix("table '")?
            .strip_suffix("' not found")?,
    ))
}

fn with_decisions(explained: Vec<RecordBatch>, decisions: &[Decision]) -> Result<RecordBatch> {
    let cell = |batch: &RecordBatch, column: usize, row| {
        batch
            .column(column)
            .as_string::<i32>()
            .value(row)
            .to_owned()
    };
    let mut rows = explained
        .iter()
        .flat_map(|batch| {
            (0..batch.num_rows()).map(|row| (cell(batch, 0, row), cell(batch, 1, row)))
        })
        .collect_vec();
    let line = |Decision {
                    name,
                    shared,
                    reason,
                }: &Decision| {
        format!(
            "{name}: {} ({reason})",
            if *shared { "materialized" } else { "inlined" }
        )
    };
    rows.push(("ctes".into(), decisions.iter().map(line).join("\n")));
    Rows::of(&rows)
        .text("plan_type", |row| row.0.clone())
        .text("plan", |row| row.1.clone())
        .finish()
}
