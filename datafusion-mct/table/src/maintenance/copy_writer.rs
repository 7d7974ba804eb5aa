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
use mct_scan::dataset::Dataset;
use mct_scan::scan::{Output, SOURCE_KEY, Scan, copy_schema};
use mct_storage::Upload;
use uuid::Uuid;

/// Small enough for row groups to prune well and be read side by side.
const GROUP_ROWS: usize = 64 << 10;
/// Ends a row group of wide rows early, to bound the encoder's memory.
const GROUP_BYTES: usize = 64 << 20;
/// Large enough that the source keys of a row group stay dictionary-encoded.
const KEY_DICTIONARY_BYTES: usize = 16 << 20;
/// The guessed size of a value whose type has no fixed width.
const VARIABLE_WIDTH_BYTES: usize = 32;
/// A copy is written in at least this many steps, so that it ends near its target size.
const STEPS_PER_COPY: usize = 4;

/// What a scan must output to be copied.
pub(super) fn copy_outputs(dataset: &Dataset) -> Vec<Output> {
    (0..dataset.schema.fields().len())
        .map(Output::Column)
        .chain([Output::Key])
        .collect()
}

/// Runs the scan, and writes its rows in `order` to files of about `target_bytes`.
pub(super) async fn write_copies(
    scan: Scan,
    order: &[SortKey],
    target_bytes: u64,
    context: &Arc<TaskContext>,
) -> Result<Vec<CopyFile>> {
    let dataset = Arc::clone(&scan.dataset);
    let plan = sorted(scan.into_plan(), &dataset, order)?;
    let mut batches = execute_stream(plan, bounded(context)?)?;
    let mut open: Option<OpenCopy> = None;
    let mut files = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let step = (target_bytes as usize / STEPS_PER_COPY / bytes_per_row(&batch)).max(1);
        for start in (0..batch.num_rows()).step_by(step) {
            let copy = match &mut open {
                Some(copy) => copy,
                None => open.insert(OpenCopy::new(&dataset)?),
            };
            let rows = batch.slice(start, step.min(batch.num_rows() - start));
            copy.write(&dataset, &rows).await?;
            if let Some(full) = open.take_if(|copy| copy.size() >= target_bytes) {
                files.push(full.finish().await?);
            }
        }
    }
    if let Some(last) = open {
        files.push(last.finish().await?);
    }
    Ok(files)
}

/// Sorts by the partition keys and then by `order`, unless that is empty.
fn sorted(
    plan: Arc<dyn ExecutionPlan>,
    dataset: &Dataset,
    order: &[SortKey],
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = plan.schema();
    let mut keys = Vec::new();
    if !order.is_empty() {
        // Partitions stay together, so that they go on being pruned.
        for key in dataset.layout.keys.iter() {
            keys.push(PhysicalSortExpr::new_default(col(&key.name, &schema)?));
        }
    }
    for key in order {
        let options = SortOptions::new(key.descending, key.nulls_first);
        keys.push(PhysicalSortExpr::new(col(&key.column, &schema)?, options));
    }
    let Some(ordering) = LexOrdering::new(keys) else {
        return Ok(plan);
    };
    let single_stream = Arc::new(CoalescePartitionsExec::new(plan));
    Ok(Arc::new(SortExec::new(ordering, single_stream)))
}

/// A rough size of one row, from its types alone.
fn bytes_per_row(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| column.data_type().primitive_width())
        .map(|width| width.unwrap_or(VARIABLE_WIDTH_BYTES))
        .sum()
}

/// A copy that is being written.
struct OpenCopy {
    name: String,
    encoder: Encoder,
    upload: Upload,
    /// The bounds of each batch written so far.
    bounds: Vec<Bounds>,
}

impl OpenCopy {
    fn new(dataset: &Dataset) -> Result<Self> {
        let name = format!("{}.parquet", Uuid::new_v4().simple());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_row_count(Some(GROUP_ROWS))
            .set_column_dictionary_page_size_limit(SOURCE_KEY.into(), KEY_DICTIONARY_BYTES);
        let folder = dataset.cached()?.manifest.log.folder();
        let upload = folder.upload(&format!("{COPIES}/{name}"), dataset.env.tasks.guard())?;
        Ok(Self {
            name,
            encoder: Encoder::parquet(copy_schema(dataset), properties.build())?,
            upload,
            bounds: Vec::new(),
        })
    }

    /// About how large the file would be if it were finished now.
    fn size(&self) -> u64 {
        self.upload.written() + self.encoder.pending_size() as u64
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
