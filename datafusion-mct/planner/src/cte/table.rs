//! The table that stands for a shared CTE in a logical plan.
//!
//! The optimizer pushes each reader's columns and filters into its scan, as for any other table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableScan,
    TableType, lit,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use itertools::Itertools;
use mct_common::buffer::BufferSource;
use mct_common::error::bail;
use mct_common::predicates::is_pushable;

use super::decide::is_volatile;
use super::fill::{Fill, Reading};

#[derive(Debug, Clone)]
pub(super) struct SharedCte {
    /// A CTE's body reads only those with lower ids.
    pub id: u64,
    pub name: String,
    pub body: Arc<LogicalPlan>,
    /// Set only while one physical plan is made, so each run of a `DataFrame` computes it afresh.
    pub fill: Option<Arc<Fill>>,
}

/// The plan of a shared CTE, if the table stands for one.
pub(crate) fn body_of_shared(table: &dyn TableProvider) -> Option<&LogicalPlan> {
    table.downcast_ref::<SharedCte>().map(|cte| &*cte.body)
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

    /// A node as a scan, and the CTE that it reads, if it is a scan of one.
    pub fn read_by(node: &LogicalPlan) -> Option<(&TableScan, Self)> {
        let LogicalPlan::TableScan(scan) = node else {
            return None;
        };
        let table = source_as_provider(&scan.source).ok()?;
        Some((scan, table.downcast_ref::<Self>()?.clone()))
    }

    /// The columns that a scan's projection stands for.
    pub fn columns(&self, projection: Option<&Vec<usize>>) -> Vec<usize> {
        let all = || (0..self.body.schema().fields().len()).collect();
        projection.cloned().unwrap_or_else(all)
    }

    /// The `kept` columns of the rows that one reader wants. Those that it doesn't want are NULL.
    fn for_one_reader(
        &self,
        kept: &[usize],
        wanted: &[usize],
        filters: &[Expr],
    ) -> Result<LogicalPlan> {
        let inlined = LogicalPlan::clone(&self.body).transform_down(Self::inline)?;
        let mut body = LogicalPlanBuilder::from(inlined.data);
        if let Some(filter) = conjunction(filters.iter().cloned().map(unnormalize_col)) {
            body = body.filter(filter)?;
        }
        let mut columns = Vec::new();
        for index in kept {
            let (relation, field) = self.body.schema().qualified_field(*index);
            columns.push(if wanted.contains(index) {
                Expr::Column(Column::from((relation, field)))
            } else {
                let null = lit(ScalarValue::try_from(field.data_type())?);
                null.alias_qualified(relation.cloned(), field.name())
            });
        }
        body.project(columns)?.build()
    }

    /// Replaces a scan of a shared CTE with its body, unless that could change its rows.
    fn inline(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        match Self::read_by(&node) {
            Some((scan, cte)) if scan.projection.is_none() && !is_volatile(&cte.body) => {
                let body = LogicalPlanBuilder::from(cte.body).alias(scan.table_name.clone())?;
                body.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        }
    }
}

fn may_fail(filter: &Expr) -> bool {
    let fails = |expr: &Expr| match expr {
        Expr::Cast(_) | Expr::ScalarFunction(_) => true,
        Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Divide | Operator::Modulo),
        _ => false,
    };
    filter.exists(|expr| Ok(fails(expr))).unwrap_or(true)
}

/// The filters that a reader tests as it takes rows from the buffer.
///
/// Had the CTE been inlined, one filter might have removed a row before another could fail on it.
fn early_filters(
    filters: &[Expr],
    schema: &SchemaRef,
    session: &dyn Session,
) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let mut early = Vec::new();
    if filters.len() < 2 || !filters.iter().any(may_fail) {
        return Ok(early);
    }
    let schema = DFSchema::try_from(Arc::clone(schema))?;
    for filter in filters.iter().cloned().map(unnormalize_col) {
        // A filter's column isn't read if the optimizer has since found that filter redundant.
        let is_read = |column: &&Column| schema.has_column(column);
        if filter.column_refs().iter().all(is_read) {
            early.push(session.create_physical_expr(filter, &schema)?);
        }
    }
    Ok(early)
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
        let wanted = self.columns(projection);
        let Some(fill) = &self.fill else {
            // Our planner hasn't seen this plan, so each reader runs the CTE for itself.
            if is_volatile(&self.body) {
                bail!(
                    Invalid,
                    "the CTE {} is volatile and must be shared, which this session's query planner can't do. \
                     Call install_planner after setting the planner, or use Mct::sql",
                    self.name
                );
            }
            let alone = self.for_one_reader(&wanted, &wanted, filters)?;
            return session.create_physical_plan(&alone).await;
        };

        let position_in_fill = |column| fill.columns.partition_point(|kept| kept < column);
        let projection = wanted.iter().map(position_in_fill).collect_vec();
        let schema = Arc::new(fill.plan.schema().project(&projection)?);
        let statistics =
            StatisticsContext::new().compute(fill.plan.as_ref(), &StatisticsArgs::new())?;
        let statistics = Arc::unwrap_or_clone(statistics).to_inexact();
        let plan_alone = {
            let cte = self.clone();
            let kept = fill.columns.clone();
            let filters = filters.to_vec();
            move || cte.for_one_reader(&kept, &wanted, &filters)
        };
        Ok(DataSourceExec::from_data_source(BufferSource {
            contents: Arc::new(Reading::new(fill, Arc::new(plan_alone))),
            hints: early_filters(filters, &schema, session)?,
            statistics: Arc::new(statistics.project(Some(&projection))),
            partitions: fill.plan.output_partitioning().partition_count(),
            projection,
            schema,
        }))
    }
}
