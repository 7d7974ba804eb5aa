//! One partition of a scan: decodes what the queue has, into full batches.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use datafusion::arrow::compute::{BatchCoalescer, cast, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;
use mct_common::error::{Error, ErrorKind, Result, bail, error};
use mct_formats::{Decoder, Input};

use super::Output;
use super::copies::CopyPlan;
use super::fetcher::{Fetcher, Work};
use super::queue::Ticket;
use super::row_filter::DynamicRowFilter;
use super::slices::Slice;
use crate::dataset::Dataset;

/// How long a few rows wait for more before they go out as a short batch.
const PATIENCE: Duration = Duration::from_millis(20);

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

    fn start(&self) {
        struct Ending(Arc<Fetcher>);
        impl Drop for Ending {
            fn drop(&mut self) {
                self.0
                    .queue
                    .end(Err(error!(Internal, "the scan stopped before its end")));
            }
        }
        self.task.get_or_init(|| {
            let ending = Ending(Arc::clone(&self.fetcher));
            SpawnedTask::spawn(async move { ending.0.queue.end(Arc::clone(&ending.0).run().await) })
        });
    }
}

enum Current {
    Files {
        slice: Arc<Slice>,
        inputs: std::vec::IntoIter<(usize, Result<Input>)>,
        open: Option<usize>,
    },
    /// Files with the rows that are left of each.
    Counted {
        slice: Arc<Slice>,
        left: VecDeque<(usize, usize)>,
    },
    Copy {
        plan: Arc<CopyPlan>,
        key: String,
        decoder: Box<Decoder>,
    },
}

pub(super) struct Reader {
    run: Arc<Run>,
    schema: SchemaRef,
    decoder: Decoder,
    current: Option<(Current, Ticket)>,
    row_filter: DynamicRowFilter,
    short_batches: BatchCoalescer,
    /// When the rows in `short_batches` must go out.
    deadline: Option<Instant>,
    has_emitted: bool,
    baseline: BaselineMetrics,
}

impl Reader {
    pub fn new(run: Arc<Run>, baseline: BaselineMetrics) -> Self {
        let (schema, plan) = (run.fetcher.scan.schema(), Arc::clone(&run.fetcher.plan));
        let short_batches = BatchCoalescer::new(Arc::clone(&schema), plan.batch_size)
            .with_biggest_coalesce_batch_size(Some(plan.batch_size / 4));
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

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.run.start();
        loop {
            if let Some(batch) = self.short_batches.next_completed_batch() {
                // The rows that didn't fit in this batch are still waiting.
                self.deadline = (!self.short_batches.is_empty()).then(|| Instant::now() + PATIENCE);
                self.has_emitted = true;
                self.baseline.record_output(batch.num_rows());
                return Ok(Some(batch));
            }
            let started = Instant::now();
            let decoded = self
                .decode()?
                .map(|batch| self.row_filter.apply(batch))
                .transpose()?;
            self.baseline.elapsed_compute().add_elapsed(started);
            if let Some(batch) = decoded {
                self.short_batches.push_batch(batch)?;
                let deadline = *self.deadline.get_or_insert(started + PATIENCE);
                if started >= deadline || (!self.has_emitted && self.run.fetcher.scan.has_limit) {
                    self.short_batches.finish_buffered_batch()?;
                }
                continue;
            }
            self.current = None;
            tokio::task::coop::consume_budget().await;
            let queue = &self.run.fetcher.queue;
            let taken = match (queue.try_take(), self.deadline) {
                (Some(taken), _) => taken?,
                (None, Some(deadline)) => tokio::time::timeout_at(deadline.into(), queue.take())
                    .await
                    .unwrap_or(Ok(None))?,
                (None, None) => queue.take().await?,
            };
            match taken {
                Some((work, ticket)) => self.current = Some((self.begin(work)?, ticket)),
                None if self.deadline.take().is_some() => {
                    self.short_batches.finish_buffered_batch()?
                }
                None => return Ok(None),
            }
        }
    }

