//! Keeps a scan's reads in flight, and hands what arrives to the queue.
//!
//! Small files are read whole, and large text files in blocks (`files`). Large columnar files and
//! compacted copies are read by row group (`row_groups`).

mod files;
mod row_groups;

use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_common::host::{Host, Progress};
use mct_formats::{Input, ReadPlan};
use mct_storage::{Folder, Latency};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use super::copies::CopyPlan;
use super::metrics::ScanMetrics;
use super::pruner::Pruner;
use super::queue::Queue;
use super::slices::Slice;
use super::{Inventory, Scan};

/// The most bytes that one scan has read and not yet decoded.
const MAX_PREFETCH_BYTES: usize = 256 << 20;
/// Those bytes take at most one part in this many of a limited pool, since a query has many scans.
const POOL_SHARE: usize = 16;
/// They have room for at least this many blocks of a large file, or this many small tables.
const PREFETCH_PARTS: usize = 8;
/// A limited pool doesn't make blocks smaller than this.
const MIN_BLOCK_BYTES: usize = 64 << 10;
/// So few files are read as one piece of work, which keeps their order.
pub(super) const FEW_FILES: u64 = 32;
/// How many reads a scan without a limit starts with.
const FIRST_WINDOW: usize = 128;
/// How many files are started on one pruning, at first and at most. The number doubles in between.
const FIRST_PORTION: usize = 64;
const MAX_PORTION: usize = 2048;
/// Large files that are open share this many permits, by the memory that each needs.
const OPEN_PERMITS: usize = 256;

/// What has been read, for one of the scan's partitions to decode.
pub(super) enum Work {
    /// Whole files of a slice, or one piece of a large one.
    Files(Arc<Slice>, Vec<FileInput>),
    /// Files of which only the row count is needed, and is known.
    Counted(Arc<Slice>),
    /// A row group of the copy that has this key.
    Copy {
        plan: Arc<CopyPlan>,
        key: String,
        input: Box<Input>,
    },
}

/// What was read of one file, or why it could not be.
pub(super) struct FileInput {
    /// The file's position in its slice.
    pub file: usize,
    pub input: Result<Input>,
}

/// Reads in progress. Dropping it stops them.
#[derive(Default)]
struct Tasks(JoinSet<Result<()>>);

impl Tasks {
    fn spawn(&mut self, read: impl Future<Output = Result<()>> + Send + 'static) {
        self.0.spawn(read);
    }

    /// Fails if a task has failed. It waits for none.
    fn check_finished(&mut self) -> Result<()> {
        while let Some(finished) = self.0.try_join_next() {
            finished??;
        }
        Ok(())
    }

    /// Waits until no more than this many are left, or one has failed.
    async fn wait_for_at_most(&mut self, tasks: usize) -> Result<()> {
        while self.0.len() > tasks
            && let Some(finished) = self.0.join_next().await
        {
            finished??;
        }
        Ok(())
    }
}

/// The right to have a large file open, and the memory that this takes.
struct OpenPermit {
    /// The semaphore is never closed, so this is never an error.
    _permits: Result<OwnedSemaphorePermit, AcquireError>,
    _memory: MemoryReservation,
}

/// The reading half of one execution of a scan.
pub(super) struct Fetcher {
    pub scan: Arc<Scan>,
    pub plan: Arc<ReadPlan>,
    pub queue: Queue<Work>,
    pub metrics: ScanMetrics,
    pub progress: Progress,
    /// The last one built, which serves until a dynamic filter changes.
    pruner: Mutex<Option<Arc<Pruner>>>,
    open_files: Arc<Semaphore>,
    memory: MemoryReservation,
    /// The most that is read ahead of decoding.
    max_bytes: usize,
}

/// Whether all that the scan reads is answered at once.
fn reads_with_low_latency(scan: &Scan) -> bool {
    let reads_only_copies =
        matches!(&scan.inventory, Inventory::Cached { chunks, .. } if chunks.is_empty());
    let cache = scan.dataset.cache.as_ref();
    let files_are_quick = scan.dataset.location.cost().latency == Latency::Low;
    (reads_only_copies || files_are_quick)
        && cache.is_none_or(|cache| has_low_latency(cache.manifest.log.folder()))
}

/// Whether a read from the folder is answered at once, as a disk's is.
fn has_low_latency(folder: &Folder) -> bool {
    folder.cost().latency == Latency::Low
}

