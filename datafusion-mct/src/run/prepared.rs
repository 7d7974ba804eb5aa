//! PREPARE and EXECUTE. A statement is planned anew at each run, so it sees the tables as they are
//! then.

use std::sync::Arc;

use datafusion::config::CatalogOptions;
use datafusion::logical_expr::{Execute, LogicalPlan, Prepare, Statement};
use mct_common::error::{Result, bail};
use mct_planner::on_large_stack;
use mct_query::{Parsed, Planned, Purpose, constant, convert};

use super::{Output, Runner};

/// A statement that was prepared through `Mct::sql`.
pub(crate) struct Prepared {
    /// The whole PREPARE.
    parsed: Parsed,
    /// Where its unqualified names are looked up.
    current: CatalogOptions,
}

impl Runner {
    /// The session is given the statement too, so that its names and ours are one set.
    pub(super) async fn prepare(&self, prepare: Prepare, parsed: Parsed) -> Result<Output> {
        let name = prepare.name.clone();
        let plan = LogicalPlan::Statement(Statement::Prepare(prepare));
        let output = self.run_in_session(plan).await?;
        let current = self.current();
        let prepared = Arc::new(Prepared { parsed, current });
        self.prepared.lock().insert(name, prepared);
        Ok(output)
    }

    pub(super) async fn execute(&self, execute: Execute) -> Result<Output> {
        let prepared = self.prepared.lock().get(&execute.name).cloned();
        let Some(prepared) = prepared else {
            return self.execute_of_application(execute).await;
        };
        let mut state = self.state()?;
        state.config_mut().options_mut().catalog = prepared.current.clone();
        let mut planned = self
            .plan(state, &prepared.parsed, Purpose::Statement)
            .await?;
        let LogicalPlan::Statement(Statement::Prepare(Prepare { fields, input, .. })) =
            planned.plan
        else {
            bail!(Internal, "{} is no prepared statement", execute.name)
        };
        if !fields.is_empty() && fields.len() != execute.parameters.len() {
            bail!(
                Invalid,
                "{} takes {} parameters, not {}",
                execute.name,
                fields.len(),
                execute.parameters.len()
            );
        }
        let mut values = Vec::new();
        for (index, parameter) in execute.parameters.into_iter().enumerate() {
            let value = constant(parameter, &planned.state)?;
            values.push(match fields.get(index) {
                Some(field) => convert(&value, field.data_type())?,
                None => value,
            });
        }
        let with_values = async { Arc::unwrap_or_clone(input).with_param_values(values) };
        planned.plan = on_large_stack(with_values).await?;
        self.run_planned(planned).await
    }

    /// Runs a statement that the application has prepared, or reports that nobody has.
    async fn execute_of_application(&self, execute: Execute) -> Result<Output> {
        let plan = LogicalPlan::Statement(Statement::Execute(execute));
        let planning = async {
            let frame = self.session.execute_logical_plan(plan).await?;
            Planned::new(self.state()?, frame.into_unoptimized_plan())
        };
        self.run_planned(on_large_stack(planning).await?).await
    }
}
