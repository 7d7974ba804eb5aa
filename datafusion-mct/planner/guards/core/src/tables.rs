//! What the planner is told about tables, beyond what `TableProvider` says.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::physical_plan::ExecutionPlan;

/// Answers for the providers that it knows. The defaults hold for any other.
pub trait TableFacts: Debug + Send + Sync + 'static {
    /// Whether a query that reads or writes it is guarded, in any session that has the rules.
    fn is_guarded(&self, _table: &dyn TableProvider) -> bool {
        false
    }

    /// Whether a node of a physical plan is a scan of such a table.
    fn is_guarded_scan(&self, _node: &dyn ExecutionPlan) -> bool {
        false
    }

    /// Whether its scans give the estimates that the join settings are tuned for.
    fn has_tuned_joins(&self, _table: &dyn TableProvider) -> bool {
        false
    }

    /// Whether reading it again costs more than keeping the rows that were read.
    fn is_expensive_to_rescan(&self, _table: &dyn TableProvider) -> bool {
        false
    }

    /// Whether a column is a CHAR, which is read without its padding.
    fn is_char_column(&self, _table: &dyn TableProvider, _column: usize) -> bool {
        false
    }
}

#[derive(Debug)]
struct NoFacts;

impl TableFacts for NoFacts {}

/// The facts of a session, as an extension of its configuration.
#[derive(Debug)]
pub struct KnownTables(pub Arc<dyn TableFacts>);

/// The facts that a session was given with its rules.
pub fn facts_of(session: &dyn Session) -> Arc<dyn TableFacts> {
    match session.config().get_extension::<KnownTables>() {
        Some(known) => Arc::clone(&known.0),
        None => Arc::new(NoFacts),
    }
}

/// The table that a node scans or writes to.
pub fn table_of(node: &LogicalPlan) -> Option<Arc<dyn TableProvider>> {
    let source: &Arc<dyn TableSource> = match node {
        LogicalPlan::TableScan(scan) => &scan.source,
        LogicalPlan::Dml(dml) => &dml.target,
        _ => return None,
    };
    source_as_provider(source).ok()
}
