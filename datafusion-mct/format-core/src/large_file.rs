//! Streams the blocks of a file that is too large to fetch whole.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::{Error, Result};
use mct_storage::{FileRef, Folder};
use tokio::task::spawn_blocking;

use crate::text::HEAD_BYTES;
use crate::{Block, BlockReader, ReadPlan};

/// About how much of a file its columns are inferred from.
const SAMPLE_BYTES: usize = 1 << 20;

/// The start of a file, as a sample of its records.
pub async fn first_block(
    plan: &Arc<ReadPlan>,
    folder: &Folder,
    file: &FileRef,
) -> Result<Option<Block>> {
    text_blocks(plan, folder, file, SAMPLE_BYTES, |_| {})
        .try_next()
        .await
}

/// A file's blocks in order, from ranges that are fetched ahead. `on_read` hears the size of each.
pub fn text_blocks(
    plan: &Arc<ReadPlan>,
    folder: &Folder,
    file: &FileRef,
    block_bytes: usize,
    on_read: impl Fn(u64) + Send + 'static,
) -> BoxStream<'static, Result<Block>> {
    let source = Box::new(BlockingRanges {
        ranges: fetch_ranges(folder.clone(), file.clone(), block_bytes, on_read),
        current: Bytes::new(),
        runtime: tokio::runtime::Handle::current(),
    });
    let plan = Arc::clone(plan);
    let name = file.key.clone();
    let opening =
        spawn_blocking(move || Arc::clone(&plan.format).split(&plan, source, &name, block_bytes));
    let blocks = async move { Ok::<_, Error>(stream::try_unfold(opening.await??, next_block)) };
    stream::once(blocks).try_flatten().boxed()
}

/// Takes the reader to a thread that may block, and back with its next block.
async fn next_block(
    mut reader: Box<dyn BlockReader>,
) -> Result<Option<(Block, Box<dyn BlockReader>)>> {
    spawn_blocking(move || Ok(reader.next_block()?.map(|block| (block, reader)))).await?
}

fn fetch_ranges(
    folder: Folder,
    file: FileRef,
    block_bytes: usize,
    on_read: impl Fn(u64) + Send + 'static,
) -> BoxStream<'static, Result<Bytes>> {
    let range_bytes = (folder.cost().blocks_per_read * block_bytes).max(HEAD_BYTES);
    let ahead = folder.cost().sequential_reads_in_flight;
    let starts = (0..file.size).step_by(range_bytes);
    let fetch = move |start: u64| {
        let range = start..file.size.min(start + range_bytes as u64);
        on_read(range.end - range.start);
        let folder = folder.clone();
        let file = file.clone();
        let task = SpawnedTask::spawn(async move { folder.read_ranges(&file, vec![range]).await });
        async move { Ok(task.await??.remove(0)) }
    };
    stream::iter(starts).map(fetch).buffered(ahead).boxed()
}

/// Gives fetched ranges to decompressors, which read by blocking.
struct BlockingRanges {
    ranges: BoxStream<'static, Result<Bytes>>,
    current: Bytes,
    runtime: tokio::runtime::Handle,
}

impl BufRead for BlockingRanges {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() {
            let next = self.runtime.block_on(self.ranges.try_next());
            self.current = next.map_err(io::Error::other)?.unwrap_or_default();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
    }
}

impl Read for BlockingRanges {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(into)?;
        self.consume(read);
        Ok(read)
    }
}
