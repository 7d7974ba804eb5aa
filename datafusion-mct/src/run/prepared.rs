//! PREPARE and EXECUTE. A statement is planned anew at each run, so it sees the tables as they are then.

use datafusion::config::CatalogOptions;
use datafusion::logical_expr::{Execute, LogicalPlan, Statement};
use mct_common::error::{Result, bail};
use mct_planner::query::{Planned, Tokens, constant};

use super::Runner;

#[derive(Clone)]
pub(crate) struct Prepared {
    /// Of the whole PREPARE.
    tokens: Tokens,
    /// Where its unqualified names are looked up.
    current: CatalogOptions,
}

impl Runner {
    /// Follows a statement that the session has just run.
    pub(super) fn note_prepared(&self, statement: &Statement, tokens: &Tokens) {
        match statement {
            Statement::Prepare(prepare) => {
                let prepared = Prepared {
                    tokens: tokens.clone(),
                    current: self.current(),
                };
                self.prepared.lock().insert(prepare.name.clone(), prepared);
            }
            Statement::Deallocate(deallocate) => _ = self.prepared.lock().remove(&deallocate.name),
            _ => {}
        }
    }

    /// The plan that an EXECUTE stands for.
    pub(super) async fn plan_execute(&self, execute: Execute) -> Result<Planned> {
        let Some(Prepared { tokens, current }) = self.prepared.lock().get(&execute.name).cloned()
        else {
            // The application has prepared it, or nobody has.
            let frame = self
                .session
                .execute_logical_plan(LogicalPlan::Statement(Statement::Execute(execute)))
                .await?;
            let (state, plan) = frame.into_parts();
            return Ok(Planned {
                state,
                plan,
                decisions: Vec::new(),
            });
        };
        let mut state = self.state()?;
        state.config_mut().options_mut().catalog = current;
        let planned = self.plan(state, &tokens, &|_| {}).await?;
        let LogicalPlan::Statement(Statement::Prepare(prepare)) = planned.plan else {
            bail!(Internal, "{} is no prepared statement", execute.name)
        };
        if !prepare.fields.is_empty() && prepare.fields.len() != execute.parameters.len() {
            let (wanted, given) = (prepare.fields.len(), execute.parameters.len());
            bail!(
                Invalid,
                "{} takes {wanted} parameters, not {given}",
                execute.name
            );
        }
        let mut values = Vec::new();
        for (at, parameter) in execute.parameters.into_iter().enumerate() {
            let value = constant(parameter, &planned.state)?;
            values.push(match prepare.fields.get(at) {
                Some(field) => mct_planner::query::convert(&value, field.data_type())?,
                None => value,
            });
        }
        Ok(Planned {
            plan: prepare.input.as_ref().clone().with_param_values(values)?,
            ..planned
        })
    }
}
