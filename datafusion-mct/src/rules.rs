//! Adds the planner's rules to sessions.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use mct_common::error::{Result, bail};
use mct_planner::{Rules, Scope, has_prepared_plans};
use mct_scan::scan::BindFileNames;

use crate::facts::OurTables;

/// The planner's rules, and those that our tables need.
fn rules() -> Rules {
    Rules {
        facts: Arc::new(OurTables),
        analyzer_rules: vec![
            #[cfg(feature = "hive")]
            Arc::new(crate::catalog::NestedInserts),
        ],
        physical_rules: vec![Arc::new(BindFileNames)],
    }
}

/// Whether adding the rules would lose statements that the application has prepared.
fn would_lose_prepared_plans(rules: &Rules, state: &SessionState) -> bool {
    !rules.are_in(state) && has_prepared_plans(state)
}

/// Gives a session's own `sql` and DataFrames the planner's rules, on any table.
///
/// The guards mend DataFusion's commonest wrong answers. A CTE that is used more than once is
/// computed once where that is cheaper, and always where it is volatile. Its uses are found in
/// the logical plan, where binding parameters, `PREPARE` and `CREATE VIEW` hide them, so there it is inlined.
///
/// The session keeps its functions, rules and settings, and its query planner is wrapped in ours.
/// Call this again after replacing that planner. Otherwise a second call changes nothing.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let session = datafusion::prelude::SessionContext::new();
/// datafusion_mct::install_planner(&session)?;
/// let twice = "WITH c AS (SELECT random() AS r) SELECT * FROM c JOIN c AS d USING (r)";
/// assert_eq!(session.sql(twice).await?.count().await?, 1);
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// If the session has prepared statements. DataFusion would lose them, so call this first.
pub fn install_planner(session: &SessionContext) -> Result<()> {
    let state = session.state_ref();
    let mut state = state.write();
    *state = with_planner(state.clone())?;
    Ok(())
}

/// Does what [`install_planner`] does, for an application that builds its own `SessionState`.
pub fn with_planner(state: SessionState) -> Result<SessionState> {
    let rules = rules();
    if would_lose_prepared_plans(&rules, &state) {
        bail!(
            Invalid,
            "the session has prepared statements, which DataFusion would lose if the planner were added. \
             Add it before the first PREPARE"
        );
    }
    Ok(rules.add_to(state, Scope::AllTables)?)
}

/// Makes the session's own `sql` and DataFrames use the rules, in queries that read a table of
/// ours.
#[cfg(feature = "hive")]
pub(crate) fn install_for_our_tables(
    session: &SessionContext,
    env: &Arc<mct_scan::dataset::Environment>,
    #[cfg(feature = "distributed")] cluster: Option<crate::distributed::Cluster>,
) -> Result<()> {
    let rules = rules();
    let shared = session.state_ref();
    let mut installed = shared.write();
    // The session changes only if all goes well.
    let mut state = installed.clone();
    #[cfg(feature = "distributed")]
    if let Some(cluster) = cluster {
        cluster.add_to(state.config_mut(), env)?;
    }
    if !would_lose_prepared_plans(&rules, &state) {
        *installed = rules.add_to(state, Scope::GuardedTables)?;
        return Ok(());
    }
    rules.add_in_place(&mut state)?;
    *installed = state;
    // The listener may use the session.
    drop(installed);
    env.host.notice(
        "The session has prepared statements, which DataFusion would lose if its planner were changed. \
         So its own sql and DataFrames run without the guards, and without workers. Mct::sql has both",
    );
    Ok(())
}

/// The session of one statement of `Mct::sql`, which has every rule, whatever tables it reads.
///
/// It is a copy, so it can be rebuilt if it lacks any, and the application's prepared plans stay.
#[cfg(feature = "hive")]
pub(crate) fn for_statement(state: SessionState) -> Result<SessionState> {
    Ok(rules().add_to(state, Scope::Statement)?)
}
