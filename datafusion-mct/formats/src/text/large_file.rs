//! Streams a text file that is too large to fetch whole.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::Result;
use mct_storage::{FileRef, Folder};

use super::block::Block;
use super::framer::Framer;
use super::head::HEAD_BYTES;
use crate::decoder::ReadPlan;

/// A file's blocks in order, from ranges that are fetched ahead. `on_read` hears the size of each.
pub fn text_blocks(
    plan: &Arc<ReadPlan>,
    folder: &Folder,
    file: &FileRef,
    block_bytes: usize,
    on_read: impl Fn(u64) + Send + 'static,
) -> BoxStream<'static, Result<Block>> {
    let range_bytes = (folder.cost().blocks_per_read * block_bytes).max(HEAD_BYTES);
    let ahead = folder.cost().sequential_reads_in_flight;
    let (folder, listed) = (folder.clone(), file.clone());
    let fetch = move |start: u64| {
        let (folder, file) = (folder.clone(), listed.clone());
        let range = start..file.size.min(start + range_bytes as u64);
        on_read(range.end - range.start);
        let task = SpawnedTask::spawn(async move { folder.read_ranges(&file, vec![range]).await });
        async move { Ok::<_, mct_common::error::Error>(task.await??.remove(0)) }
    };
    let ranges = stream::iter((0..file.size).step_by(range_bytes))
        .map(fetch)
        .buffered(ahead)
        .boxed();
    let source = Ranges {
        ranges,
        current: Bytes::new(),
        runtime: tokio::runtime::Handle::current(),
    };
    let (plan, name) = (Arc::clone(plan), file.key.clone());
    let open = tokio::task::spawn_blocking(move || {
        Framer::of_source(&plan, Box::new(source), &name, block_bytes)
    });
    let next = |mut framer: Framer| async {
        tokio::task::spawn_blocking(move || Ok(framer.next_block()?.map(|block| (block, framer))))
            .await?
    };
    stream::once(async move {
        Ok::<_, mct_common::error::Error>(stream::try_unfold(open.await??, next))
    })
    .try_flatten()
    .boxed()
}

/// Gives fetched ranges to decompressors, which read by blocking.
struct Ranges {
    ranges: BoxStream<'static, Result<Bytes>>,
    current: Bytes,
    runtime: tokio::runtime::Handle,
}

impl BufRead for Ranges {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() {
            self.current = self
                .runtime
                .block_on(self.ranges.try_next())
                .map_err(io::Error::other)?
                .unwrap_or_default();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
    }
}

impl Read for Ranges {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(into)?;
        self.consume(read);
        Ok(read)
    }
}
