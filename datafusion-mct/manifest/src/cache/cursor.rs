//! Walks a chunk's entries in key order, in step with other chunks or with a listing.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use mct_common::error::{Result, bail};

use super::{Chunk, Entries, Manifest, Wanted};

/// A position in one chunk. It reads nothing until it is asked for the chunk's first key.
pub struct Cursor {
    pub chunk: Arc<Chunk>,
    slices: BoxStream<'static, Result<Entries>>,
    /// The rows of the last slice that have not been handed out.
    buffered: Option<Entries>,
    /// The rows handed out so far.
    position: usize,
}

impl Manifest {
    /// A cursor at the start of a chunk.
    pub fn cursor(&self, chunk: &Arc<Chunk>, wanted: Wanted) -> Cursor {
        Cursor {
            chunk: Arc::clone(chunk),
            slices: self.read(vec![Arc::clone(chunk)], wanted),
            buffered: None,
            position: 0,
        }
    }
}

impl Cursor {
    pub fn is_done(&self) -> bool {
        self.position as u64 >= self.chunk.files
    }

    /// A key up to which the cursor can go while reading at most one more slice.
    pub fn reach(&self) -> &str {
        self.buffered
            .as_ref()
            .and_then(|entries| entries.files.keys().next_back())
            .unwrap_or(&self.chunk.first_key)
    }

    /// The next entries with keys up to `through`, after the row of the chunk at which they start.
    /// They come from one slice, so call this until it gives `None`.
    pub async fn next_through(&mut self, through: &str) -> Result<Option<(usize, Entries)>> {
        if self.is_done() || through < self.chunk.first_key.as_str() {
            return Ok(None);
        }
        if self.buffered.is_none() {
            self.buffered = self.slices.try_next().await?;
        }
        let Some(entries) = self.buffered.take() else {
            bail!(BadData, "the chunk {} is short of rows", self.chunk.name);
        };
        let count = entries.files.partition_point(0, |key| key <= through);
        if count < entries.len() {
            self.buffered = Some(entries.slice(count..entries.len())?);
        }
        if count == 0 {
            return Ok(None);
        }
        let first_row = self.position;
        self.position += count;
        Ok(Some((first_row, entries.slice(0..count)?)))
    }
}
