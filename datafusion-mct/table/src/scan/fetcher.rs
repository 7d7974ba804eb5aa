//! Keeps a scan's reads in flight, and hands what arrives to the queue.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::{is_not_null, not};
use datafusion::common::runtime::JoinSet;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use futures::TryStreamExt;
use mct_common::bounds::Bounds;
use mct_common::error::Result;
use mct_common::host::Progress;
use mct_formats::{ColumnarFile, Input, ReadPlan, text_blocks};
use mct_manifest::cache::{COPIES, CopyFile};
use mct_storage::{FileRef, Folder, Latency};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::copies::{CopyPlan, CopyRead};
use super::filter::Pruner;
use super::metrics::ScanMetrics;
use super::queue::Queue;
use super::slices::Slice;
use super::{Inventory, Scan, Share};

/// The most bytes that one scan has read and not yet decoded.
const MAX_PREFETCH_BYTES: usize = 256 << 20;
/// On a disk, one blocking task reads up to this many files.
const MAX_FILES_PER_TASK: usize = 256;
/// So few files are read as one piece of work, which keeps their order.
pub(super) const FEW_FILES: u64 = 32;
/// Large files that are open share this many permits, by the memory that each needs.
const OPEN_PERMITS: usize = 256;

pub(super) enum Work {
    /// Files of a slice, or pieces of one, by row.
    Files(Arc<Slice>, Vec<(usize, Result<Input>)>),
    /// Files of which only the row count is needed, and is known.
    Counted(Arc<Slice>),
    Copy(Arc<CopyPlan>, String, Box<Input>),
}

type Tasks = JoinSet<Result<()>>;

pub(super) struct Fetcher {
    pub scan: Arc<Scan>,
    pub plan: Arc<ReadPlan>,
    pub queue: Queue<Work>,
    pub metrics: ScanMetrics,
    pub progress: Progress,
    pruner: Mutex<Option<Arc<Pruner>>>,
    open_files: Arc<Semaphore>,
    memory: MemoryReservation,
    max_bytes: usize,
}

/// Whether a task has failed, without waiting for any.
fn reap(tasks: &mut Tasks) -> Result<()> {
    std::iter::from_fn(|| tasks.try_join_next()).try_for_each(|finished| finished?)
}

async fn wait_until(tasks: &mut Tasks, at_most: usize) -> Result<()> {
    while tasks.len() > at_most
        && let Some(finished) = tasks.join_next().await
    {
        finished??;
    }
    Ok(())
}

