//! The query planner. It wraps the application's, and hands it any plan that isn't guarded
//! untouched.

mod memory;
mod tuning;

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use futures::FutureExt;
use mct_common::statement::StatementState;
use mct_guard_core::tables::TableFacts;
use mct_guard_core::walk::{has_expr, has_node};
pub use tuning::tune_joins;

use crate::cte;
use crate::guards::after_optimizing;
use crate::session::gate::is_guarded;
use crate::session::{Scope, without_our_steps};
use crate::stack::{self, on_large_stack};

type Plan = Arc<dyn ExecutionPlan>;

/// Spreads guarded plans over other machines.
#[async_trait]
pub trait Distributor: Debug + Send + Sync + 'static {
    /// Makes a physical plan with `local`, which is the application's planner, and divides it.
    async fn create_physical_plan(
        &self,
        local: &(dyn QueryPlanner + Send + Sync),
        plan: &LogicalPlan,
        session: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

/// A session's distributor, as an extension of its configuration. There it outlives any planner.
struct KnownDistributor(Arc<dyn Distributor>);

/// Makes a session's guarded plans go through a distributor.
pub fn set_distributor(config: &mut SessionConfig, distributor: Arc<dyn Distributor>) {
    config.set_extension(Arc::new(KnownDistributor(distributor)));
}

/// Workers can't wait for a scalar subquery's value, so with a distributor each becomes a join.
///
/// Returns whether that changed the session.
pub(crate) fn join_scalar_subqueries_if_distributed(state: &mut SessionState) -> bool {
    let optimizer = &state.config_options().optimizer;
    let must_change = optimizer.enable_physical_uncorrelated_scalar_subquery
        && state.config().get_extension::<KnownDistributor>().is_some();
    if must_change {
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    }
    must_change
}

#[derive(Debug)]
pub(crate) struct Planner {
    inner: Arc<dyn QueryPlanner + Send + Sync>,
    facts: Arc<dyn TableFacts>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let state = session.as_any().downcast_ref::<SessionState>();
        let Some(state) = state.filter(|state| !self.is_inside_another(state)) else {
            return self.inner.create_physical_plan(plan, session).await;
        };
        if !is_guarded(plan, state.config_options(), &*self.facts)? {
            let physical = self.inner.create_physical_plan(plan, session).await?;
            return Ok(without_our_steps(physical));
        }
        if !stack::has_deferred(plan)? {
            return self.plan_guarded(plan, state).await;
        }
        on_large_stack(async {
            let plan = state.optimize(&stack::expand_deferred(plan.clone())?)?;
            self.plan_guarded(&plan, state).await
        })
        .await
    }
}

impl Planner {
    pub fn around(inner: Arc<dyn QueryPlanner + Send + Sync>, facts: Arc<dyn TableFacts>) -> Self {
        Self { inner, facts }
    }

    /// Whether the application has wrapped this planner in its own, and we have wrapped that again.
    /// The outer one has then done all the work.
    fn is_inside_another(&self, state: &SessionState) -> bool {
        let outermost: &dyn Any = state.query_planner().as_ref();
        let ours = outermost.downcast_ref::<Self>();
        ours.is_some_and(|outermost| !std::ptr::eq(outermost, self))
    }

    async fn plan_guarded(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
        let mut state = session_for(plan, state)?;
        let mut plan = plan.clone();
        if join_scalar_subqueries_if_distributed(&mut state) && has_scalar_subquery(&plan)? {
            plan = state.optimize(&plan)?;
        }
        let state = &state;
        if cte::reads_shared(&plan)? {
            let plan_body = |body| self.plan_within_memory(body, state).boxed();
            plan = cte::bind(&plan, state, plan_body).await?;
        }
        self.plan_within_memory(plan, state).await
    }

    /// Plans a query or the body of a shared CTE, and again if a hash join might not fit in memory.
    async fn plan_within_memory(&self, plan: LogicalPlan, state: &SessionState) -> Result<Plan> {
        let plan = after_optimizing(plan, state.config_options())?;
        let state = &*without_faulty_dynamic_filter(&plan, state)?;
        let physical = self.plan_with_inner(&plan, state).await?;
        if !memory::hash_join_may_overflow(&physical, state)? {
            return Ok(physical);
        }
        let sorting = memory::preferring_sort_merge_joins(state);
        self.plan_with_inner(&plan, &sorting).await
    }

    async fn plan_with_inner(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
        match state.config().get_extension::<KnownDistributor>() {
            Some(known) => {
                known
                    .0
                    .create_physical_plan(&*self.inner, plan, state)
                    .await
            }
            None => self.inner.create_physical_plan(plan, state).await,
        }
    }
}

fn has_scalar_subquery(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| {
        has_expr(node, |expr| matches!(expr, Expr::ScalarSubquery(_)))
    })
}

/// The session with the settings that a guarded plan needs.
fn session_for(plan: &LogicalPlan, state: &SessionState) -> Result<SessionState> {
    let mut state = state.clone();
    if Scope::of(state.config_options()) != Scope::Statement {
        // The body of a shared CTE is guarded too, even if it reads only the application's tables.
        Scope::Statement.apply_to(&mut state);
        tune_joins(&mut state, plan)?;
    }

    // The check fails a plan whose expression may be NULL by one of DataFusion's two reckonings
    // and not by the other, though it would run.
    state
        .config_mut()
        .options_mut()
        .execution
        .skip_physical_aggregate_schema_check = true;

    // An INSERT has begun its statement already, since it plans several queries.
    if matches!(plan, LogicalPlan::Explain(_)) {
        StatementState::explained().begin(&mut state);
    } else if StatementState::begun(&state).is_none() {
        StatementState::default().begin(&mut state);
    }
    Ok(state)
}

/// DataFusion's dynamic filter for several MINs and MAXes leaves out those of expressions and
/// those that are still NULL, so it skips files that they need.
fn without_faulty_dynamic_filter<'a>(
    plan: &LogicalPlan,
    state: &'a SessionState,
) -> Result<Cow<'a, SessionState>> {
    let has_several_totals = has_node(plan, |node| {
        Ok(matches!(node, LogicalPlan::Aggregate(aggregate)
            if aggregate.group_expr.is_empty() && aggregate.aggr_expr.len() > 1))
    })?;
    let mut state = Cow::Borrowed(state);
    if has_several_totals {
        let optimizer = &mut state.to_mut().config_mut().options_mut().optimizer;
        optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    }
    Ok(state)
}