impl Fetcher {
    pub fn new(scan: Arc<Scan>, metrics: ScanMetrics, context: &TaskContext) -> Result<Self> {
        let max_bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => MAX_PREFETCH_BYTES.min(limit / POOL_SHARE),
            _ => MAX_PREFETCH_BYTES,
        };
        let memory = MemoryConsumer::new(format!("mct scan of {}", scan.dataset.name.short))
            .register(context.memory_pool());
        // A disk need only stay a little ahead of the partitions. A bucket needs many requests at
        // once.
        let max_items = if reads_with_low_latency(&scan) {
            2 * scan.partitions + 2
        } else {
            scan.settings.max_requests.max(1)
        };
        let first_items = if scan.has_limit { 1 } else { FIRST_WINDOW };
        let queue = Queue::new(memory.new_empty(), first_items, max_items, max_bytes);
        let batch_size = context.session_config().batch_size();
        let files = scan.dataset.definition.files();
        let plan = Arc::new(files.read_plan(scan.data_columns(), batch_size)?);
        // Statistics and compaction report their own progress, over many scans.
        let host = if scan.failures.is_some() {
            &Host::default()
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

    /// The scan's predicates as they stand now.
    pub fn pruner(&self) -> Result<Arc<Pruner>> {
        let mut last = self.pruner.lock();
        if let Some(pruner) = &*last
            && pruner.generation == self.scan.filter.generation()
        {
            return Ok(Arc::clone(pruner));
        }
        let pruner = Arc::new(self.scan.filter.pruner_for(self.scan.size)?);
        *last = Some(Arc::clone(&pruner));
        Ok(pruner)
    }

    /// Whether to start reading before the first poll. Joins poll their small sides one after
    /// another, so the waits for their reads would add up.
    pub fn is_worth_starting_early(&self) -> bool {
        let Scan {
            dataset,
            size,
            filter,
            has_limit,
            ..
        } = &*self.scan;
        // A dynamic filter may yet rule out files or, where a read costs less than its bytes,
        // pages.
        let may_skip_later = filter.generation() != 0
            && (size.files > 1 || dataset.location.cost().latency == Latency::Low);
        let is_small =
            size.files <= FEW_FILES && size.bytes as usize <= self.max_bytes / PREFETCH_PARTS;
        is_small && !has_limit && !may_skip_later && Handle::try_current().is_ok()
    }

    /// Reads the copies and then the files, and ends when all of them are in the queue.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let mut small = Tasks::default();
        let mut large = Tasks::default();
        if let Inventory::Cached { copies, .. } = &self.scan.inventory {
            for copies in copies {
                self.start_copies(copies, &mut large).await?;
            }
        }
        let mut slices = self.slices();
        let mut portion_files = if self.scan.has_limit {
            1
        } else {
            FIRST_PORTION
        };
        while let Some(slice) = slices.try_next().await? {
            let Some(slice) = slice else { continue };
            let mut start = 0;
            // Dynamic filters tighten as rows come out, so each portion is pruned again if they
            // have.
            while start < slice.entries.len() {
                let end = slice.entries.len().min(start + portion_files);
                let mut portion = slice.range(start..end)?;
                let pruner = self.pruner()?;
                if portion.generation != pruner.generation {
                    portion = self.prune(portion, &pruner)?;
                }
                self.start_files(portion, &mut small, &mut large).await?;
                start = end;
                portion_files = (2 * portion_files).min(MAX_PORTION);
            }
        }
        tokio::try_join!(small.wait_for_at_most(0), large.wait_for_at_most(0))?;
        Ok(())
    }

    /// Waits for room in the queue for work that holds this many bytes, and puts it there.
    async fn enqueue(&self, bytes: usize, work: Work) {
        let ticket = self.queue.admit(bytes).await;
        self.queue.deliver(ticket, work);
    }

    /// The size of the blocks that a large text file is cut into.
    fn block_bytes(&self) -> usize {
        let affordable = (self.max_bytes / PREFETCH_PARTS).max(MIN_BLOCK_BYTES);
        self.scan.settings.split_bytes.clamp(1, affordable)
    }

    /// Waits until another large file, which needs this much memory, may be opened.
    async fn wait_to_open(
        &self,
        folder: &Folder,
        bytes: usize,
        large: &mut Tasks,
    ) -> Result<OpenPermit> {
        // One partition reads a disk's files in order. Several keep a few more files open than they
        // can decode.
        let max_open = match self.scan.partitions {
            _ if !has_low_latency(folder) => self.queue.window(),
            1 => 1,
            partitions => partitions + 1,
        };
        large.check_finished()?;
        large.wait_for_at_most(max_open - 1).await?;
        let count = (bytes * OPEN_PERMITS / self.max_bytes.max(1)).clamp(1, OPEN_PERMITS);
        let permits = Arc::clone(&self.open_files)
            .acquire_many_owned(count as u32)
            .await;
        let memory = self.memory.new_empty();
        memory.grow(bytes);
        Ok(OpenPermit {
            _permits: permits,
            _memory: memory,
        })
    }
}
