//! Lets the queries of a statement with several INSERTs see the same rows of a source that could give others each time.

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

use super::decide::{analyzed, may_differ_each_run};

/// Each such CTE or subquery that has run, and a scan of its rows.
#[derive(Debug, Default)]
pub struct Kept(tokio::sync::Mutex<Vec<(LogicalPlan, LogicalPlan)>>);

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
            let (name, source) = (alias.alias.clone(), LogicalPlan::SubqueryAlias(alias));
            let scan = match kept.iter().find(|(known, _)| *known == source) {
                Some((_, scan)) => scan.clone(),
                None => {
                    let analyzed = analyzed(source.clone(), state)?;
                    let schema = Arc::clone(analyzed.schema().inner());
                    let rows = DataFrame::new(state.clone(), analyzed)
                        .execute_stream_partitioned()
                        .await?;
                    let table = KeptRows {
                        schema,
                        buffers: Buffer::collect_all(rows, &state.task_ctx()).await?,
                    };
                    // Plans are compared by their tables' names, so each has its own.
                    let scan = LogicalPlanBuilder::scan(
                        format!("kept#{}", kept.len()),
                        provider_as_source(Arc::new(table)),
                        None,
                    )?;
                    let scan = scan.alias(name)?.build()?;
                    kept.push((source.clone(), scan.clone()));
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

#[derive(Debug)]
struct KeptRows {
    schema: SchemaRef,
    buffers: Vec<Arc<Buffer>>,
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
