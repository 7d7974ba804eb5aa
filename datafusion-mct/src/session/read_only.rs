//! Keeps a session's own `sql` and DataFrames from writing.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use mct_common::statement::ReadOnly;

/// Marks the session as read-only and adds the rule that enforces it, unless that is done.
pub(super) fn make_read_only(state: &mut SessionState) {
    if !ReadOnly::is_set(state) {
        state.config_mut().set_extension(Arc::new(ReadOnly));
        state.add_analyzer_rule(Arc::new(RefuseWrites));
    }
}

/// Refuses INSERT, UPDATE, DELETE and COPY, whatever they write to.
#[derive(Debug)]
struct RefuseWrites;

impl AnalyzerRule for RefuseWrites {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(|node| match node {
            LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => Err(ReadOnly::refusal().into()),
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        Ok(plan)
    }

    fn name(&self) -> &str {
        "mct_refuse_writes"
    }
}
