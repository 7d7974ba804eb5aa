//! Batches in memory that spill to local disk, for CTEs, temporary tables and writes.

mod source;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
pub use source::{BufferSource, Contents};

use crate::error::Error;

/// Where the application sets no limit, buffers spill once the pool holds this much.
const UNLIMITED_POOL_SHARE: usize = 2 << 30;
/// What a buffer keeps can't be evicted later, so buffers spill once one part in this many of a
/// limited pool is in use. The rest is left to the operators that read them.
const POOL_PARTS: usize = 4;
/// Where the application sets no limit, our own sorts spill past this.
const SORT_MEMORY: usize = 768 << 20;
/// Each sort sets memory aside for its merge. Several run at once, so each gets one part in this
/// many.
const MERGE_PARTS: usize = 32;

/// The batches of one stream, in order. The spill file goes when it is dropped.
pub struct Buffer {
    batches: Vec<RecordBatch>,
    /// The batches that came after those in memory.
    spilled: Option<(SpillManager, Arc<dyn SpillFile>)>,
    _memory: MemoryReservation,
    pub rows: usize,
    /// The size of all batches in memory, spilled or not.
    pub bytes: usize,
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer of {} rows", self.rows)
    }
}

impl Buffer {
    /// Reads a stream to its end. Once one batch has spilled all later ones do, to keep the order.
    pub async fn collect(
        mut input: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<Arc<Self>> {
        let pool = context.memory_pool();
        let share = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit / POOL_PARTS,
            _ => UNLIMITED_POOL_SHARE,
        };
        let memory = MemoryConsumer::new("mct buffer").register(pool);
        let manager = SpillManager::new(
            context.runtime_env(),
            SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0),
            input.schema(),
        );
        let try_reserve = |size: usize| {
            size == 0 || (pool.reserved() + size <= share && memory.try_grow(size).is_ok())
        };
        let mut batches = Vec::new();
        let mut file = None;
        let mut rows = 0;
        let mut bytes = 0;
        while let Some(batch) = input.try_next().await? {
            let size = get_record_batch_memory_size(&batch);
            rows += batch.num_rows();
            bytes += size;
            if file.is_none() && !try_reserve(size) {
                file = Some(manager.create_in_progress_file("a buffer of rows")?);
            }
            match &mut file {
                Some(file) => {
                    file.append_batch(&batch)?;
                }
                None => batches.push(batch),
            }
        }
        let spilled = match file {
            Some(mut file) => file.finish()?.map(|file| (manager, file)),
            None => None,
        };
        Ok(Arc::new(Self {
            batches,
            spilled,
            _memory: memory,
            rows,
            bytes,
        }))
    }

    /// One buffer for each stream, filled side by side.
    pub async fn collect_all(
        inputs: Vec<SendableRecordBatchStream>,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<Arc<Self>>> {
        let collect = |input| {
            let context = Arc::clone(context);
            async move { Ok(Self::collect(input, &context).await?) }
        };
        Ok(in_parallel(inputs.into_iter().map(collect)).await?)
    }

    /// The batches, in order. The spill file is opened only when its turn comes.
    pub fn stream(self: Arc<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let in_memory = stream::iter(self.batches.clone()).map(Ok);
        let on_disk = stream::once(async move { self.spilled_batches() });
        in_memory.chain(on_disk.try_flatten()).boxed()
    }

    fn spilled_batches(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        match &self.spilled {
            Some((manager, file)) => Ok(manager
                .read_spill_as_stream(Arc::clone(file), None)?
                .boxed()),
            None => Ok(stream::empty().boxed()),
        }
    }
}

/// Runs each future as a task and returns their results in order. The first error stops the rest.
pub async fn in_parallel<T: Send + 'static>(
    work: impl IntoIterator<Item = impl Future<Output = crate::error::Result<T>> + Send + 'static>,
) -> crate::error::Result<Vec<T>> {
    let mut tasks = JoinSet::new();
    for (index, future) in work.into_iter().enumerate() {
        tasks.spawn(async move { Ok::<_, Error>((index, future.await?)) });
    }
    let mut results = Vec::new();
    while let Some(finished) = tasks.join_next().await {
        results.push(finished??);
    }
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// A context in which our own sorts spill, even where the application sets no memory limit.
pub fn bounded(context: &Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    let mut runtime = context.runtime_env();
    let limit = if let MemoryLimit::Finite(limit) = runtime.memory_pool.memory_limit() {
        limit
    } else {
        runtime = RuntimeEnvBuilder::from_runtime_env(&runtime)
            .with_memory_pool(Arc::new(FairSpillPool::new(SORT_MEMORY)))
            .build_arc()?;
        SORT_MEMORY
    };
    let mut config = context.session_config().clone();
    let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *reserved = (*reserved).min(limit / MERGE_PARTS);
    Ok(Arc::new(
        TaskContext::default()
            .with_session_config(config)
            .with_runtime(runtime),
    ))
}
