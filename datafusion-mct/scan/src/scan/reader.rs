//! One partition of a scan: decodes what the queue has, into full batches.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;
use mct_common::error::{Error, ErrorKind, Result, bail, error};
use mct_formats::Decoder;
use tokio::time::timeout_at;

use super::Scan;
use super::assemble::{FileRows, OutputColumns, assemble};
use super::copies::CopyPlan;
use super::fetcher::{Fetcher, FileInput, Work};
use super::queue::Ticket;
use super::row_filter::DynamicRowFilter;
use super::slices::Slice;
use crate::dataset::Dataset;

/// How long a few rows wait for more before they go out as a short batch.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(20);
/// A batch of more than one part in this many of the batch size isn't copied to fill it up.
const SHORT_BATCH_DIVISOR: usize = 4;
/// The most rows in a batch without columns, which takes no memory.
const MAX_ROWS_WITHOUT_COLUMNS: usize = 1 << 24;

/// One execution of a scan, shared by its partitions. Dropping it stops the reads.
pub(super) struct Run {
    pub fetcher: Arc<Fetcher>,
    task: OnceLock<SpawnedTask<()>>,
}

impl Run {
    /// Most scans wait for the first poll, by which time a join has set its dynamic filter.
    pub fn new(fetcher: Fetcher) -> Self {
        let run = Self {
            fetcher: Arc::new(fetcher),
            task: OnceLock::new(),
        };
        if run.fetcher.is_worth_starting_early() {
            run.start();
        }
        run
    }

    /// Starts the reads, unless they have been started.
    fn start(&self) {
        self.task.get_or_init(|| {
            let guard = EndGuard(Arc::clone(&self.fetcher));
            SpawnedTask::spawn(async move {
                let fetcher = &guard.0;
                let outcome = Arc::clone(fetcher).run().await;
                fetcher.queue.end(outcome);
                drop(guard);
            })
        });
    }
}

/// Ends the queue with an error if the task of the reads panics or is dropped, so that no partition
/// waits for ever. It changes nothing once the queue has ended.
struct EndGuard(Arc<Fetcher>);

impl Drop for EndGuard {
    fn drop(&mut self) {
        let error = error!(Internal, "the scan stopped before its end");
        self.0.queue.end(Err(error));
    }
}

/// The work that a partition is decoding.
enum Current {
    Files(CurrentFiles),
    /// Files whose rows are only counted, with the rows that are left of each.
    Counted {
        slice: Arc<Slice>,
        left: VecDeque<FileRows>,
    },
    Copy {
        plan: Arc<CopyPlan>,
        key: String,
        decoder: Box<Decoder>,
    },
}

/// Files that are decoded one after another, so that a batch can span several.
struct CurrentFiles {
    slice: Arc<Slice>,
    /// Those that have not been opened yet.
    inputs: std::vec::IntoIter<FileInput>,
    /// The position in the slice of the file that the decoder has open.
    open: Option<usize>,
}

impl CurrentFiles {
    /// Decodes until the decoder is full or the files have ended. Returns which files the rows came
    /// from.
    fn fill(&mut self, decoder: &mut Decoder, scan: &Scan) -> Result<Vec<FileRows>> {
        let mut runs = Vec::new();
        while !decoder.is_full() {
            let Some(file) = self.open else {
                let Some(FileInput { file, input }) = self.inputs.next() else {
                    break;
                };
                let key = self.slice.entries.files.key(file);
                match input.and_then(|input| decoder.open(input, key)) {
                    Ok(()) => self.open = Some(file),
                    Err(error) => record_failure(scan, &self.slice, file, error)?,
                }
                continue;
            };
            match decoder.advance() {
                Ok(Some(0)) => {}
                Ok(Some(rows)) => runs.push(FileRows { file, rows }),
                Ok(None) => self.open = None,
                Err(error) => {
                    record_failure(scan, &self.slice, file, error)?;
                    self.open = None;
                }
            }
        }
        Ok(runs)
    }
}

/// Takes up to `room` rows from the front of the counted files.
fn take_counted(left: &mut VecDeque<FileRows>, mut room: usize) -> Vec<FileRows> {
    let mut runs = Vec::new();
    while room > 0
        && let Some(FileRows { file, rows }) = left.pop_front()
    {
        let taken = rows.min(room);
        runs.push(FileRows { file, rows: taken });
        room -= taken;
        if taken < rows {
            left.push_front(FileRows {
                file,
                rows: rows - taken,
            });
        }
    }
    runs
}

/// The state of one partition's stream.
pub(super) struct Reader {
    run: Arc<Run>,
    schema: SchemaRef,
    decoder: Decoder,
    /// The ticket keeps the work's bytes counted until it is decoded.
    current: Option<(Current, Ticket)>,
    row_filter: DynamicRowFilter,
    /// Gathers the rows of small files into full batches.
    short_batches: BatchCoalescer,
    /// When the rows in `short_batches` must go out.
    deadline: Option<Instant>,
    has_emitted: bool,
    baseline: BaselineMetrics,
}

impl Reader {
    pub fn new(run: Arc<Run>, baseline: BaselineMetrics) -> Self {
        let schema = run.fetcher.scan.schema();
        let plan = Arc::clone(&run.fetcher.plan);
        let short_batches = BatchCoalescer::new(Arc::clone(&schema), plan.batch_size)
            .with_biggest_coalesce_batch_size(Some(plan.batch_size / SHORT_BATCH_DIVISOR));
        Self {
            row_filter: DynamicRowFilter::new(&run.fetcher.scan.filter, &schema),
            run,
            schema,
            decoder: Decoder::new(plan),
            current: None,
            short_batches,
            deadline: None,
            has_emitted: false,
            baseline,
        }
    }

