//! Reads buffers as a node of a physical plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Buffer;
use crate::predicates::true_rows;

/// Buffers that may not have been filled yet.
pub trait Contents: fmt::Debug + Send + Sync + 'static {
    /// The buffers, once they are full.
    fn buffers(
        self: Arc<Self>,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Arc<Buffer>>>>;

    /// Writes what EXPLAIN shows of them.
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

impl Contents for Vec<Arc<Buffer>> {
    fn buffers(
        self: Arc<Self>,
        _: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Vec<Arc<Buffer>>>> {
        std::future::ready(Ok(self.to_vec())).boxed()
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "buffered_rows={}",
            self.iter().map(|buffer| buffer.rows).sum::<usize>()
        )
    }
}

/// A scan of buffers. Each partition reads every so many of them.
#[derive(Debug)]
pub struct BufferSource {
    pub contents: Arc<dyn Contents>,
    /// Positions in the buffers' schema, and the schema that they make.
    pub projection: Vec<usize>,
    pub schema: SchemaRef,
    /// Rows that fail these may be left out. They are tested again further up.
    pub hints: Vec<Arc<dyn PhysicalExpr>>,
    pub statistics: Arc<Statistics>,
    pub partitions: usize,
}

impl BufferSource {
    /// A plan that reads buffers which are already full.
    pub fn of(
        buffers: Vec<Arc<Buffer>>,
        schema: &SchemaRef,
        projection: Option<&Vec<usize>>,
        max_partitions: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..schema.fields().len()).collect());
        // Columns are taken to be of equal size.
        let all_bytes: usize = buffers.iter().map(|buffer| buffer.bytes).sum();
        let bytes = all_bytes / schema.fields().len().max(1) * projection.len();
        let schema = Arc::new(schema.project(&projection)?);
        let rows = Precision::Exact(buffers.iter().map(|buffer| buffer.rows).sum());
        let statistics = Arc::new(
            Statistics::new_unknown(&schema)
                .with_num_rows(rows)
                .with_total_byte_size(Precision::Inexact(bytes)),
        );
        let partitions = buffers.len().clamp(1, max_partitions);
        Ok(DataSourceExec::from_data_source(Self {
            contents: Arc::new(buffers),
            projection,
            schema,
            hints: Vec::new(),
            statistics,
            partitions,
        }))
    }
}

/// The rows that pass the hints. A hint that can't be evaluated on this batch is ignored.
fn passing(mut batch: RecordBatch, hints: &[Arc<dyn PhysicalExpr>]) -> Result<RecordBatch> {
    for hint in hints {
        if let Some(keep) = true_rows(hint, &batch) {
            batch = filter_record_batch(&batch, &keep.into())?;
        }
    }
    Ok(batch)
}

impl DataSource for BufferSource {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let contents = Arc::clone(&self.contents);
        let partitions = self.partitions;
        let of_partition = async move {
            let buffers = contents.buffers(context).await?;
            let buffers = buffers.into_iter().skip(partition).step_by(partitions);
            Ok::<_, DataFusionError>(stream::iter(buffers).flat_map(Buffer::stream))
        };
        let projection = self.projection.clone();
        let hints = self.hints.clone();
        let batches = stream::once(of_partition)
            .try_flatten()
            .map(move |batch| passing(batch?.project(&projection)?, &hints));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        )))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.contents.describe(f)
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(crate::bounds::statistics_of_partition(
            &self.statistics,
            partition,
            self.partitions,
        ))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
