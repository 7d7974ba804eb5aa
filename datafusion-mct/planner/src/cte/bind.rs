//! Plans each shared CTE for all its readers together, and fills it when the first of them runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableScan,
    TableType, lit,
};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;
use itertools::Itertools;
use mct_common::buffer::BufferSource;
use mct_common::error::bail;
use mct_common::predicates::is_pushable;

use super::decide::is_volatile;
use super::fill::{Fill, Reading, state_for_one_reader};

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
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            body: Arc::new(body),
            fill: None,
        }
    }

    fn read_by(plan: &LogicalPlan) -> Option<(&TableScan, Self)> {
        let LogicalPlan::TableScan(scan) = plan else {
            return None;
        };
        Some((
            scan,
            source_as_provider(&scan.source)
                .ok()?
                .downcast_ref::<Self>()?
                .clone(),
        ))
    }

    /// The kept columns for the rows that one reader wants. Those that it doesn't want are NULL.
    fn for_one_reader(
        &self,
        kept: &[usize],
        wanted: &[usize],
        filters: &[Expr],
    ) -> Result<LogicalPlan> {
        let inline = |node: LogicalPlan| match Self::read_by(&node) {
            Some((scan, inner)) if scan.projection.is_none() && !is_volatile(&inner.body) => {
                LogicalPlanBuilder::from(inner.body)
                    .alias(scan.table_name.clone())?
                    .build()
                    .map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        };
        let mut body =
            LogicalPlanBuilder::from(LogicalPlan::clone(&self.body).transform_down(inline)?.data);
        if let Some(filter) = conjunction(filters.iter().cloned().map(unnormalize_col)) {
            body = body.filter(filter)?;
        }
        let column = |at: &usize| {
            let (relation, field) = self.body.schema().qualified_field(*at);
            Ok(match wanted.contains(at) {
                true => Expr::Column(Column::from((relation, field))),
                false => lit(ScalarValue::try_from(field.data_type())?)
                    .alias_qualified(relation.cloned(), field.name()),
            })
        };
        body.project(kept.iter().map(column).collect::<Result<Vec<_>>>()?)?
            .build()
    }
}

/// The plan of a shared CTE, if the table stands for one.
pub fn body_of_shared(table: &dyn TableProvider) -> Option<&LogicalPlan> {
    table.downcast_ref::<SharedCte>().map(|cte| &*cte.body)
}

fn may_fail(filter: &Expr) -> bool {
    let fails = |expr: &Expr| match expr {
        Expr::Cast(_) | Expr::ScalarFunction(_) => true,
        Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Divide | Operator::Modulo),
        _ => false,
    };
    filter.exists(|expr| Ok(fails(expr))).unwrap_or(true)
}