    pub fn into_stream(self) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let batches = stream::try_unfold(self, |mut reader| async move {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }

    /// The next batch to go out, or `None` at the scan's end.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.run.start();
        loop {
            if let Some(batch) = self.short_batches.next_completed_batch() {
                // The rows that didn't fit in this batch are still waiting.
                self.deadline =
                    (!self.short_batches.is_empty()).then(|| Instant::now() + MAX_BATCH_DELAY);
                self.has_emitted = true;
                self.baseline.record_output(batch.num_rows());
                return Ok(Some(batch));
            }
            let started = Instant::now();
            let decoded = match self.decode()? {
                Some(batch) => Some(self.row_filter.apply(batch)?),
                None => None,
            };
            self.baseline.elapsed_compute().add_elapsed(started);
            if let Some(batch) = decoded {
                self.short_batches.push_batch(batch)?;
                let deadline = *self.deadline.get_or_insert(started + MAX_BATCH_DELAY);
                // The first few rows may be all that a limit needs.
                let is_awaited = !self.has_emitted && self.run.fetcher.scan.has_limit;
                if started >= deadline || is_awaited {
                    self.short_batches.finish_buffered_batch()?;
                }
                continue;
            }
            self.current = None;
            tokio::task::coop::consume_budget().await;
            match take_work(&self.run.fetcher, self.deadline).await? {
                Some((work, ticket)) => self.current = Some((self.begin(work)?, ticket)),
                None if self.deadline.take().is_some() => {
                    self.short_batches.finish_buffered_batch()?
                }
                None => return Ok(None),
            }
        }
    }

    /// Gets ready to decode a piece of work, with the predicates as they stand now.
    fn begin(&mut self, work: Work) -> Result<Current> {
        self.decoder.tests = Some(self.run.fetcher.pruner()?);
        Ok(match work {
            Work::Files(slice, inputs) => Current::Files(CurrentFiles {
                slice,
                inputs: inputs.into_iter(),
                open: None,
            }),
            Work::Counted(slice) => {
                let row_counts = slice.entries.bounds.rows.values().iter();
                let left = row_counts
                    .enumerate()
                    .map(|(file, &rows)| FileRows {
                        file,
                        rows: rows as usize,
                    })
                    .collect();
                Current::Counted { slice, left }
            }
            Work::Copy { plan, key, input } => {
                let mut decoder = Box::new(Decoder::new(Arc::clone(&plan.read)));
                decoder.tests = self.decoder.tests.clone();
                decoder.open(*input, &key)?;
                Current::Copy { plan, key, decoder }
            }
        })
    }

    /// The next batch of the current work, or `None` when that is done.
    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        let fetcher = &self.run.fetcher;
        let scan = &fetcher.scan;
        let Some((current, _)) = &mut self.current else {
            return Ok(None);
        };
        let OutputColumns { columns, rows } = match current {
            Current::Files(files) => {
                let runs = files.fill(&mut self.decoder, scan)?;
                if runs.is_empty() {
                    return Ok(None);
                }
                assemble(scan, &files.slice, self.decoder.flush()?, &runs)?
            }
            Current::Counted { slice, left } => {
                let room = if scan.outputs.is_empty() {
                    MAX_ROWS_WITHOUT_COLUMNS
                } else {
                    fetcher.plan.batch_size
                };
                let runs = take_counted(left, room);
                if runs.is_empty() {
                    return Ok(None);
                }
                assemble(scan, slice, Vec::new(), &runs)?
            }
            Current::Copy { plan, key, decoder } => {
                let manifest = &scan.dataset.cached()?.manifest;
                let rows = decoder
                    .advance()
                    .map_err(|error| manifest.cache_file_error(key, error))?;
                let Some(rows) = rows else {
                    return Ok(None);
                };
                plan.assemble(scan, decoder.flush()?, rows)?
            }
        };
        check_not_null(&scan.dataset, &self.schema, &columns)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        Ok(Some(batch))
    }
}

/// Waits for more work. `None` at the scan's end, or if the deadline comes first.
async fn take_work(fetcher: &Fetcher, deadline: Option<Instant>) -> Result<Option<(Work, Ticket)>> {
    let queue = &fetcher.queue;
    // Work that is ready spares the cost of a timer.
    if let Some(taken) = queue.try_take() {
        return taken;
    }
    match deadline {
        Some(deadline) => timeout_at(deadline.into(), queue.take())
            .await
            .unwrap_or(Ok(None)),
        None => queue.take().await,
    }
}

fn check_not_null(dataset: &Dataset, schema: &SchemaRef, columns: &[ArrayRef]) -> Result<()> {
    for (field, values) in schema.fields().iter().zip(columns) {
        if !field.is_nullable() && values.null_count() > 0 {
            bail!(
                BadData,
                "the column {} of {} is declared NOT NULL, but a file lacks it or has a NULL in it",
                field.name(),
                dataset.name
            );
        }
    }
    Ok(())
}

/// Notes that a file is bad or has changed, if the scan goes on after such files. Otherwise it
/// returns the error, with the file's name.
fn record_failure(scan: &Scan, slice: &Slice, file: usize, error: Error) -> Result<()> {
    let key = slice.entries.files.key(file);
    let error = scan.dataset.file_error(key, error);
    match &scan.failures {
        Some(failures) if matches!(error.kind(), ErrorKind::BadData | ErrorKind::Stale) => {
            failures.lock().push((slice.first_ordinal + file, error));
            Ok(())
        }
        _ => Err(error),
    }
}
