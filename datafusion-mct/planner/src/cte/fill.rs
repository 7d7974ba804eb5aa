//! Runs a shared CTE when the first of its readers does, and gives each reader the rows.
//!
//! Sharing must not make a query fail. But the shared rows are the union of what the readers want,
//! so they can hold a value that none of them would have computed, or would have filtered, by
//! itself.
//! So if the shared run fails, each reader runs the CTE for itself.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use mct_common::buffer::{Buffer, Contents};
use mct_common::error::Error;

use crate::stack::on_large_stack;

/// Makes one reader's own plan. That is costly, so it waits until the shared run has failed.
type PlanAlone = Arc<dyn Fn() -> Result<LogicalPlan> + Send + Sync>;
/// The rows of a run that has been started, which any number of readers can wait for.
type Filling = Shared<BoxFuture<'static, Result<Vec<Arc<Buffer>>, Error>>>;

/// A CTE's physical plan and, once it has run, its rows. Dropping it stops the one and frees the
/// other.
pub(super) struct Fill {
    name: String,
    /// The CTE's columns that it keeps, in order.
    pub columns: Vec<usize>,
    pub plan: Arc<dyn ExecutionPlan>,
    /// For planning a reader's rows by themselves. `None` if they could then differ from another
    /// reader's.
    state: Option<Arc<SessionState>>,
    filling: OnceLock<Filling>,
    has_reader: AtomicBool,
}

impl fmt::Debug for Fill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fill of {}", self.name)
    }
}

impl Fill {
    pub fn new(
        name: String,
        columns: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        state: Option<Arc<SessionState>>,
    ) -> Self {
        Self {
            name,
            columns,
            plan,
            state,
            filling: OnceLock::new(),
            has_reader: AtomicBool::new(false),
        }
    }
}

/// One reader's access to a fill.
pub(super) struct Reading {
    fill: Arc<Fill>,
    /// EXPLAIN shows the CTE's plan under its first reader only.
    shows_plan: bool,
    /// Gives the fill's columns, but computes only the rows and values that this reader wants.
    alone: PlanAlone,
    filling_alone: OnceLock<Filling>,
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fill.fmt(f)
    }
}

/// Marks the session that plans one reader's rows. The rest of the statement is planned without it.
#[derive(Debug)]
struct PlansOneReader;

/// The session for that. `None` if it is one already, or each CTE in a chain would double the
/// tries.
pub(super) fn state_for_one_reader(state: &SessionState) -> Option<Arc<SessionState>> {
    if state.config().get_extension::<PlansOneReader>().is_some() {
        return None;
    }
    let mut state = state.clone();
    state.config_mut().set_extension(Arc::new(PlansOneReader));
    Some(Arc::new(state))
}

/// Runs a plan in a task of its own.
///
/// No reader gets a row until all are in, so one that is slow, or is not polled, holds up no other.
fn start(
    plan: impl Future<Output = Result<Arc<dyn ExecutionPlan>>> + Send + 'static,
    context: Arc<TaskContext>,
) -> Filling {
    let task = SpawnedTask::spawn(async move {
        let partitions = execute_stream_partitioned(plan.await?, Arc::clone(&context))?;
        Buffer::collect_all(partitions, &context).await
    });
    async move { Ok(task.await??) }.boxed().shared()
}

impl Reading {
    pub fn new(fill: &Arc<Fill>, alone: PlanAlone) -> Self {
        let shows_plan = !fill.has_reader.swap(true, Ordering::Relaxed);
        Self {
            fill: Arc::clone(fill),
            shows_plan,
            alone,
            filling_alone: OnceLock::new(),
        }
    }

    fn fill_alone(&self, state: &Arc<SessionState>, context: Arc<TaskContext>) -> Filling {
        let state = Arc::clone(state);
        let alone = Arc::clone(&self.alone);
        let plan = on_large_stack(async move { state.create_physical_plan(&alone()?).await });
        self.filling_alone
            .get_or_init(|| start(plan, context))
            .clone()
    }
}

impl Contents for Reading {
    fn buffers(
        self: Arc<Self>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Arc<Buffer>>>> {
        let plan = std::future::ready(Ok(Arc::clone(&self.fill.plan)));
        let filling = self
            .fill
            .filling
            .get_or_init(|| start(plan, Arc::clone(&context)))
            .clone();
        let buffers = async move {
            match (filling.await, &self.fill.state) {
                (Err(_), Some(state)) => Ok(self.fill_alone(state, context).await?),
                (outcome, _) => Ok(outcome?),
            }
        };
        buffers.boxed()
    }

    /// The body is no child of its readers, or the optimizer would tailor it to one of them.
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shared_cte={}", self.fill.name)?;
        if !self.shows_plan {
            return Ok(());
        }
        let plan = self.fill.plan.as_ref();
        let shown = if self.fill.filling.get().is_some() {
            DisplayableExecutionPlan::with_metrics(plan)
        } else {
            DisplayableExecutionPlan::new(plan)
        };
        f.write_str(", computed once by:")?;
        for line in shown.indent(false).to_string().lines() {
            write!(f, "\n      : {line}")?;
        }
        Ok(())
    }
}
