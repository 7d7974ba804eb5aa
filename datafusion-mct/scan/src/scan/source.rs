//! A scan as a node of DataFusion's physical plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Constraints, DataFusionError, Result, Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, PhysicalExpr, PhysicalSortExpr, ScalarFunctionExpr,
};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayFormatType, ExecutionPlan, Partitioning, SortOrderPushdownResult,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::statistics_of_partition;
use mct_common::statement::StatementState;
use parking_lot::Mutex;

use super::fetcher::Fetcher;
use super::metrics::ScanMetrics;
use super::reader::{Reader, Run};
use super::sorted::merge_files;
use super::{Output, Scan};

/// What planning found out, beyond the scan itself.
#[derive(Debug, Default)]
pub struct Planned {
    /// Pairs for EXPLAIN.
    pub facts: Vec<(&'static str, String)>,
    pub files_considered: u64,
    pub skipped_by_partition: u64,
    pub skipped_by_statistics: u64,
    /// Whether workers may divide the scan, which would undo any order.
    pub may_spread: bool,
    /// Keeps the statement on one snapshot.
    pub _statement: Option<Arc<StatementState>>,
}

/// How a scan's partitions share its files.
#[derive(Debug, Clone)]
pub enum Sharing {
    /// Each takes whatever has been read. That is the fastest, but all of them must run in one
    /// process.
    Pooled,
    /// Each has a fixed part, and may run anywhere.
    Fixed,
    /// There is only one, which gives its rows in this order.
    Sorted(LexOrdering),
}

/// The `DataSource` of every scan.
pub struct ScanSource {
    pub scan: Arc<Scan>,
    pub sharing: Sharing,
    /// Evaluated on the scan's output. Only `input_file_name()` brings one here.
    pub projection: Option<ProjectionExprs>,
    schema: SchemaRef,
    statistics: Arc<Statistics>,
    planned: Arc<Planned>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that some partitions have yet to join.
    joining: Mutex<Option<Joining>>,
}

/// A run, and which partitions have joined it.
struct Joining {
    run: Arc<Run>,
    joined: Vec<bool>,
}

impl fmt::Debug for ScanSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl Scan {
    /// A plan that runs the scan as it is, for use outside the optimizer.
    pub fn into_plan(self) -> Arc<dyn ExecutionPlan> {
        let statistics = Statistics::new_unknown(&self.schema());
        DataSourceExec::from_data_source(ScanSource::new(self, statistics, Planned::default()))
    }
}

impl ScanSource {
    pub fn new(scan: Scan, statistics: Statistics, planned: Planned) -> Self {
        Self {
            schema: scan.schema(),
            scan: Arc::new(scan),
            sharing: Sharing::Pooled,
            projection: None,
            statistics: Arc::new(statistics),
            planned: Arc::new(planned),
            metrics: ExecutionPlanMetricsSet::new(),
            joining: Mutex::default(),
        }
    }

    /// The same output from another scan.
    pub fn with_scan(&self, scan: Scan) -> Self {
        Self {
            scan: Arc::new(scan),
            sharing: self.sharing.clone(),
            projection: self.projection.clone(),
            schema: Arc::clone(&self.schema),
            statistics: Arc::clone(&self.statistics),
            planned: Arc::clone(&self.planned),
            metrics: ExecutionPlanMetricsSet::new(),
            joining: Mutex::default(),
        }
    }

    /// The same source, with a projection on the scan's output.
    pub fn projected(mut self, projection: ProjectionExprs) -> Result<Self> {
        self.schema = Arc::new(projection.project_schema(&self.scan.schema())?);
        self.statistics = Arc::new(Statistics {
            num_rows: self.statistics.num_rows,
            ..Statistics::new_unknown(&self.schema)
        });
        self.projection = Some(projection);
        Ok(self)
    }

    /// Adds what planning has counted to the metrics.
    fn count_planned(&self) {
        let metrics = ScanMetrics::new(&self.metrics);
        metrics
            .considered
            .add(self.planned.files_considered as usize);
        metrics
            .skipped_by_partition
            .add(self.planned.skipped_by_partition as usize);
        metrics
            .skipped_by_statistics
            .add(self.planned.skipped_by_statistics as usize);
    }

