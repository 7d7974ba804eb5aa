//! Runs DataFusion's own statements.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, Statement};
use itertools::Itertools;
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::name::TableName;
use mct_common::statement::ReadOnly;
use mct_planner::guards::shown_in_session_zone;
use mct_planner::on_large_stack;
use mct_query::{Decision, MissingTable, Parsed, Planned, Purpose, missing_table};

use super::time_zone::names_time_zone;
use super::{Output, Runner};
use crate::catalog::plan_query;
use crate::rows::Rows;

/// It states a fact about the application's threads. A wrong value would let a statement abort the
/// process.
const STACK_SETTING: &str = "mct.stack_bytes";

/// The runtime's settings make folders for spills, and lift the memory limit.
fn changes_runtime(statement: &Statement) -> bool {
    let variable = match statement {
        Statement::SetVariable(set) => &set.variable,
        Statement::ResetVariable(reset) => &reset.variable,
        _ => return false,
    };
    variable.to_lowercase().starts_with("datafusion.runtime.")
}

impl Runner {
    pub(super) async fn query(&self, state: SessionState, parsed: Parsed) -> Result<Output> {
        let planned = self.plan(state, &parsed, Purpose::Statement).await?;
        match planned.plan {
            LogicalPlan::Statement(Statement::Execute(execute)) => self.execute(execute).await,
            LogicalPlan::Statement(Statement::Prepare(prepare)) => {
                self.prepare(prepare, parsed).await
            }
            _ => self.run_planned(planned).await,
        }
    }

    /// Runs a plan to its end, unless it is a query, which runs when its rows are read.
    pub(super) async fn run_planned(&self, mut planned: Planned) -> Result<Output> {
        match &planned.plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) if !planned.decisions.is_empty() => {
                let decisions = std::mem::take(&mut planned.decisions);
                let explained = planned.into_frame().collect().await?;
                self.rows(with_decisions(&explained, &decisions)?)
            }
            LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => {
                let schema = Arc::clone(planned.plan.schema().inner());
                let counts = planned.into_frame().collect().await?;
                Ok(Output::Summary(concat_batches(&schema, &counts)?))
            }
            LogicalPlan::Ddl(_) if self.catalog.is_read_only => Err(ReadOnly::refusal()),
            LogicalPlan::Statement(statement)
                if self.catalog.is_read_only && changes_runtime(statement) =>
            {
                Err(ReadOnly::refusal())
            }
            LogicalPlan::Statement(Statement::SetVariable(set))
                if set.variable.eq_ignore_ascii_case(STACK_SETTING) =>
            {
                bail!(
                    Invalid,
                    "{STACK_SETTING} is the size of the threads' stacks, which only the application can set"
                )
            }
            LogicalPlan::Statement(Statement::SetVariable(set))
                if names_time_zone(&set.variable) =>
            {
                self.set_time_zone(&set.value).await
            }
            LogicalPlan::Statement(Statement::Deallocate(deallocate)) => {
                self.prepared.lock().remove(&deallocate.name);
                self.run_in_session(planned.plan).await
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                self.run_in_session(planned.plan).await
            }
            _ => {
                planned.plan = shown_in_session_zone(planned.plan, planned.state.config_options())?;
                Ok(Output::Rows(Box::new(planned.into_frame())))
            }
        }
    }

    /// Runs a statement that changes the application's session.
    pub(super) async fn run_in_session(&self, plan: LogicalPlan) -> Result<Output> {
        let frame = on_large_stack(self.session.execute_logical_plan(plan)).await?;
        // DataFusion hands back what it has no way to run, such as CREATE INDEX.
        if let plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) = frame.logical_plan() {
            bail!(Invalid, "{} is not supported", plan.display());
        }
        if frame.schema().fields().is_empty() {
            return Ok(Output::Done);
        }
        Ok(Output::Rows(Box::new(frame)))
    }

    /// Plans again if a table is missing only because another process has just made its schema.
    pub(super) async fn plan(
        &self,
        state: SessionState,
        parsed: &Parsed,
        purpose: Purpose<'_>,
    ) -> Result<Planned> {
        let error = match plan_query(state.clone(), parsed, purpose).await {
            Err(error) if error.kind() == ErrorKind::Invalid => error,
            outcome => return outcome,
        };
        let Ok(Some(_)) = missing_table(&state, parsed).await else {
            return Err(error);
        };
        self.catalog.sync_tables().await?;
        match missing_table(&state, parsed).await? {
            Some(missing) => Err(self.explain_missing(&missing, &state).await),
            None => plan_query(state, parsed, purpose).await,
        }
    }

    /// Says whether it is the table or its schema that doesn't exist.
    async fn explain_missing(&self, missing: &MissingTable, state: &SessionState) -> Error {
        let name = TableName::resolve(&missing.name, &state.config_options().catalog);
        let error = match self.catalog.schema(&name.schema).await {
            Ok(_) => self.catalog.not_found(&name).await,
            Err(no_schema) => no_schema,
        };
        error.at(missing.position)
    }
}

/// One row of an EXPLAIN.
struct ExplainRow {
    plan_type: String,
    plan: String,
}

/// The rows of an EXPLAIN, and one more that says what became of each CTE.
fn with_decisions(explained: &[RecordBatch], decisions: &[Decision]) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for batch in explained {
        let types = batch.column(0).as_string::<i32>();
        let plans = batch.column(1).as_string::<i32>();
        for row in 0..batch.num_rows() {
            rows.push(ExplainRow {
                plan_type: types.value(row).into(),
                plan: plans.value(row).into(),
            });
        }
    }
    rows.push(ExplainRow {
        plan_type: "ctes".into(),
        plan: decisions.iter().join("\n"),
    });
    Rows::of(&rows)
        .text("plan_type", |row| row.plan_type.clone())
        .text("plan", |row| row.plan.clone())
        .finish()
}
