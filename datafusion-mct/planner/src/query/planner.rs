//! Wraps the session's own physical planner.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use futures::FutureExt;
use mct_common::buffer::BufferSource;
use mct_common::statement::StatementState;

use crate::cte;
use crate::guards::after_optimizing;

#[derive(Debug)]
pub struct Planner {
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let adjusted = adjusted_for(plan, session)?;
        let session = adjusted.as_ref().map_or(session, |state| state);
        if !cte::reads_shared(plan)? {
            return self.plan_within_memory(plan, session).await;
        }
        let bound = cte::bind(plan, session, |body| {
            async move { self.plan_within_memory(&body, session).await }.boxed()
        })
        .await?;
        self.plan_within_memory(&bound, session).await
    }
}

/// The session with the settings that this plan needs, if it needs any.
fn adjusted_for(plan: &LogicalPlan, session: &dyn Session) -> Result<Option<SessionState>> {
    let is_explained = matches!(plan, LogicalPlan::Explain(_));
    // DataFusion's filter for several MINs and MAXes leaves out those of expressions and those still NULL,
    // so it skips files that they need.
    let mut has_several_totals = false;
    plan.apply_with_subqueries(|node| {
        has_several_totals |=
            matches!(node, LogicalPlan::Aggregate(it) if it.group_expr.is_empty() && it.aggr_expr.len() > 1);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let state = session.as_any().downcast_ref::<SessionState>();
    let Some(mut state) = state.cloned() else {
        return Ok(None);
    };
    // An INSERT has begun its statement already, since it plans several queries.
    if is_explained {
        StatementState::explained().begin(&mut state);
    } else if StatementState::begun(session).is_none() {
        StatementState::default().begin(&mut state);
    }
    state
        .config_mut()
        .options_mut()
        .optimizer
        .enable_aggregate_dynamic_filter_pushdown &= !has_several_totals;
    Ok(Some(state))
}

impl Planner {
    /// A hash join can't spill. Where a buffer that spills would have to fit in one, the join sorts instead.
    async fn plan_within_memory(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = &after_optimizing(plan.clone())?;
        let physical = self.inner.create_physical_plan(plan, session).await?;
        let (MemoryLimit::Finite(limit), Some(state)) = (
            session.runtime_env().memory_pool.memory_limit(),
            session.as_any().downcast_ref::<SessionState>(),
        ) else {
            return Ok(physical);
        };
        let is_buffer = |node: &Arc<dyn ExecutionPlan>| {
            Ok(node
                .downcast_ref::<DataSourceExec>()
                .is_some_and(|source| source.data_source().is::<BufferSource>()))
        };
        let may_overflow = |node: &Arc<dyn ExecutionPlan>| {
            let Some(join) = node.downcast_ref::<HashJoinExec>() else {
                return Ok(false);
            };
            let rows = StatisticsContext::new()
                .compute(join.left().as_ref(), &StatisticsArgs::new())?
                .num_rows;
            let width: usize = join
                .left()
                .schema()
                .fields()
                .iter()
                .map(|field| field.data_type().primitive_width().unwrap_or(64))
                .sum();
            // An estimate can be low by a good factor.
            let margin = if rows.is_exact() == Some(true) { 3 } else { 12 };
            Ok(join.left().exists(is_buffer)?
                && rows
                    .get_value()
                    .is_none_or(|rows| rows.saturating_mul((width + 32) * margin) > limit))
        };
        if !physical.exists(may_overflow)? {
            return Ok(physical);
        }
        let mut sorting = state.clone();
        let options = sorting.config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        // With one partition DataFusion always hashes.
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        self.inner.create_physical_plan(plan, &sorting).await
    }
}
