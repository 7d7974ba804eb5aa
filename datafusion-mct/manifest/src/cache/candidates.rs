//! Walks a snapshot's files in bounded batches, for work that reads each of them.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mct_common::error::Result;

use super::{Chunk, Entries, Manifest, Note, Notes, Snapshot, Wanted};

/// The files that some work, such as ANALYZE or compaction, has yet to read.
pub struct Candidates {
    base: Arc<Snapshot>,
    slices: BoxStream<'static, Result<Selected>>,
    /// The part of a slice that didn't fit in the last batch.
    left_over: Option<Selected>,
}

/// Files that need the work, and the chunk that they are from.
struct Selected {
    chunk: Arc<Chunk>,
    entries: Entries,
}

impl Candidates {
    /// `select` cuts each slice of the chunks down to the files that need the work.
    pub fn new(
        manifest: &Manifest,
        base: &Arc<Snapshot>,
        chunks: Vec<Arc<Chunk>>,
        wanted: Wanted,
        select: impl Fn(Entries) -> Result<Entries> + Send + 'static,
    ) -> Self {
        let mut chunk_of_slice = Vec::new();
        for chunk in &chunks {
            chunk_of_slice.extend(std::iter::repeat_n(Arc::clone(chunk), chunk.slices()));
        }
        let slices = stream::iter(chunk_of_slice)
            .zip(manifest.read(chunks, wanted))
            .map(move |(chunk, slice)| {
                let entries = select(slice?)?;
                Ok(Selected { chunk, entries })
            });
        Self {
            base: Arc::clone(base),
            slices: slices.boxed(),
            left_over: None,
        }
    }

    /// The next batch of files, as notes that are yet to be filled in. `None` after the last.
    ///
    /// The file that crosses `max_bytes` is included, so that a large file makes a batch too.
    pub async fn next(&mut self, max_files: usize, max_bytes: i64) -> Result<Option<Notes>> {
        let mut notes = Notes {
            note: Note::Statistics,
            base: Arc::clone(&self.base),
            chunks: Vec::new(),
            entries: Vec::new(),
        };
        let mut files = 0;
        let mut bytes = 0;
        while files < max_files && bytes < max_bytes {
            let Some(Selected { chunk, entries }) = self.next_slice().await? else {
                break;
            };
            let mut taken = 0;
            while taken < entries.len() && files < max_files && bytes < max_bytes {
                bytes += entries.files.sizes()[taken];
                files += 1;
                taken += 1;
            }
            if taken < entries.len() {
                self.left_over = Some(Selected {
                    chunk: Arc::clone(&chunk),
                    entries: entries.slice(taken..entries.len())?,
                });
            }
            if taken > 0 {
                notes.chunks.push(chunk);
                notes.entries.push(entries.slice(0..taken)?);
            }
        }
        Ok((files > 0).then_some(notes))
    }

    async fn next_slice(&mut self) -> Result<Option<Selected>> {
        match self.left_over.take() {
            Some(selected) => Ok(Some(selected)),
            None => self.slices.try_next().await,
        }
    }
}
