//! Lets the INSERTs of one statement see the same rows of a source that could give others each
//! time.
//!
//! Each INSERT is a query of its own, so they can't share a CTE as the readers in one query do.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::DataFrame;
use mct_common::buffer::{Buffer, BufferSource};
use mct_common::error::Result;

use super::analyzed;
use super::decide::may_differ_each_run;

/// The rows of each such CTE or subquery that has run.
#[derive(Debug, Default)]
pub struct Kept(tokio::sync::Mutex<Vec<KeptSource>>);

#[derive(Debug)]
struct KeptSource {
    source: LogicalPlan,
    /// A scan of its rows, under the same alias.
    scan: LogicalPlan,
}

fn innermost_unrepeatable(plan: &LogicalPlan) -> Result<Option<SubqueryAlias>> {
    let mut found = None;
    plan.apply(|node| {
        if let LogicalPlan::SubqueryAlias(alias) = node
            && may_differ_each_run(node)?
        {
            found = Some(alias);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found.cloned())
}

impl Kept {
    /// Replaces those sources of a plan with their rows, running each that is new.
    pub async fn apply(&self, mut plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
        let mut kept = self.0.lock().await;
        while let Some(alias) = innermost_unrepeatable(&plan)? {
            let name = alias.alias.clone();
            let source = LogicalPlan::SubqueryAlias(alias);
            let scan = match kept.iter().find(|known| known.source == source) {
                Some(known) => known.scan.clone(),
                None => {
                    let rows =
                        provider_as_source(Arc::new(KeptRows::of(source.clone(), state).await?));
                    // Plans are compared by their tables' names, so each has its own.
                    let scan =
                        LogicalPlanBuilder::scan(format!("kept#{}", kept.len()), rows, None)?;
                    let scan = scan.alias(name)?.build()?;
                    kept.push(KeptSource {
                        source: source.clone(),
                        scan: scan.clone(),
                    });
                    scan
                }
            };
            let replace = |node| {
                Ok(if node == source {
                    Transformed::yes(scan.clone())
                } else {
                    Transformed::no(node)
                })
            };
            plan = plan.transform_down_with_subqueries(replace).data()?;
        }
        Ok(plan)
    }
}

/// A table of the rows that one run of a source gave.
#[derive(Debug)]
struct KeptRows {
    schema: SchemaRef,
    buffers: Vec<Arc<Buffer>>,
}

impl KeptRows {
    async fn of(source: LogicalPlan, state: &SessionState) -> Result<Self> {
        let source = analyzed(source, state)?;
        let schema = Arc::clone(source.schema().inner());
        let rows = DataFrame::new(state.clone(), source)
            .execute_stream_partitioned()
            .await?;
        let buffers = Buffer::collect_all(rows, &state.task_ctx()).await?;
        Ok(Self { schema, buffers })
    }
}

#[async_trait]
impl TableProvider for KeptRows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        BufferSource::of(
            self.buffers.clone(),
            &self.schema,
            projection,
            state.config().target_partitions(),
        )
    }
}
