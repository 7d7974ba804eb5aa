//! Adds the rules to a session, and keeps all that the application has put there.

mod explain;
pub(crate) mod gate;
mod rebuild;
mod relations;
mod stages;

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
pub(crate) use explain::without_our_steps;
pub use gate::Scope;
use mct_guard_core::tables::{KnownTables, TableFacts};
pub use rebuild::has_prepared_plans;

use crate::guards;
use crate::physical::{Planner, join_scalar_subqueries_if_distributed};

/// The guards, CTE sharing and the query planner, ready to be added to sessions.
///
/// The name of every rule starts with `mct_`, by which it is found again and kept out of the
/// `EXPLAIN VERBOSE` of a query that isn't guarded.
#[derive(Debug)]
pub struct Rules {
    /// What is known of the caller's tables.
    pub facts: Arc<dyn TableFacts>,
    /// Analyzer rules that those tables need. They run first, on every plan.
    pub analyzer_rules: Vec<Arc<dyn AnalyzerRule + Send + Sync>>,
    /// Physical rules that those tables need. They run first, on every plan.
    pub physical_rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
}

impl Rules {
    /// Whether a session has all the rules, and our planner around any other.
    pub fn are_in(&self, state: &SessionState) -> bool {
        has_our_planner(state)
            && self.are_in_analyzer(state.analyzer())
            && stages::are_in_optimizer(state.optimizers())
            && self.are_in_physical_optimizer(state.physical_optimizers())
    }

    /// Gives a session the rules that it lacks, and applies them in `scope`.
    ///
    /// A session that lacks any is rebuilt, which loses its prepared plans and nothing else. See
    /// [`has_prepared_plans`].
    pub fn add_to(&self, mut state: SessionState, scope: Scope) -> Result<SessionState> {
        if !self.are_in(&state) {
            state = self.rebuilt(state)?;
        }
        let known = KnownTables(Arc::clone(&self.facts));
        state.config_mut().set_extension(Arc::new(known));
        relations::add_to(&mut state, &self.facts)?;
        if scope == Scope::GuardedTables {
            // DataFusion's functions stay the application's, and are replaced in each guarded plan.
            guards::add_own_functions(&mut state)?;
        } else {
            guards::add_functions(&mut state)?;
            scope.apply_to(&mut state);
        }
        if scope == Scope::Statement {
            join_scalar_subqueries_if_distributed(&mut state);
        }
        Ok(state)
    }

    /// Adds the little that needs no rebuild: what the tables need to be written correctly.
    pub fn add_in_place(&self, state: &mut SessionState) -> Result<()> {
        for rule in &self.analyzer_rules {
            let present = &state.analyzer().rules;
            if !present.iter().any(|other| other.name() == rule.name()) {
                state.add_analyzer_rule(Arc::clone(rule));
            }
        }
        guards::add_own_functions(state)
    }

    fn rebuilt(&self, state: SessionState) -> Result<SessionState> {
        let mut analyzer = state.analyzer().clone();
        if !self.are_in_analyzer(&analyzer) {
            self.add_to_analyzer(&mut analyzer);
        }
        let mut optimizer = state.optimizers().to_vec();
        if !stages::are_in_optimizer(&optimizer) {
            self.add_to_optimizer(&mut optimizer);
        }
        let mut physical = state.physical_optimizers().to_vec();
        if !self.are_in_physical_optimizer(&physical) {
            self.add_to_physical_optimizer(&mut physical);
        }
        let mut planner = Arc::clone(state.query_planner());
        if !has_our_planner(&state) {
            planner = Arc::new(Planner::around(planner, Arc::clone(&self.facts)));
        }
        rebuild::rebuild(state, |mut builder| {
            *builder.analyzer() = Some(analyzer);
            builder
                .with_optimizer_rules(optimizer)
                .with_physical_optimizer_rules(physical)
                .with_query_planner(planner)
        })
    }
}

fn has_our_planner(state: &SessionState) -> bool {
    let planner: &dyn Any = state.query_planner().as_ref();
    planner.is::<Planner>()
}
