//! Walks a snapshot's files in bounded batches, for work that reads each of them.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mct_common::error::Result;

use super::{Chunk, Entries, Manifest, Note, Notes, Snapshot, Wanted};

pub struct Candidates {
    base: Arc<Snapshot>,
    slices: BoxStream<'static, Result<(Arc<Chunk>, Entries)>>,
    rest: Option<(Arc<Chunk>, Entries)>,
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
        let owners = chunks
            .clone()
            .into_iter()
            .flat_map(|chunk| std::iter::repeat_n(Arc::clone(&chunk), chunk.slices()));
        let owners = stream::iter(owners.collect::<Vec<_>>());
        let slices = owners
            .zip(manifest.read(chunks, wanted))
            .map(move |(chunk, slice)| Ok((chunk, select(slice?)?)))
            .boxed();
        Self {
            base: Arc::clone(base),
            slices,
            rest: None,
        }
    }

    /// The next files, at least one, as notes that are yet to be filled in.
    pub async fn next(
        &mut self,
        mut max_files: usize,
        mut max_bytes: i64,
    ) -> Result<Option<Notes>> {
        let mut notes = Notes {
            note: Note::Statistics,
            base: Arc::clone(&self.base),
            chunks: Vec::new(),
            entries: Vec::new(),
        };
        while max_files > 0 && max_bytes > 0 {
            let next = if self.rest.is_some() {
                self.rest.take()
            } else {
                self.slices.try_next().await?
            };
            let Some((chunk, entries)) = next else { break };
            let mut fits = |size: &&i64| {
                let room = max_bytes > 0;
                max_bytes -= **size;
                room
            };
            let count = entries
                .files
                .sizes()
                .iter()
                .take(max_files)
                .take_while(&mut fits)
                .count();
            max_files -= count;
            if count < entries.len() {
                self.rest = Some((Arc::clone(&chunk), entries.slice(count..entries.len())?));
            }
            if count > 0 {
                notes.chunks.push(chunk);
                notes.entries.push(entries.slice(0..count)?);
            }
        }
        Ok((!notes.entries.is_empty()).then_some(notes))
    }
}

impl Notes {
    pub fn files(&self) -> usize {
        self.entries.iter().map(Entries::len).sum()
    }

    /// Drops the files at these positions, counted across all entries.
    pub fn drop_files(&mut self, ordinals: &std::collections::HashSet<usize>) -> Result<()> {
        let mut first = 0;
        for entries in &mut self.entries {
            let keep = (first..first + entries.len())
                .map(|ordinal| Some(!ordinals.contains(&ordinal)))
                .collect();
            first += entries.len();
            *entries = entries.filter(&keep)?;
        }
        Ok(())
    }
}