    fn start_run(&self, scan: Arc<Scan>, context: &TaskContext) -> Result<Arc<Run>> {
        let fetcher = Fetcher::new(scan, ScanMetrics::new(&self.metrics), context)?;
        Ok(Arc::new(Run::new(fetcher)))
    }

    /// Partitions share one run. A partition that opens a second time starts another.
    fn join_run(&self, partition: usize, context: &TaskContext) -> Result<Arc<Run>> {
        let mut joining = self.joining.lock();
        let mut current = match joining.take().filter(|current| !current.joined[partition]) {
            Some(current) => current,
            None => Joining {
                run: self.start_run(Arc::clone(&self.scan), context)?,
                joined: vec![false; self.scan.partitions],
            },
        };
        current.joined[partition] = true;
        let run = Arc::clone(&current.run);
        // Once all have joined, only their streams keep the run alive.
        if current.joined.contains(&false) {
            *joining = Some(current);
        }
        Ok(run)
    }

    /// One partition's rows, before any projection.
    fn read(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let run = match &self.sharing {
            Sharing::Pooled => self.join_run(partition, &context)?,
            Sharing::Fixed => {
                let mut parts = self.scan.divide(self.scan.partitions)?;
                let mut part = parts.swap_remove(partition);
                part.partitions = 1;
                self.start_run(Arc::new(part), &context)?
            }
            Sharing::Sorted(ordering) => {
                let scan = Arc::clone(&self.scan);
                let merging = merge_files(scan, ordering.clone(), self.metrics.clone(), context);
                let batches = stream::once(merging)
                    .err_into::<DataFusionError>()
                    .try_flatten();
                return Ok(Box::pin(RecordBatchStreamAdapter::new(
                    self.scan.schema(),
                    batches,
                )));
            }
        };
        Ok(Reader::new(run, BaselineMetrics::new(&self.metrics, partition)).into_stream())
    }

