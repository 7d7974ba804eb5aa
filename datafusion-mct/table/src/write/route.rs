//! Sends rows to their partitions' files.
//!
//! The first few partitions keep a file open. Rows for the rest are buffered, sorted by partition and
//! written one partition at a time, so memory stays bounded and each still gets one file.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::stream::Fuse;
use futures::{SinkExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use mct_common::buffer::{Buffer, BufferSource, bounded, in_parallel};
use mct_common::error::{Result, error};
use mct_formats::conform;
use mct_formats::options::ValueRules;
use parking_lot::Mutex;

use super::files::{Files, OpenFile};

const MAX_OPEN_PARTITIONS: usize = 128;
/// A busy partition gets one more file, to be written side by side, for each of these that it has taken.
const BYTES_PER_LANE: usize = 32 << 20;
const MAX_CLOSING: usize = 32;
/// Rows are routed this many bytes at a time, because a file's encoder is slow on a few rows.
const GATHERED_BYTES: usize = 8 << 20;

/// A partition that keeps its files open.
struct OpenPartition {
    lanes: Vec<tokio::sync::Mutex<Option<OpenFile>>>,
    bytes: AtomicUsize,
}

/// Each partition's number by its folder, and its folder by its number.
type Numbering = (HashMap<Arc<str>, u32>, Vec<Arc<str>>);

struct Router {
    files: Arc<Files>,
    /// Partitions are numbered as they turn up.
    numbers: Mutex<Numbering>,
    open: Vec<OpenPartition>,
    /// The data columns, then the partition's number.
    overflow_schema: SchemaRef,
}

pub(super) async fn write_all(
    files: &Arc<Files>,
    inputs: Vec<SendableRecordBatchStream>,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let (streams, context) = (inputs.len(), bounded(context)?);
    // An open Parquet file takes about this much for each column before it has any rows.
    let open_count = (files.budget / (files.plan.schema.fields().len() * (200 << 10) + (1 << 20)))
        .clamp(1, MAX_OPEN_PARTITIONS);
    let open = |_| OpenPartition {
        lanes: (0..streams).map(|_| Default::default()).collect(),
        bytes: AtomicUsize::new(0),
    };
    let fields = files
        .plan
        .schema
        .fields()
        .iter()
        .cloned()
        .chain([Arc::new(Field::new(
            "MCT_PARTITION",
            DataType::UInt32,
            false,
        ))]);
    let overflow_schema = Arc::new(Schema::new(fields.collect_vec()));
    let router = Arc::new(Router {
        files: Arc::clone(files),
        numbers: Mutex::default(),
        open: (0..open_count).map(open).collect(),
        overflow_schema,
    });

    let (senders, receivers): (Vec<_>, Vec<_>) =
        (0..context.session_config().target_partitions().min(8))
            .map(|_| mpsc::channel(2))
            .unzip();
    let as_stream = |rows: mpsc::Receiver<RecordBatch>| {
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&router.overflow_schema),
            rows.map(Ok),
        )) as _
    };
    let (overflow, buffering) = (
        receivers.into_iter().map(as_stream).collect(),
        Arc::clone(&context),
    );
    let buffering =
        SpawnedTask::spawn(async move { Buffer::collect_all(overflow, &buffering).await });
    let routing = inputs
        .into_iter()
        .enumerate()
        .map(|(lane, input)| Arc::clone(&router).route(input, lane, senders.clone()))
        .collect_vec();
    drop(senders);
    let (routed, buffers) = (in_parallel(routing).await, buffering.await?);
    let (buffers, _) = (buffers?, routed?);

    let close = |file| {
        let files = Arc::clone(files);
        async move { files.close(file).await }
    };
    let lanes = router.open.iter().flat_map(|partition| &partition.lanes);
    in_parallel(
        lanes
            .filter_map(|lane| lane.try_lock().ok()?.take())
            .map(Some)
            .map(close)
            .collect_vec(),
    )
    .await?;
    let sorting = buffers
        .into_iter()
        .filter(|buffer| buffer.rows > 0)
        .map(|buffer| Arc::clone(&router).write_sorted(buffer, Arc::clone(&context)));
    in_parallel(sorting.collect_vec()).await.map(drop)
}

/// A batch's values as the types of a table's columns. One that doesn't fit is an error.
pub fn conform_inserted<'a>(
    batch: &RecordBatch,
    columns: impl IntoIterator<Item = &'a mct_common::types::Column>,
) -> Result<Vec<ArrayRef>> {
    let rules = Arc::new(ValueRules {
        is_insert: true,
        ..ValueRules::default()
    });
    let conformed = |(values, column): (&ArrayRef, &mct_common::types::Column)| {
        conform(values, &column.kind, &rules)
            .map_err(|error| error.about(format!("column {}", column.name)))
    };
    batch.columns().iter().zip(columns).map(conformed).collect()
}

/// The next batches as one, once they have this many bytes.
async fn gather(
    input: &mut Fuse<SendableRecordBatchStream>,
    enough: usize,
) -> Result<Option<RecordBatch>> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while bytes <= enough
        && let Some(batch) = input.try_next().await?
    {
        bytes += batch.get_array_memory_size().max(1);
        batches.push(batch);
    }
    match &batches[..] {
        [first, _, ..] => Ok(Some(concat_batches(first.schema_ref(), &batches)?)),
        _ => Ok(batches.pop()),
    }
}

impl Router {
    fn folder(&self, number: u32) -> Arc<str> {
        Arc::clone(&self.numbers.lock().1[number as usize])
    }