#[async_trait]
impl TableProvider for SharedCte {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.body.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if is_pushable(filter) {
                TableProviderFilterPushDown::Inexact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(fill) = &self.fill else {
            bail!(
                Invalid,
                "the session's query planner was replaced after Mct was installed, so the CTE {} can't be shared",
                self.name
            )
        };
        let wanted = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let projection = wanted
            .iter()
            .map(|column| fill.columns.partition_point(|kept| kept < column))
            .collect_vec();
        let statistics =
            StatisticsContext::new().compute(fill.plan.as_ref(), &StatisticsArgs::new())?;
        let statistics = Arc::new(
            Arc::unwrap_or_clone(statistics)
                .to_inexact()
                .project(Some(&projection)),
        );
        let (schema, partitions) = (
            Arc::new(fill.plan.schema().project(&projection)?),
            fill.plan.output_partitioning().partition_count(),
        );
        let (cte, kept, own_filters) = (self.clone(), fill.columns.clone(), filters.to_vec());
        let alone = Arc::new(move || cte.for_one_reader(&kept, &wanted, &own_filters));
        let contents = Arc::new(Reading::new(fill, alone));
        // Inlined, some filters would have removed rows before another one could fail on them.
        let mut hints = Vec::new();
        if filters.len() > 1 && filters.iter().any(may_fail) {
            let columns = DFSchema::try_from(Arc::clone(&schema))?;
            // A filter's column isn't read if the optimizer has since found that filter redundant.
            let is_read = |filter: &Expr| {
                filter
                    .column_refs()
                    .into_iter()
                    .all(|column| columns.has_column(column))
            };
            for filter in filters.iter().cloned().map(unnormalize_col).filter(is_read) {
                hints.push(session.create_physical_expr(filter, &columns)?);
            }
        }
        let source = BufferSource {
            contents,
            projection,
            schema,
            hints,
            statistics,
            partitions,
        };
        Ok(DataSourceExec::from_data_source(source))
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
            let filters = scan
                .filters
                .iter()
                .flat_map(split_conjunction)
                .cloned()
                .map(unnormalize_col)
                .collect();
            demands
                .entry(cte.id)
                .or_insert((cte, Vec::new()))
                .1
                .push(Demand {
                    columns: scan.projection.clone(),
                    filters,
                    limit: scan.fetch,
                });
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(add).map(drop)
}

pub fn reads_shared(plan: &LogicalPlan) -> Result<bool> {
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
        let of_reader = |demand: &Demand| {
            conjunction(demand.filters.iter().filter(|filter| keep(filter)).cloned())
        };
        disjunction(
            demands
                .iter()
                .map(of_reader)
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .unique(),
        )
    };
    let columns = demands[0]
        .filters
        .iter()
        .flat_map(Expr::column_refs)
        .sorted()
        .dedup();
    let alone = columns.filter_map(|column| {
        union(&|filter| {
            filter
                .column_refs()
                .into_iter()
                .all(|other| other == column)
        })
    });
    conjunction(alone.chain(union(&|_| true)).unique())
}

/// Plans the shared CTEs that an optimized plan reads, and returns it ready for physical planning.
pub async fn bind<'a>(
    plan: &LogicalPlan,
    session: &dyn Session,
    plan_body: impl Fn(LogicalPlan) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>>,
) -> Result<LogicalPlan> {
    let (mut demands, mut bodies) = (Demands::new(), Vec::new());
    add_demands(plan, &mut demands)?;
    while let Some((_, (cte, readers))) = demands.pop_last() {
        let schema = cte.body.schema();
        let of_reader = |reader: &Demand| {
            reader
                .columns
                .clone()
                .unwrap_or_else(|| (0..schema.fields().len()).collect())
        };
        let columns = readers
            .iter()
            .flat_map(of_reader)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect_vec();
        let mut body = LogicalPlanBuilder::from(Arc::clone(&cte.body));
        if let Some(filter) = union_of_filters(&readers) {
            body = body.filter(filter)?;
        }
        if let Some(limits) = readers
            .iter()
            .map(|reader| reader.limit.filter(|_| reader.filters.is_empty()))
            .collect::<Option<Vec<_>>>()
        {
            body = body.limit(0, limits.into_iter().max())?;
        }
        let body = session.optimize(
            &body
                .project(
                    columns
                        .iter()
                        .map(|&column| Expr::Column(Column::from(schema.qualified_field(column)))),
                )?
                .build()?,
        )?;
        add_demands(&body, &mut demands)?;
        bodies.push((cte, columns, body));
    }
    let state = state_for_one_reader(session);
    let mut fills = HashMap::new();
    for (cte, columns, body) in bodies.into_iter().rev() {
        let plan = plan_body(with_fills(body, &fills)?).await?;
        let state = state.clone().filter(|_| !is_volatile(&cte.body));
        fills.insert(cte.id, Arc::new(Fill::new(cte.name, columns, plan, state)));
    }
    with_fills(plan.clone(), &fills)
}

fn with_fills(plan: LogicalPlan, fills: &HashMap<u64, Arc<Fill>>) -> Result<LogicalPlan> {
    let attach = |node: LogicalPlan| {
        let Some((scan, cte)) = SharedCte::read_by(&node) else {
            return Ok(Transformed::no(node));
        };
        let source = provider_as_source(Arc::new(SharedCte {
            fill: fills.get(&cte.id).cloned(),
            ..cte
        }));
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan {
            source,
            ..scan.clone()
        })))
    };
    plan.transform_up_with_subqueries(attach).data()
}