    fn begin(&mut self, work: Work) -> Result<Current> {
        self.decoder.tests = Some(self.run.fetcher.pruner()?);
        Ok(match work {
            Work::Files(slice, inputs) => Current::Files {
                slice,
                inputs: inputs.into_iter(),
                open: None,
            },
            Work::Counted(slice) => {
                let left = slice
                    .entries
                    .bounds
                    .rows
                    .values()
                    .iter()
                    .map(|&rows| rows as usize)
                    .enumerate()
                    .collect();
                Current::Counted { slice, left }
            }
            Work::Copy(plan, key, input) => {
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
        let Some((current, _)) = &mut self.current else {
            return Ok(None);
        };
        // Which file each stretch of rows came from.
        let mut runs: Vec<(usize, usize)> = Vec::new();
        let (columns, rows) = match current {
            Current::Files {
                slice,
                inputs,
                open,
            } => {
                while !self.decoder.is_full() {
                    let (row, step) = match *open {
                        Some(row) => (row, self.decoder.advance()),
                        None => match inputs.next() {
                            Some((row, input)) => (
                                row,
                                input
                                    .and_then(|input| {
                                        self.decoder.open(input, slice.entries.files.key(row))
                                    })
                                    .map(|()| Some(0)),
                            ),
                            None => break,
                        },
                    };
                    let added =
                        step.or_else(|error| tolerate(fetcher, slice, row, error).map(|()| None))?;
                    *open = added.map(|_| row);
                    runs.extend(added.filter(|&added| added > 0).map(|added| (row, added)));
                }
                if runs.is_empty() {
                    return Ok(None);
                }
                assemble(fetcher, slice, self.decoder.flush()?, &runs)?
            }
            Current::Counted { slice, left } => {
                let mut room = if fetcher.scan.outputs.is_empty() {
                    1 << 24
                } else {
                    fetcher.plan.batch_size
                };
                while room > 0
                    && let Some((row, rows)) = left.pop_front()
                {
                    let taken = rows.min(room);
                    runs.push((row, taken));
                    room -= taken;
                    if taken < rows {
                        left.push_front((row, rows - taken));
                    }
                }
                if runs.is_empty() {
                    return Ok(None);
                }
                assemble(fetcher, slice, Vec::new(), &runs)?
            }
            Current::Copy { plan, key, decoder } => {
                let manifest = &fetcher.scan.dataset.cached()?.manifest;
                let Some(rows) = decoder
                    .advance()
                    .map_err(|error| manifest.cache_file_error(key, error))?
                else {
                    return Ok(None);
                };
                plan.assemble(&fetcher.scan, decoder.flush()?, rows)?
            }
        };
        check_not_null(&fetcher.scan.dataset, &self.schema, &columns)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Some(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns,
            &options,
        )?))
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

fn tolerate(fetcher: &Fetcher, slice: &Slice, row: usize, error: Error) -> Result<()> {
    let error = fetcher
        .scan
        .dataset
        .file_error(slice.entries.files.key(row), error);
    match &fetcher.scan.failures {
        Some(failures) if matches!(error.kind(), ErrorKind::BadData | ErrorKind::Stale) => {
            failures.lock().push((slice.first_ordinal + row, error));
            Ok(())
        }
        _ => Err(error),
    }
}

/// Sets what the files' names say beside what was decoded from them.
fn assemble(
    fetcher: &Fetcher,
    slice: &Slice,
    decoded: Vec<ArrayRef>,
    runs: &[(usize, usize)],
) -> Result<(Vec<ArrayRef>, usize)> {
    let (dataset, files) = (&fetcher.scan.dataset, &slice.entries.files);
    let rows = runs.iter().map(|(_, rows)| rows).sum();
    let repeated = |of_file: &dyn Fn(usize, usize) -> u32| {
        let mut values = Vec::with_capacity(rows);
        runs.iter().enumerate().for_each(|(run, &(file, rows))| {
            values.extend(std::iter::repeat_n(of_file(run, file), rows))
        });
        UInt32Array::from(values)
    };
    let texts = |prefix: &str, data_type: &DataType| -> Result<ArrayRef> {
        let of_run = StringArray::from_iter_values(
            runs.iter()
                .map(|&(file, _)| [prefix, files.key(file)].concat()),
        );
        Ok(take(
            &cast(&of_run, data_type)?,
            &repeated(&|run, _| run as u32),
            None,
        )?)
    };
    let (mut decoded, data_columns) = (decoded.into_iter(), dataset.definition.columns.len());
    let column = |output: &Output| match *output {
        Output::Column(index) if index < data_columns => decoded
            .next()
            .ok_or_else(|| error!(Internal, "a column was not decoded")),
        Output::Column(index) => {
            let partition = repeated(&|_, file| slice.partitions.of_file.value(file));
            Ok(take(
                slice.partitions.partitions.column(index - data_columns),
                &partition,
                None,
            )?)
        }
        Output::FileName => texts(&dataset.location.file(""), &DataType::Utf8),
        Output::Key => texts("", &DataType::Utf8View),
        Output::Ordinal => {
            Ok(Arc::new(repeated(&|_, file| (slice.first_ordinal + file) as u32)) as ArrayRef)
        }
    };
    Ok((
        fetcher
            .scan
            .outputs
            .iter()
            .map(column)
            .collect::<Result<_>>()?,
        rows,
    ))
}