    fn number(&self, folder: String) -> u32 {
        let (numbers, folders) = &mut *self.numbers.lock();
        *numbers.entry(folder.into()).or_insert_with_key(|folder| {
            folders.push(Arc::clone(folder));
            folders.len() as u32 - 1
        })
    }

    async fn route(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        lane: usize,
        mut overflow: Vec<mpsc::Sender<RecordBatch>>,
    ) -> Result<()> {
        let mut input = input.fuse();
        let dataset = &self.files.dataset;
        let converter = RowConverter::new(
            dataset
                .layout
                .keys
                .iter()
                .map(|key| SortField::new(key.kind.arrow()))
                .collect(),
        )?;
        let mut known: datafusion::common::HashMap<Box<[u8]>, u32> = Default::default();
        // Rows that overflow are buffered and sorted, which needs batches as small as they came.
        let enough = |partitions| {
            if (2..=self.open.len()).contains(&partitions) {
                GATHERED_BYTES.min(self.files.budget / 64)
            } else {
                0
            }
        };
        while let Some(batch) = gather(&mut input, enough(known.len())).await? {
            let mut columns = conform_inserted(&batch, dataset.definition.all_columns())?;
            let keys = columns.split_off(dataset.definition.columns.len());
            let mut numbers = vec![0; batch.num_rows()];
            if keys.is_empty() {
                self.number(String::new());
            } else {
                let rows = converter.convert_columns(&keys)?;
                for (row, key) in rows.iter().enumerate() {
                    numbers[row] = match known.get(key.data()) {
                        Some(&number) => number,
                        None => {
                            let folder = dataset.layout.folder_for(&keys, row)?;
                            let names =
                                [folder.clone(), dataset.layout.partition_name(&keys, row)?];
                            self.files.partitions.lock().extend(names);
                            *known
                                .entry(key.data().into())
                                .or_insert(self.number(folder))
                        }
                    };
                }
            }
            let mut targets = vec![Vec::new(); self.open.len() + overflow.len()];
            for (row, &number) in numbers.iter().enumerate() {
                let number = number as usize;
                targets[if number < self.open.len() {
                    number
                } else {
                    self.open.len() + number % overflow.len()
                }]
                .push(row as u32);
            }
            let data = RecordBatch::try_new(Arc::clone(&self.files.plan.schema), columns.clone())?;
            columns.push(Arc::new(UInt32Array::from(numbers)));
            let numbered = RecordBatch::try_new(Arc::clone(&self.overflow_schema), columns)?;
            for (target, rows) in targets
                .into_iter()
                .enumerate()
                .filter(|(_, rows)| !rows.is_empty())
            {
                let pick = |batch: &RecordBatch| {
                    if rows.len() == batch.num_rows() {
                        Ok(batch.clone())
                    } else {
                        take_record_batch(batch, &UInt32Array::from(rows.clone()))
                    }
                };
                match target.checked_sub(self.open.len()) {
                    None => self.write_open(target, lane, &pick(&data)?).await?,
                    Some(bucket) => overflow[bucket]
                        .send(pick(&numbered)?)
                        .await
                        .map_err(|_| error!(Internal, "the buffer of rows has failed"))?,
                }
            }
        }
        Ok(())
    }

    async fn write_open(&self, number: usize, lane: usize, rows: &RecordBatch) -> Result<()> {
        let partition = &self.open[number];
        let taken = partition
            .bytes
            .fetch_add(rows.num_rows() * rows.num_columns() * 8, Ordering::Relaxed);
        let lanes = &partition.lanes[..partition.lanes.len().min(1 + taken / BYTES_PER_LANE)];
        let mut slot = match lanes.iter().find_map(|lane| lane.try_lock().ok()) {
            Some(free) => free,
            None => lanes[lane % lanes.len()].lock().await,
        };
        self.files
            .write(&mut slot, &self.folder(number as u32), rows)
            .await
    }

    async fn write_sorted(
        self: Arc<Self>,
        buffer: Arc<Buffer>,
        context: Arc<TaskContext>,
    ) -> Result<()> {
        let last = self.overflow_schema.fields().len() - 1;
        let by_number = PhysicalSortExpr::new_default(Arc::new(Column::new(
            self.overflow_schema.field(last).name(),
            last,
        )));
        let mut ordering = LexOrdering::from([by_number]);
        // Sorting by partition would otherwise undo the order that each file must have.
        ordering.extend(
            self.files
                .dataset
                .order_within_files()
                .into_iter()
                .flatten(),
        );
        let mut sorted = SortExec::new(
            ordering,
            BufferSource::of(vec![buffer], &self.overflow_schema, None, 1)?,
        )
        .execute(0, context)?;
        let (mut slot, mut current, mut closing) = (None, None, JoinSet::new());
        while let Some(batch) = sorted.try_next().await? {
            let (data, mut start) = (
                RecordBatch::try_new(
                    Arc::clone(&self.files.plan.schema),
                    batch.columns()[..last].to_vec(),
                )?,
                0,
            );
            for run in batch
                .column(last)
                .as_primitive::<UInt32Type>()
                .values()
                .chunk_by(|a, b| a == b)
            {
                if current.replace(run[0]) != Some(run[0]) {
                    let (files, done) = (Arc::clone(&self.files), slot.take());
                    closing.spawn(async move { files.close(done).await });
                }
                if closing.len() > MAX_CLOSING
                    && let Some(closed) = closing.join_next().await
                {
                    closed??;
                }
                self.files
                    .write(
                        &mut slot,
                        &self.folder(run[0]),
                        &data.slice(start, run.len()),
                    )
                    .await?;
                start += run.len();
            }
        }
        self.files.close(slot).await?;
        while let Some(closed) = closing.join_next().await {
            closed??;
        }
        Ok(())
    }
}
