//! Sends rows to their partitions' files.
//!
//! The first few partitions keep a file open. Rows for the rest are buffered, sorted by partition
//! and written one partition at a time, so memory stays bounded and each still gets one file.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::stream::Fuse;
use futures::{SinkExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use mct_common::buffer::{Buffer, bounded, in_parallel};
use mct_common::error::{Result, error};
use mct_common::types::Column;
use mct_formats::conform;
use mct_formats::options::ValueRules;
use parking_lot::Mutex;

use super::files::{FileSet, OpenFile};
use super::overflow::write_sorted;

/// The most partitions that keep a file open, however much memory there is.
const MAX_OPEN_PARTITIONS: usize = 128;
/// What an open Parquet file takes before it has any rows, and what each column adds to that.
const OPEN_FILE_BYTES: usize = 1 << 20;
const OPEN_COLUMN_BYTES: usize = 200 << 10;
/// A busy partition gets one more file, written in parallel, for each of these that it has taken.
const BYTES_PER_LANE: usize = 32 << 20;
/// The guessed size of a value, for telling how busy a partition is.
const BYTES_PER_VALUE: usize = 8;
/// Rows are routed this many bytes at a time, because a file's encoder is slow on a few rows.
const GATHERED_BYTES: usize = 8 << 20;
/// Each input gathers at most one part in this many of the write's memory.
const GATHERED_SHARE: usize = 64;
/// Overflowing partitions are spread over at most this many buffers, which are sorted in parallel.
const MAX_OVERFLOW_BUFFERS: usize = 8;
/// How many batches may wait for each of those buffers.
const QUEUED_BATCHES: usize = 2;

/// A partition that keeps its files open.
struct OpenPartition {
    /// Each lane holds one file, which one input writes to at a time.
    lanes: Vec<tokio::sync::Mutex<Option<OpenFile>>>,
    /// About how much it has been sent.
    bytes: AtomicUsize,
}

/// Numbers the partitions in the order in which they turn up.
#[derive(Default)]
struct Numbering {
    numbers: HashMap<Arc<str>, u32>,
    folders: Vec<Arc<str>>,
}

/// One input's partition numbers by their encoded keys, which spares it the lock on [`Numbering`].
type KnownPartitions = datafusion::common::HashMap<Box<[u8]>, u32>;

/// What the tasks that route a write's inputs share.
pub(super) struct Router {
    pub files: Arc<FileSet>,
    numbering: Mutex<Numbering>,
    /// The partitions with the lowest numbers.
    open: Vec<OpenPartition>,
    /// The data columns, then the partition's number.
    pub overflow_schema: SchemaRef,
}

/// Writes all rows of the inputs, and closes the files.
pub(super) async fn write_all(
    files: &Arc<FileSet>,
    inputs: Vec<SendableRecordBatchStream>,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let context = bounded(context)?;
    let router = Arc::new(Router::new(files, inputs.len()));

    let mut senders = Vec::new();
    let mut overflow: Vec<SendableRecordBatchStream> = Vec::new();
    let target_partitions = context.session_config().target_partitions();
    for _ in 0..target_partitions.min(MAX_OVERFLOW_BUFFERS) {
        let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
        let schema = Arc::clone(&router.overflow_schema);
        senders.push(sender);
        overflow.push(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            receiver.map(Ok),
        )));
    }
    let buffer_context = Arc::clone(&context);
    let buffering =
        SpawnedTask::spawn(async move { Buffer::collect_all(overflow, &buffer_context).await });
    let routing = inputs
        .into_iter()
        .enumerate()
        .map(|(lane, input)| Arc::clone(&router).route(input, lane, senders.clone()))
        .collect_vec();
    drop(senders);
    let routed = in_parallel(routing).await;
    // A failed buffer makes routing fail too, so its error comes first.
    let buffers = buffering.await??;
    routed?;

    router.close_open_files().await?;
    let sorting = buffers
        .into_iter()
        .filter(|buffer| buffer.rows > 0)
        .map(|buffer| write_sorted(Arc::clone(&router), buffer, Arc::clone(&context)));
    in_parallel(sorting.collect_vec()).await?;
    Ok(())
}

/// A batch's values as the types of a table's columns. One that doesn't fit is an error.
pub fn conform_inserted<'a>(
    batch: &RecordBatch,
    columns: impl IntoIterator<Item = &'a Column>,
) -> Result<Vec<ArrayRef>> {
    let rules = Arc::new(ValueRules {
        is_insert: true,
        ..ValueRules::default()
    });
    let conformed = |(values, column): (&ArrayRef, &Column)| {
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
    let mut batches = Vec::new();
    let mut bytes = 0;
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

/// The given rows of a batch, which are in order and distinct.
fn pick_rows(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows))?)
}

impl Router {
    fn new(files: &Arc<FileSet>, inputs: usize) -> Self {
        let data_fields = files.plan.schema.fields();
        let bytes_per_file = OPEN_FILE_BYTES + data_fields.len() * OPEN_COLUMN_BYTES;
        let open_count = (files.budget / bytes_per_file).clamp(1, MAX_OPEN_PARTITIONS);
        let open_partition = |_| OpenPartition {
            lanes: (0..inputs).map(|_| Default::default()).collect(),
            bytes: AtomicUsize::new(0),
        };
        let mut fields = data_fields.to_vec();
        fields.push(Arc::new(Field::new(
            "MCT_PARTITION",
            DataType::UInt32,
            false,
        )));
        Self {
            files: Arc::clone(files),
            numbering: Mutex::default(),
            open: (0..open_count).map(open_partition).collect(),
            overflow_schema: Arc::new(Schema::new(fields)),
        }
    }

