//! Reads a few sorted files in their order, by merging them.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_storage::FileList;

use super::fetcher::{FEW_FILES, Fetcher};
use super::metrics::ScanMetrics;
use super::reader::{Reader, Run};
use super::{Inventory, Scan, Size};

impl Scan {
    /// Whether its files can all be open at once. Compacted copies mix the rows of files, and so have no order.
    pub(super) fn can_merge_files(&self) -> bool {
        let reads_copies =
            matches!(&self.inventory, Inventory::Cached { copies, .. } if !copies.is_empty());
        self.size.files <= FEW_FILES && !reads_copies
    }
}

/// The rows of all the files, merged. Each file is decoded by a task of its own.
pub(super) async fn merge_files(
    scan: Arc<Scan>,
    ordering: LexOrdering,
    metrics: ExecutionPlanMetricsSet,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let files = all_files(&scan, &context).await?;
    let mut inputs = Vec::new();
    for file in files {
        let of_file = Scan {
            size: Size {
                files: 1,
                bytes: file.bytes(),
            },
            inventory: Inventory::Files(vec![file]),
            partitions: 1,
            keeps_order: true,
            ..Scan::clone(&scan)
        };
        let fetcher = Fetcher::new(Arc::new(of_file), ScanMetrics::new(&metrics), &context)?;
        let reader = Reader::new(
            Arc::new(Run::new(fetcher)),
            BaselineMetrics::new(&metrics, 0),
        );
        inputs.push(spawn_buffered(reader.into_stream(), 1));
    }
    if inputs.len() < 2 {
        return Ok(inputs
            .pop()
            .unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(scan.schema()))));
    }
    let memory = MemoryConsumer::new(format!("mct merge of {}", scan.dataset.name.short));
    let merged = StreamingMergeBuilder::new()
        .with_streams(inputs)
        .with_schema(scan.schema())
        .with_expressions(&ordering)
        // The readers have counted the rows already.
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_batch_size(context.session_config().batch_size())
        .with_reservation(memory.register(context.memory_pool()));
    Ok(merged.build()?)
}

/// Each file in the wanted partitions, by itself, in key order.
async fn all_files(scan: &Scan, context: &TaskContext) -> Result<Vec<FileList>> {
    // Each file's own scan tests the hints, and counts what they rule out.
    let mut scan = scan.clone();
    scan.filter.hints.clear();
    let uncounted = ScanMetrics::new(&ExecutionPlanMetricsSet::new());
    let mut slices = Arc::new(Fetcher::new(Arc::new(scan), uncounted, context)?).slices();
    let mut files = Vec::new();
    while let Some(slice) = slices.try_next().await? {
        if let Some(slice) = slice {
            let listed = &slice.entries.files;
            files.extend((0..listed.len()).map(|row| listed.slice(row..row + 1)));
        }
    }
    files.sort_by(|a, b| a.key(0).cmp(b.key(0)));
    Ok(files)
}
