//! Plans each shared CTE for all its readers together, and fills it when the first of them runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream_partitioned};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use itertools::Itertools;

use crate::buffer::{Buffer, BufferSource, Contents};
use crate::error::{Error, bail};
use crate::table::stands_alone;

/// Stands for a shared CTE in a logical plan.
#[derive(Debug, Clone)]
pub(super) struct SharedCte {
    /// A CTE's body reads only those with lower ids.
    id: u64,
    name: String,
    body: Arc<LogicalPlan>,
    /// Set only while one physical plan is made, so each run of a `DataFrame` computes it afresh.
    fill: Option<Arc<Fill>>,
}

impl SharedCte {
    pub fn new(name: &str, body: LogicalPlan) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), name: name.into(), body: Arc::new(body), fill: None }
    }

    fn read_by(plan: &LogicalPlan) -> Option<(&TableScan, Self)> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        Some((scan, source_as_provider(&scan.source).ok()?.downcast_ref::<Self>()?.clone()))
    }
}

#[async_trait]
impl TableProvider for SharedCte {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.body.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if stands_alone(filter) {
                TableProviderFilterPushDown::Inexact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(fill) = &self.fill else {
            bail!(
                Invalid,
                "the session's query planner was replaced after Mct was installed, so the CTE {} can't be shared",
                self.name
            )
        };
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let projection = wanted.iter().map(|column| fill.columns.partition_point(|kept| kept < column)).collect_vec();
        let statistics = StatisticsContext::new().compute(fill.plan.as_ref(), &StatisticsArgs::new())?;
        let statistics = Arc::new(Arc::unwrap_or_clone(statistics).to_inexact().project(Some(&projection)));
        let (schema, partitions) =
            (Arc::new(fill.plan.schema().project(&projection)?), fill.plan.output_partitioning().partition_count());
        let contents = Arc::new(Reading { fill: Arc::clone(fill), shows_plan: fill.has_reader.set(()).is_ok() });
        Ok(DataSourceExec::from_data_source(BufferSource { contents, projection, schema, statistics, partitions }))
    }
}

type Filling = Shared<BoxFuture<'static, Result<Vec<Arc<Buffer>>, Error>>>;

/// A CTE's physical plan and, once it has run, its rows. Dropping it stops the one and frees the other.
struct Fill {
    name: String,
    /// The CTE's columns that it keeps, in order.
    columns: Vec<usize>,
    plan: Arc<dyn ExecutionPlan>,
    filling: OnceLock<Filling>,
    has_reader: OnceLock<()>,
}

impl fmt::Debug for Fill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fill of {}", self.name)
    }
}

#[derive(Debug)]
struct Reading {
    fill: Arc<Fill>,
    shows_plan: bool,
}

impl Contents for Reading {
    fn buffers(self: Arc<Self>, context: Arc<TaskContext>) -> BoxFuture<'static, Result<Vec<Arc<Buffer>>>> {
        let plan = Arc::clone(&self.fill.plan);
        // No reader gets a row until all are in, so one that is slow, or is not polled, holds up no other.
        let start = || {
            let task = SpawnedTask::spawn(async move {
                Buffer::collect_all(execute_stream_partitioned(plan, Arc::clone(&context))?, &context).await
            });
            async move { Ok(task.await??) }.boxed().shared()
        };
        let filling = self.fill.filling.get_or_init(start).clone();
        async move { Ok(filling.await?) }.boxed()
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
        shown.indent(false).to_string().lines().try_for_each(|line| write!(f, "\n      : {line}"))
    }
}

/// What one reader asks of a CTE.
struct Demand {
    columns: Option<Vec<usize>>,
    filters: Vec<Expr>,
    limit: Option<usize>,
}

type Demands = BTreeMap<u64, (SharedCte, Vec<Demand>)>;

fn add_demands(plan: &LogicalPlan, demands: &mut Demands) -> Result<()> {
    let add = |node: &LogicalPlan| {
        if let Some((scan, cte)) = SharedCte::read_by(node) {
            let filters = scan.filters.iter().flat_map(split_conjunction).cloned().map(unnormalize_col).collect();
            demands.entry(cte.id).or_insert((cte, Vec::new())).1.push(Demand {
                columns: scan.projection.clone(),
                filters,
                limit: scan.fetch,
            });
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(add).map(drop)
}

pub(crate) fn reads_shared(plan: &LogicalPlan) -> Result<bool> {
    let mut demands = Demands::new();
    add_demands(plan, &mut demands)?;
    Ok(!demands.is_empty())
}

/// A filter that every row which some reader wants passes.
///
/// Besides the plain union, it has one for each column alone, because only those
/// get below an aggregate or a join, to prune partitions and files.
fn union_of_filters(demands: &[Demand]) -> Option<Expr> {
    let union = |keep: &dyn Fn(&Expr) -> bool| {
        let of_reader = |demand: &Demand| conjunction(demand.filters.iter().filter(|filter| keep(filter)).cloned());
        disjunction(demands.iter().map(of_reader).collect::<Option<Vec<_>>>()?.into_iter().unique())
    };
    let columns = demands[0].filters.iter().flat_map(Expr::column_refs).sorted().dedup();
    let alone =
        columns.filter_map(|column| union(&|filter| filter.column_refs().into_iter().all(|other| other == column)));
    conjunction(alone.chain(union(&|_| true)).unique())
}

/// Plans the shared CTEs that an optimized plan reads, and returns it ready for physical planning.
pub(crate) async fn bind<'a>(
    plan: &LogicalPlan,
    session: &dyn Session,
    plan_body: impl Fn(LogicalPlan) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>>,
) -> Result<LogicalPlan> {
    let (mut demands, mut bodies) = (Demands::new(), Vec::new());
    add_demands(plan, &mut demands)?;
    while let Some((_, (cte, readers))) = demands.pop_last() {
        let schema = cte.body.schema();
        let of_reader =
            |reader: &Demand| reader.columns.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let columns = readers.iter().flat_map(of_reader).collect::<BTreeSet<_>>().into_iter().collect_vec();
        let mut body = LogicalPlanBuilder::from(Arc::clone(&cte.body));
        if let Some(filter) = union_of_filters(&readers) {
            body = body.filter(filter)?;
        }
        if let Some(limits) =
            readers.iter().map(|reader| reader.limit.filter(|_| reader.filters.is_empty())).collect::<Option<Vec<_>>>()
        {
            body = body.limit(0, limits.into_iter().max())?;
        }
        let body = session.optimize(
            &body
                .project(columns.iter().map(|&column| Expr::Column(Column::from(schema.qualified_field(column)))))?
                .build()?,
        )?;
        add_demands(&body, &mut demands)?;
        bodies.push((cte, columns, body));
    }
    let mut fills = HashMap::new();
    for (cte, columns, body) in bodies.into_iter().rev() {
        let plan = plan_body(with_fills(body, &fills)?).await?;
        fills.insert(
            cte.id,
            Arc::new(Fill { name: cte.name, columns, plan, filling: OnceLock::new(), has_reader: OnceLock::new() }),
        );
    }
    with_fills(plan.clone(), &fills)
}

fn with_fills(plan: LogicalPlan, fills: &HashMap<u64, Arc<Fill>>) -> Result<LogicalPlan> {
    let attach = |node: LogicalPlan| {
        let Some((scan, cte)) = SharedCte::read_by(&node) else { return Ok(Transformed::no(node)) };
        let source = provider_as_source(Arc::new(SharedCte { fill: fills.get(&cte.id).cloned(), ..cte }));
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
    };
    plan.transform_up_with_subqueries(attach).data()
}
