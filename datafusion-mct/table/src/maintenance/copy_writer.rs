//! Writes a scan's rows as compacted Parquet copies.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::execution::TaskContext;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use mct_common::bounds::Bounds;
use mct_common::buffer::bounded;
use mct_common::error::Result;
use mct_formats::Encoder;
use mct_manifest::cache::{COPIES, CopyFile, SortKey};
use mct_storage::Upload;

use crate::dataset::Dataset;
use crate::scan::{Output, SOURCE_KEY, Scan, copy_schema};

/// Small enough for row groups to prune well and be read side by side.
const GROUP_ROWS: usize = 64 << 10;
const GROUP_BYTES: usize = 64 << 20;

/// What a scan must output to be copied.
pub(super) fn copy_outputs(dataset: &Dataset) -> Vec<Output> {
    (0..dataset.schema.fields().len())
        .map(Output::Column)
        .chain([Output::Key])
        .collect()
}

pub(super) async fn write_copies(
    scan: Scan,
    order: &[SortKey],
    target_bytes: u64,
    context: &Arc<TaskContext>,
) -> Result<Vec<CopyFile>> {
    let (dataset, mut plan) = (Arc::clone(&scan.dataset), scan.into_plan());
    // Partitions stay together, so that they go on being pruned.
    let keys = dataset.layout.keys.iter().filter(|_| !order.is_empty());
    let keys = keys.map(|key| (&key.name, SortOptions::default()));
    let keys = keys.chain(order.iter().map(|key| {
        (
            &key.column,
            SortOptions::new(key.descending, key.nulls_first),
        )
    }));
    let keys = keys
        .map(|(name, options)| Ok(PhysicalSortExpr::new(col(name, &plan.schema())?, options)))
        .collect::<Result<Vec<_>>>()?;
    if let Some(ordering) = LexOrdering::new(keys) {
        plan = Arc::new(SortExec::new(
            ordering,
            Arc::new(CoalescePartitionsExec::new(plan)),
        )) as Arc<dyn ExecutionPlan>;
    }
    let (mut batches, mut open, mut files) = (
        execute_stream(plan, bounded(context)?)?,
        None::<OpenCopy>,
        Vec::new(),
    );
    while let Some(batch) = batches.try_next().await? {
        let bytes_per_row = batch
            .columns()
            .iter()
            .map(|column| column.data_type().primitive_width().unwrap_or(32))
            .sum::<usize>();
        let step = (target_bytes as usize / 4 / bytes_per_row).max(1);
        for start in (0..batch.num_rows()).step_by(step) {
            let copy = if let Some(copy) = &mut open {
                copy
            } else {
                open.insert(OpenCopy::new(&dataset)?)
            };
            copy.write(
                &dataset,
                &batch.slice(start, step.min(batch.num_rows() - start)),
            )
            .await?;
            if let Some(full) = open.take_if(|copy| {
                copy.upload.written() + copy.encoder.pending_size() as u64 >= target_bytes
            }) {
                files.push(full.finish().await?);
            }
        }
    }
    if let Some(last) = open {
        files.push(last.finish().await?);
    }
    Ok(files)
}

struct OpenCopy {
    name: String,
    encoder: Encoder,
    upload: Upload,
    bounds: Vec<Bounds>,
}

impl OpenCopy {
    fn new(dataset: &Dataset) -> Result<Self> {
        let name = format!("{}.parquet", uuid::Uuid::new_v4().simple());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(GROUP_ROWS))
            .set_column_dictionary_page_size_limit(SOURCE_KEY.into(), 16 << 20);
        let upload = dataset
            .cached()?
            .manifest
            .log
            .folder()
            .upload(&format!("{COPIES}/{name}"), dataset.env.tasks.guard())?;
        Ok(Self {
            name,
            encoder: Encoder::parquet(copy_schema(dataset), properties.build())?,
            upload,
            bounds: Vec::new(),
        })
    }

    async fn write(&mut self, dataset: &Dataset, batch: &RecordBatch) -> Result<()> {
        self.bounds.push(Bounds::of_runs(
            dataset.definition.all_columns(),
            batch.columns(),
            std::slice::from_ref(&(0..batch.num_rows())),
        )?);
        self.encoder.write(batch)?;
        if self.encoder.buffered() > GROUP_BYTES {
            self.encoder.end_group()?;
        }
        self.upload.write(self.encoder.take_output()).await
    }

    async fn finish(self) -> Result<CopyFile> {
        let summary = Bounds::concat(&self.bounds)?.summary()?;
        Ok(CopyFile {
            name: self.name,
            size: self.upload.finish(self.encoder.finish()?).await?,
            summary,
        })
    }
}
