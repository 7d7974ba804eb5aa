//! Decides which plans are guarded.
//!
//! A session's rules see every plan, the application's own too. So each of ours asks here first,
//! and does nothing, or just what DataFusion's rule does, unless the plan is guarded.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, config_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use mct_guard_core::tables::{TableFacts, table_of};
use mct_guard_core::walk::has_node;

use crate::cte::body_of_shared;

/// The plans of a session that the rules apply to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those that read or write a table that [`TableFacts::is_guarded`].
    GuardedTables,
    /// All of them. CTEs are found in the logical plan, and shared.
    AllTables,
    /// All of them, in a session that serves one statement whose CTEs have been dealt with.
    Statement,
}

impl Scope {
    pub(crate) fn of(options: &ConfigOptions) -> Self {
        let scope = options.extensions.get::<Self>();
        scope.copied().unwrap_or(Self::GuardedTables)
    }

    pub(crate) fn apply_to(self, state: &mut SessionState) {
        if Self::of(state.config_options()) != self {
            state.config_mut().options_mut().extensions.insert(self);
        }
    }
}

/// A rule is given only a session's options, so the scope is one of them. SQL can't see or set it.
impl ConfigExtension for Scope {
    const PREFIX: &'static str = "mct_scope";
}

impl ExtensionOptions for Scope {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("{key} is not a setting")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

/// The alias that keeps a plan guarded once the optimizer has removed its last guarded scan.
const STAYS_GUARDED: &str = "mct#guarded";

/// Whether the rules apply to a logical plan.
pub(crate) fn is_guarded(
    plan: &LogicalPlan,
    options: &ConfigOptions,
    facts: &dyn TableFacts,
) -> Result<bool> {
    Ok(Scope::of(options) != Scope::GuardedTables || uses_guarded_table(plan, facts)?)
}

/// Whether the rules apply to a physical plan.
///
/// Our planner widens the scope for a guarded plan. The search is for sessions whose planner the
/// application has since replaced.
pub(super) fn is_guarded_physical(
    plan: &Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
    facts: &dyn TableFacts,
) -> Result<bool> {
    Ok(Scope::of(options) != Scope::GuardedTables
        || plan.exists(|node| Ok(facts.is_guarded_scan(node.as_ref())))?)
}

fn uses_guarded_table(plan: &LogicalPlan, facts: &dyn TableFacts) -> Result<bool> {
    has_node(plan, |node| is_guarded_node(node, facts))
}

fn is_guarded_node(node: &LogicalPlan, facts: &dyn TableFacts) -> Result<bool> {
    if let LogicalPlan::SubqueryAlias(alias) = node {
        return Ok(alias.alias.table() == STAYS_GUARDED);
    }
    // Only our planner can put a hidden plan back.
    if crate::stack::is_deferred(node) {
        return Ok(true);
    }
    let Some(table) = table_of(node) else {
        return Ok(false);
    };
    // Only our planner can fill a shared CTE, whatever its body reads.
    if facts.is_guarded(&*table) || body_of_shared(&*table).is_some() {
        return Ok(true);
    }
    match table.get_logical_plan() {
        Some(view) => uses_guarded_table(&view, facts),
        None => Ok(false),
    }
}

thread_local! {
    /// Most optimizer rules are given one node at a time, and so can't tell what the whole plan
    /// reads. A pass never leaves its thread, so its first rule leaves the answer here.
    static PASS_IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the rules apply in the optimizer's current pass.
pub(super) fn pass_is_guarded() -> bool {
    PASS_IS_GUARDED.get()
}

/// The first rule of each pass.
#[derive(Debug)]
pub(super) struct BeginPass(pub Arc<dyn TableFacts>);

impl BeginPass {
    pub const NAME: &str = "mct_begin_pass";
}

impl OptimizerRule for BeginPass {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        PASS_IS_GUARDED.set(is_guarded(&plan, &config.options(), &*self.0)?);
        Ok(Transformed::no(plan))
    }
}

/// The last rule of each pass. It marks a guarded plan that no longer shows why it is guarded.
#[derive(Debug)]
pub(super) struct EndPass(pub Arc<dyn TableFacts>);

impl EndPass {
    pub const NAME: &str = "mct_end_pass";
}

impl OptimizerRule for EndPass {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let was_guarded = PASS_IS_GUARDED.replace(false);
        if was_guarded && !is_guarded(&plan, &config.options(), &*self.0)? {
            return mark_as_guarded(plan);
        }
        Ok(Transformed::no(plan))
    }
}

/// The mark is made of DataFusion's own nodes, so any planner can run it and any codec encode it.
fn mark_as_guarded(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        // Nothing is left to get wrong.
        LogicalPlan::EmptyRelation(_) => Ok(Transformed::no(plan)),
        // These must stay at the root.
        LogicalPlan::Analyze(_)
        | LogicalPlan::Copy(_)
        | LogicalPlan::Ddl(_)
        | LogicalPlan::Dml(_)
        | LogicalPlan::Statement(_) => plan.map_children(mark_as_guarded),
        _ => {
            let names = plan.schema().columns();
            let marked = LogicalPlanBuilder::from(plan).alias(STAYS_GUARDED)?;
            let restore = |(column, name): (Column, Column)| {
                Expr::Column(column).alias_qualified(name.relation, name.name)
            };
            let columns = marked.schema().columns().into_iter().zip(names);
            let restored = marked.project(columns.map(restore))?;
            restored.build().map(Transformed::yes)
        }
    }
}