    pub fn folder(&self, number: u32) -> Arc<str> {
        Arc::clone(&self.numbering.lock().folders[number as usize])
    }

    /// The number of the partition in this folder, which gets the next one if it is new.
    fn number(&self, folder: String) -> u32 {
        let Numbering { numbers, folders } = &mut *self.numbering.lock();
        *numbers.entry(folder.into()).or_insert_with_key(|folder| {
            folders.push(Arc::clone(folder));
            folders.len() as u32 - 1
        })
    }

    /// Sends each row of one input to an open file or to an overflow buffer.
    async fn route(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        lane: usize,
        mut overflow: Vec<mpsc::Sender<RecordBatch>>,
    ) -> Result<()> {
        let mut input = input.fuse();
        let dataset = &self.files.dataset;
        let key_fields = dataset
            .layout
            .keys
            .iter()
            .map(|key| SortField::new(key.kind.arrow()));
        let converter = RowConverter::new(key_fields.collect())?;
        let mut known = KnownPartitions::default();
        while let Some(batch) = gather(&mut input, self.bytes_to_gather(known.len())).await? {
            let mut columns = conform_inserted(&batch, dataset.definition.all_columns())?;
            let keys = columns.split_off(dataset.definition.columns.len());
            let numbers = if keys.is_empty() {
                vec![self.number(String::new()); batch.num_rows()]
            } else {
                self.partition_numbers(&keys, &converter, &mut known)?
            };
            let targets = self.rows_by_target(&numbers, overflow.len());

            let data = RecordBatch::try_new(Arc::clone(&self.files.plan.schema), columns.clone())?;
            columns.push(Arc::new(UInt32Array::from(numbers)));
            let numbered = RecordBatch::try_new(Arc::clone(&self.overflow_schema), columns)?;
            for (target, rows) in targets.into_iter().enumerate() {
                if rows.is_empty() {
                    continue;
                }
                match target.checked_sub(self.open.len()) {
                    None => {
                        self.write_open(target, lane, &pick_rows(&data, rows)?)
                            .await?
                    }
                    Some(buffer) => overflow[buffer]
                        .send(pick_rows(&numbered, rows)?)
                        .await
                        .map_err(|_| error!(Internal, "the buffer of rows has failed"))?,
                }
            }
        }
        Ok(())
    }

    /// How much an input that has met this many partitions gathers before it routes again.
    fn bytes_to_gather(&self, partitions: usize) -> usize {
        // Batches of one partition aren't divided. Rows that overflow are buffered and sorted,
        // which needs batches as small as they came.
        if (2..=self.open.len()).contains(&partitions) {
            GATHERED_BYTES.min(self.files.budget / GATHERED_SHARE)
        } else {
            0
        }
    }

    /// The number of each row's partition.
    fn partition_numbers(
        &self,
        keys: &[ArrayRef],
        converter: &RowConverter,
        known: &mut KnownPartitions,
    ) -> Result<Vec<u32>> {
        let layout = &self.files.dataset.layout;
        let encoded = converter.convert_columns(keys)?;
        let mut numbers = vec![0; encoded.num_rows()];
        for (row, key) in encoded.iter().enumerate() {
            numbers[row] = match known.get(key.data()) {
                Some(&number) => number,
                None => {
                    let folder = layout.folder_for(keys, row)?;
                    let names = [folder.clone(), layout.partition_name(keys, row)?];
                    self.files.partitions.lock().extend(names);
                    let number = self.number(folder);
                    known.insert(key.data().into(), number);
                    number
                }
            };
        }
        Ok(numbers)
    }

    /// The rows that go to each open partition, and then those that go to each overflow buffer.
    fn rows_by_target(&self, numbers: &[u32], buffers: usize) -> Vec<Vec<u32>> {
        let open = self.open.len();
        let mut targets = vec![Vec::new(); open + buffers];
        for (row, &number) in numbers.iter().enumerate() {
            let number = number as usize;
            let target = if number < open {
                number
            } else {
                open + number % buffers
            };
            targets[target].push(row as u32);
        }
        targets
    }

    /// Writes to a free lane of an open partition, or waits for the input's own.
    async fn write_open(&self, number: usize, lane: usize, rows: &RecordBatch) -> Result<()> {
        let partition = &self.open[number];
        let bytes = rows.num_rows() * rows.num_columns() * BYTES_PER_VALUE;
        let taken = partition.bytes.fetch_add(bytes, Ordering::Relaxed);
        let lanes = &partition.lanes[..partition.lanes.len().min(1 + taken / BYTES_PER_LANE)];
        let mut slot = match lanes.iter().find_map(|lane| lane.try_lock().ok()) {
            Some(free) => free,
            None => lanes[lane % lanes.len()].lock().await,
        };
        let folder = self.folder(number as u32);
        self.files.write(&mut slot, &folder, rows).await
    }

    /// Closes the open partitions' files, once routing has ended.
    async fn close_open_files(&self) -> Result<()> {
        let mut closing = Vec::new();
        for lane in self.open.iter().flat_map(|partition| &partition.lanes) {
            if let Ok(mut slot) = lane.try_lock()
                && let Some(file) = slot.take()
            {
                let files = Arc::clone(&self.files);
                closing.push(async move { files.close(Some(file)).await });
            }
        }
        in_parallel(closing).await?;
        Ok(())
    }
}