impl Fetcher {
    pub fn new(scan: Arc<Scan>, metrics: ScanMetrics, context: &TaskContext) -> Result<Self> {
        let max_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => MAX_PREFETCH_BYTES.min(limit / 16),
            _ => MAX_PREFETCH_BYTES,
        };
        let memory = MemoryConsumer::new(format!("mct scan of {}", scan.dataset.name.short))
            .register(context.memory_pool());
        let reads_only_copies =
            matches!(&scan.inventory, Inventory::Cached { chunks, .. } if chunks.is_empty());
        let all_local = (reads_only_copies || scan.dataset.location.cost().latency == Latency::Low)
            && scan
                .dataset
                .cache
                .as_ref()
                .is_none_or(|cache| cache.manifest.log.folder().cost().latency == Latency::Low);
        let max_items = if all_local {
            2 * scan.partitions + 2
        } else {
            scan.settings.max_requests.max(1)
        };
        let queue = Queue::new(
            memory.new_empty(),
            if scan.has_limit { 1 } else { 128 },
            max_items,
            max_bytes,
        );
        let plan = Arc::new(
            scan.dataset
                .definition
                .files()
                .read_plan(scan.data_columns(), context.session_config().batch_size())?,
        );
        // Statistics and compaction report their own progress, over many scans.
        let host = if scan.failures.is_some() {
            &Default::default()
        } else {
            scan.dataset.host()
        };
        let progress = host.progress(
            format!("Reading {}", scan.dataset.name.short),
            Some(scan.size.files),
        );
        let open_files = Arc::new(Semaphore::new(OPEN_PERMITS));
        Ok(Self {
            scan,
            plan,
            queue,
            metrics,
            progress,
            pruner: Mutex::default(),
            open_files,
            memory,
            max_bytes,
        })
    }

    pub fn pruner(&self) -> Result<Arc<Pruner>> {
        let mut last = self.pruner.lock();
        match &*last {
            Some(pruner) if pruner.generation == self.scan.filter.generation() => {
                Ok(Arc::clone(pruner))
            }
            _ => Ok(Arc::clone(
                last.insert(Arc::new(self.scan.filter.pruner_for(self.scan.size)?)),
            )),
        }
    }

    /// Joins poll their small sides one after another, so the waits for their reads would add up.
    pub fn is_worth_starting_early(&self) -> bool {
        let Scan {
            dataset,
            size,
            filter,
            has_limit,
            ..
        } = &*self.scan;
        // A dynamic filter may yet rule out files or, where a read costs less than its bytes, pages.
        let may_skip_later = filter.generation() != 0
            && (size.files > 1 || dataset.location.cost().latency == Latency::Low);
        let is_small = size.files <= FEW_FILES && size.bytes as usize <= self.max_bytes / 8;
        is_small && !has_limit && !may_skip_later && tokio::runtime::Handle::try_current().is_ok()
    }

    pub async fn run(self: Arc<Self>) -> Result<()> {
        let (mut reads, mut large) = (Tasks::new(), Tasks::new());
        if let Inventory::Cached { copies, .. } = &self.scan.inventory {
            for copies in copies {
                self.start_copies(copies, &mut large).await?;
            }
        }
        let (mut slices, mut portion) = (self.slices(), if self.scan.has_limit { 1 } else { 64 });
        while let Some(slice) = slices.try_next().await? {
            let Some(slice) = slice else { continue };
            let mut start = 0;
            // Dynamic filters tighten as rows come out, so each portion is pruned again if they have.
            while start < slice.entries.len() {
                let end = slice.entries.len().min(start + portion);
                let (mut next, pruner) = (slice.range(start..end)?, self.pruner()?);
                if next.generation != pruner.generation {
                    next = self.prune(next, &pruner)?;
                }
                self.start_files(next, &mut reads, &mut large).await?;
                (start, portion) = (end, (2 * portion).min(2048));
            }
        }
        tokio::try_join!(wait_until(&mut reads, 0), wait_until(&mut large, 0)).map(drop)
    }

    fn block_bytes(&self) -> usize {
        self.scan
            .settings
            .split_bytes
            .min((self.max_bytes / 8).max(64 << 10))
            .max(1)
    }

    async fn start_files(
        self: &Arc<Self>,
        mut slice: Slice,
        reads: &mut Tasks,
        large: &mut Tasks,
    ) -> Result<()> {
        if self.plan.projection.is_empty()
            && slice.entries.bounds.rows.null_count() < slice.entries.len()
        {
            let known = is_not_null(&slice.entries.bounds.rows)?;
            self.metrics.counted.add(known.true_count());
            self.queue.deliver(
                self.queue.admit(0).await,
                Work::Counted(Arc::new(slice.filter(&known)?)),
            );
            slice = slice.filter(&not(&known)?)?;
        }
        if slice.entries.is_empty() {
            return Ok(());
        }
        let (slice, folder) = (Arc::new(slice), self.scan.dataset.folder()?);
        let sizes = slice.entries.files.sizes();
        // A disk gives the few columns of a file for less than all of it.
        let largest_whole =
            if folder.cost().latency == Latency::Low && self.plan.format.is_columnar() {
                self.block_bytes() / 8
            } else {
                2 * self.block_bytes()
            } as i64;
        let max_files = match self.scan.size.files {
            _ if self.scan.has_limit && self.queue.window() == 1 => 1,
            files @ ..=FEW_FILES => files as usize,
            files if folder.cost().latency == Latency::Low => {
                MAX_FILES_PER_TASK.min(files as usize / (4 * self.scan.partitions))
            }
            _ => 1,
        };
        let mut start = 0;
        while start < sizes.len() {
            let (mut end, mut bytes) = (start + 1, sizes[start]);
            while end < sizes.len()
                && end - start < max_files
                && bytes + sizes[end] <= largest_whole
            {
                (end, bytes) = (end + 1, bytes + sizes[end]);
            }
            let (fetcher, slice, folder) = (Arc::clone(self), Arc::clone(&slice), folder.clone());
            if bytes > largest_whole {
                let permit = self
                    .wait_to_open(
                        &folder,
                        bytes as usize,
                        self.plan.format.is_columnar(),
                        large,
                    )
                    .await?;
                large.spawn(async move { fetcher.read_large(&folder, slice, start, permit).await });
            } else {
                let ticket = self.queue.admit(bytes as usize).await;
                reads.spawn(async move {
                    fetcher
                        .queue
                        .deliver(ticket, fetcher.read_whole(&folder, slice, start..end).await);
                    Ok(())
                });
                reap(reads)?;
            }
            start = end;
        }
        Ok(())
    }

    async fn read_whole(&self, folder: &Folder, slice: Arc<Slice>, rows: Range<usize>) -> Work {
        let files = slice.entries.files.slice(rows.clone());
        let contents = folder.read_files(&files).await;
        self.metrics.files_read.add(files.len());
        self.metrics.spent((files.len(), files.bytes()));
        self.progress.advance(files.len());
        let inputs = rows
            .zip(contents)
            .map(|(row, content)| (row, content.map(Input::File)))
            .collect();
        Work::Files(slice, inputs)
    }

    async fn wait_to_open(
        &self,
        folder: &Folder,
        size: usize,
        is_columnar: bool,
        large: &mut Tasks,
    ) -> Result<impl Send + use<>> {
        // One partition reads a disk's files in order. Several keep a few more files open than they can decode.
        let at_once = match self.scan.partitions {
            1 if folder.cost().latency == Latency::Low => 1,
            partitions if folder.cost().latency == Latency::Low => partitions + 1,
            _ => self.queue.window(),
        };
        reap(large)?;
        wait_until(large, at_once - 1).await?;
        let bytes = if is_columnar {
            64 << 10
        } else {
            // Besides the reads in flight, one is being cut into blocks and one is being decoded.
            let cost = folder.cost();
            let blocks = (cost.sequential_reads_in_flight + 2) * cost.blocks_per_read;
            size.min(blocks * self.block_bytes())
        };
        let permits = (bytes * OPEN_PERMITS / self.max_bytes.max(1)).clamp(1, OPEN_PERMITS);
        let permit = Arc::clone(&self.open_files)
            .acquire_many_owned(permits as u32)
            .await;
        let memory = self.memory.new_empty();
        memory.grow(bytes);
        Ok((permit, memory))
    }

    async fn read_large(
        self: Arc<Self>,
        folder: &Folder,
        slice: Arc<Slice>,
        row: usize,
        _permit: impl Send,
    ) -> Result<()> {
        let file = slice.entries.files.file(row);
        let work = {
            let slice = Arc::clone(&slice);
            move |input| Work::Files(Arc::clone(&slice), vec![(row, input)])
        };
        self.metrics.files_read.add(1);
        let outcome = if self.plan.format.is_columnar() {
            let work = work.clone();
            self.read_groups(&self.plan, folder, &file, Share::ALL, false, move |input| {
                work(Ok(input))
            })
            .await
        } else {
            let metrics = self.metrics.clone();
            let mut blocks = text_blocks(
                &self.plan,
                folder,
                &file,
                self.block_bytes(),
                move |bytes| metrics.spent((1, bytes)),
            );
            async {
                while let Some(block) = blocks.try_next().await? {
                    self.queue.deliver(
                        self.queue.admit(block.len()).await,
                        work(Ok(Input::Block(block))),
                    );
                }
                Ok(())
            }
            .await
        };
        self.progress.advance(1);
        if let Err(error) = outcome {
            self.queue
                .deliver(self.queue.admit(0).await, work(Err(error)));
        }
        Ok(())
    }

    /// Reads the row groups that the footer doesn't rule out, several at a time.
    async fn read_groups(
        self: &Arc<Self>,
        plan: &Arc<ReadPlan>,
        folder: &Folder,
        file: &FileRef,
        share: Share,
        without_nan: bool,
        work: impl Fn(Input) -> Work + Clone + Send + 'static,
    ) -> Result<()> {
        // A copy has no ETag, but never changes.
        let is_identified = file.etag.is_some() || !Arc::ptr_eq(plan, &self.plan);
        let cache = self
            .scan
            .dataset
            .env
            .runtime
            .cache_manager
            .get_file_metadata_cache();
        let mut opened =
            ColumnarFile::open(plan, folder, file, is_identified.then_some(&*cache)).await?;
        self.metrics.spent(opened.take_cost());
        let (mut reads, mut wanted) = (Tasks::new(), (None, Vec::new()));
        // With few groups to a partition, some partitions would idle while the last ones are decoded.
        let is_short_of_groups =
            (self.scan.size.files as usize).max(opened.group_count()) < 8 * self.scan.partitions;
        let parts = if is_short_of_groups {
            self.scan.partitions
        } else {
            1
        };
        for group in (0..opened.group_count()).filter(|&group| share.includes(group)) {
            let pruner = self.pruner()?;
            if wanted.0 != Some(pruner.generation) {
                wanted = (
                    Some(pruner.generation),
                    pruner.keep_by_both(&opened.bounds(pruner.all_columns(), false, without_nan)),
                );
            }
            let rows = if wanted.1[group] {
                opened
                    .load_page_index(pruner.statistics_columns(), folder, file)
                    .await?;
                self.metrics.spent(opened.take_cost());
                opened.select(group, pruner.statistics_columns(), without_nan, |pages| {
                    pruner.keep_by_statistics(pages)
                })
            } else {
                Some(RowSelection::default())
            };
            if rows.as_ref().is_some_and(|rows| !rows.selects_any()) {
                self.metrics.groups_skipped.add(1);
                continue;
            }
            let ticket = self
                .queue
                .admit(opened.group_bytes(group).min(file.size) as usize)
                .await;
            // One partition keeps a local file's row order. Each local read takes a thread, which keeps its memory for a while.
            let in_flight = if folder.cost().latency == Latency::Low || self.scan.keeps_order {
                2 * (self.scan.partitions - 1)
            } else {
                usize::MAX
            };
            let (fetcher, opened, folder, file, work) = (
                Arc::clone(self),
                opened.clone(),
                folder.clone(),
                file.clone(),
                work.clone(),
            );
            reads.spawn(async move {
                let mut fetched = opened.fetch(&folder, &file, group, rows.as_ref()).await?;
                fetcher.metrics.spent(fetched.take_cost());
                let mut ticket = Some(ticket);
                for rows in opened.divide(group, rows, parts) {
                    let ticket = if let Some(first) = ticket.take() {
                        first
                    } else {
                        fetcher.queue.admit(0).await
                    };
                    fetcher.queue.deliver(
                        ticket,
                        work(Input::RowGroup(
                            opened.clone(),
                            group,
                            rows,
                            fetched.clone(),
                        )),
                    );
                }
                Ok(())
            });
            wait_until(&mut reads, in_flight).await?;
            reap(&mut reads)?;
        }
        wait_until(&mut reads, 0).await
    }

    async fn start_copies(self: &Arc<Self>, copies: &CopyRead, large: &mut Tasks) -> Result<()> {
        let (dataset, pruner) = (&self.scan.dataset, self.pruner()?);
        let summaries: Vec<_> = copies.files.iter().map(|file| &file.summary).collect();
        let wanted = pruner.keep_by_both(&Bounds::of_summaries(
            &summaries,
            dataset.columns_named(pruner.all_columns()),
        )?);
        if !wanted.contains(&true) {
            return Ok(());
        }
        let manifest = &dataset.cached()?.manifest;
        let plan = Arc::new(CopyPlan::new(
            &self.scan,
            copies.live_keys(manifest).await?,
            self.plan.batch_size,
        )?);
        for (
            CopyFile {
                name,
                size,
                summary,
            },
            _,
        ) in copies
            .files
            .iter()
            .zip(wanted)
            .filter(|(_, wanted)| *wanted)
        {
            // A summary leaves out a bound that is NaN.
            let has_nan = |column: &mct_common::types::Column| {
                column.kind.arrow().is_floating()
                    && summary
                        .columns
                        .get(&column.name)
                        .is_none_or(|(min, max, _)| min.is_none() || max.is_none())
            };
            let without_nan = !dataset.columns_named(pruner.all_columns()).any(has_nan)
                && self.scan.filter.generation() == 0;
            let file = FileRef {
                key: format!("{COPIES}/{name}"),
                size: *size,
                etag: None,
            };
            let permit = self
                .wait_to_open(manifest.log.folder(), *size as usize, true, large)
                .await?;
            let (fetcher, manifest, plan, share) = (
                Arc::clone(self),
                manifest.clone(),
                Arc::clone(&plan),
                copies.share,
            );
            self.metrics.copies_read.add(1);
            large.spawn(async move {
                let (_permit, read, key) = (permit, Arc::clone(&plan.read), file.key.clone());
                let work = move |input| Work::Copy(Arc::clone(&plan), key.clone(), Box::new(input));
                let outcome = fetcher
                    .read_groups(
                        &read,
                        manifest.log.folder(),
                        &file,
                        share,
                        without_nan,
                        work,
                    )
                    .await;
                outcome.map_err(|error| manifest.cache_file_error(&file.key, error))
            });
        }
        Ok(())
    }
}