    /// The table's constraints that hold for the output.
    fn constraints(&self) -> Option<Constraints> {
        if self.projection.is_some() {
            return None;
        }
        let arrow = self.scan.dataset.definition.arrow.as_ref()?;
        let columns = self.scan.outputs.iter().map_while(|output| match output {
            Output::Column(index) => Some(*index),
            _ => None,
        });
        arrow.constraints().project(&columns.collect_vec())
    }
}

/// Whether the expression is `input_file_name()`.
fn is_file_name(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let call = expr.downcast_ref::<ScalarFunctionExpr>();
    call.is_some_and(|call| call.name() == "input_file_name")
}

fn calls_file_name(expr: &Arc<dyn PhysicalExpr>) -> bool {
    expr.exists(|inner| Ok(is_file_name(inner)))
        .unwrap_or(false)
}

impl DataSource for ScanSource {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition >= self.scan.partitions {
            return internal_err!(
                "a scan of {} has no partition {partition}",
                self.scan.dataset.name
            );
        }
        if partition == 0 {
            self.count_planned();
        }
        let batches = self.read(partition, context)?;
        let Some(projection) = &self.projection else {
            return Ok(batches);
        };
        let projector = projection.make_projector(&self.scan.schema())?;
        let projected = batches.map(move |batch| projector.project_batch(&batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            projected,
        )))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scan {
            dataset, filter, ..
        } = &*self.scan;
        let list = |items: String| format!("[{items}]");
        let mut facts = vec![
            ("table", dataset.name.to_string()),
            ("format", dataset.definition.stored_as.name().into()),
        ];
        facts.extend(self.planned.facts.iter().cloned());
        let mut columns = self.schema.fields().iter().map(|field| field.name());
        facts.push(("projection", list(columns.join(", "))));
        if !filter.exact.is_empty() {
            facts.push(("partition_filters", list(filter.exact.iter().join(", "))));
        }
        if !filter.hints.is_empty() {
            facts.push(("pruning", list(filter.hints.iter().join(", "))));
        }
        if let Sharing::Sorted(ordering) = &self.sharing {
            facts.push(("output_ordering", list(ordering.to_string())));
        }
        let separator = if format == DisplayFormatType::TreeRender {
            "\n"
        } else {
            ", "
        };
        let mut pairs = facts.iter().map(|(name, value)| format!("{name}={value}"));
        f.write_str(&pairs.join(separator))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.scan.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        let mut properties = EquivalenceProperties::new(Arc::clone(&self.schema));
        if let Sharing::Sorted(ordering) = &self.sharing {
            properties.add_ordering(ordering.clone());
        }
        properties.with_constraints(self.constraints().unwrap_or_default())
    }

    /// The declared order is given only to a query that asks for it, since the pooled scan is
    /// faster.
    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        let Some(arrow) = &self.scan.dataset.definition.arrow else {
            return Ok(SortOrderPushdownResult::Unsupported);
        };
        let Some(wanted) = LexOrdering::new(order.to_vec()) else {
            return Ok(SortOrderPushdownResult::Unsupported);
        };
        let of_files = EquivalenceProperties::new_with_orderings(
            Arc::clone(&self.schema),
            arrow.orderings(&self.schema),
        );
        let can_merge =
            self.scan.can_merge_files() && self.projection.is_none() && !self.planned.may_spread;
        if !can_merge || !of_files.ordering_satisfy(wanted.clone())? {
            return Ok(SortOrderPushdownResult::Unsupported);
        }
        // DataFusion may put a limit for one partition directly above.
        let merged = Scan {
            partitions: 1,
            ..Scan::clone(&self.scan)
        };
        let sorted = Self {
            sharing: Sharing::Sorted(wanted),
            ..self.with_scan(merged)
        };
        Ok(SortOrderPushdownResult::Exact {
            inner: Arc::new(sorted),
        })
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(statistics_of_partition(
            &self.statistics,
            partition,
            self.scan.partitions,
        ))
    }

    /// A limit stays above the scan, which stops reading when it is dropped.
    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    /// Takes only a projection that calls `input_file_name()`, and adds the column that answers it.
    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        if !projection.expr_iter().any(|expr| calls_file_name(&expr)) {
            return Ok(None);
        }
        // The ordering is in terms of the output as it is.
        if matches!(self.sharing, Sharing::Sorted(_)) {
            return Ok(None);
        }
        let mut scan = Scan::clone(&self.scan);
        let projection = match &self.projection {
            Some(earlier) => earlier.try_merge(projection)?,
            None => {
                scan.outputs.push(Output::FileName);
                projection.clone()
            }
        };
        let index = scan.outputs.len() - 1;
        let file_name: Arc<dyn PhysicalExpr> =
            Arc::new(Column::new(scan.schema().field(index).name(), index));
        let replace = |expr| {
            Ok(if is_file_name(&expr) {
                Transformed::yes(Arc::clone(&file_name))
            } else {
                Transformed::no(expr)
            })
        };
        let projection = projection.try_map_exprs(|expr| expr.transform(replace).data())?;
        Ok(Some(Arc::new(self.with_scan(scan).projected(projection)?)))
    }

    /// Takes filters as hints. The plan above still tests every one of them.
    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let none_pushed = vec![PushedDown::No; filters.len()];
        let propagation = FilterPushdownPropagation::with_parent_pushdown_result(none_pushed);
        let mut scan = Scan::clone(&self.scan);
        for filter in filters {
            if self.projection.is_none() && !is_volatile(&filter) {
                let hint = reassign_expr_columns(filter, &scan.dataset.schema)?;
                scan.filter.add_hint(hint);
            }
        }
        if scan.filter.hints.len() == self.scan.filter.hints.len() {
            return Ok(propagation);
        }
        let statistics = Arc::new(Statistics::clone(&self.statistics).to_inexact());
        let source: Arc<dyn DataSource> = Arc::new(Self {
            statistics,
            ..self.with_scan(scan)
        });
        Ok(propagation.with_updated_node(source))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let projected = self
            .projection
            .iter()
            .flat_map(ProjectionExprs::expr_iter)
            .collect_vec();
        let filter = &self.scan.filter;
        for expr in filter.exact.iter().chain(&filter.hints).chain(&projected) {
            if visit(expr)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}
