//! Adds the planner's rules to sessions.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use mct_common::error::Result;
use mct_planner::guards;
use mct_planner::query::Planner;
use mct_table::dataset::Environment;
use mct_table::scan::BindFileNames;

use crate::catalog::NestedInserts;
use crate::facts::OurTables;

/// Makes the session's own `sql` and DataFrames use the rules, in queries that read a table of ours.
pub(crate) fn install_for_our_tables(
    session: &SessionContext,
    _env: &Arc<Environment>,
    #[cfg(feature = "distributed")] cluster: Option<crate::distributed::Cluster>,
) -> Result<()> {
    let state = session.state();
    let id = state.session_id().to_owned();
    let inner = Arc::clone(state.query_planner());
    let rules = std::iter::once(Arc::new(BindFileNames) as _)
        .chain(state.physical_optimizers().iter().cloned())
        .collect();
    let mut builder = SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_physical_optimizer_rules(rules);
    guards::add_rules(&mut builder, Arc::new(OurTables));
    builder
        .analyzer()
        .get_or_insert_default()
        .rules
        .insert(0, Arc::new(NestedInserts));
    #[cfg(feature = "distributed")]
    let (builder, inner) = match cluster {
        Some(cluster) => cluster.install(builder, inner, _env)?,
        None => (builder, inner),
    };
    let mut state = builder
        .with_query_planner(Arc::new(Planner { inner }))
        .build();
    guards::add_functions(&mut state)?;
    *session.state_ref().write() = state;
    Ok(())
}

/// The session of one statement of `Mct::sql`, which has every rule, whatever tables it reads.
pub(crate) fn for_statement(state: SessionState) -> Result<SessionState> {
    Ok(state)
}
