//! Runs the guards' hooks on the items of a FROM, while DataFusion plans SQL.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;
use mct_guard_core::hooks::Hook;
use mct_guard_core::tables::TableFacts;

use super::gate::is_guarded;
use crate::guards::all_hooks;

#[derive(Debug)]
struct Relations(Arc<dyn TableFacts>);

/// A session's planner of ours, as an extension of its configuration. A planner has no name.
struct Registered(Arc<dyn RelationPlanner>);

pub(super) fn add_to(state: &mut SessionState, facts: &Arc<dyn TableFacts>) -> Result<()> {
    let registered = state.config().get_extension::<Registered>();
    let is_ours = |planner| {
        registered
            .as_ref()
            .is_some_and(|ours| Arc::ptr_eq(&ours.0, planner))
    };
    if state.relation_planners().iter().any(is_ours) {
        return Ok(());
    }
    let planner: Arc<dyn RelationPlanner> = Arc::new(Relations(Arc::clone(facts)));
    state
        .config_mut()
        .set_extension(Arc::new(Registered(Arc::clone(&planner))));
    state.register_relation_planner(planner)
}

thread_local! {
    /// DataFusion plans an item for us only by offering it to every planner again, us included.
    static IS_HANDED_BACK: Cell<bool> = const { Cell::new(false) };
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if IS_HANDED_BACK.replace(false) {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        }
        for hook in all_hooks() {
            if let Hook::Relation(plan) = hook {
                match plan(factor, context)? {
                    RelationPlanning::Original(unmarked) => factor = *unmarked,
                    planned => return Ok(planned),
                }
            }
        }
        IS_HANDED_BACK.set(true);
        let planned = context.plan(factor);
        IS_HANDED_BACK.set(false);
        let mut plan = planned?;
        for hook in all_hooks() {
            if let Hook::AfterRelation { is_needed, rewrite } = hook
                && is_needed(&plan)
                && is_guarded(&plan, context.context_provider().options(), &*self.0)?
            {
                plan = rewrite(plan)?;
            }
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, None,
        ))))
    }
}
