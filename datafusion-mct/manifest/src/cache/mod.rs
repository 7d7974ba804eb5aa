//! A table's cache: a Delta table with one row a file. The only code that knows Delta.

mod annotate;
mod candidates;
mod chunk_reader;
mod chunk_writer;
mod commit;
mod delta;
mod entries;
mod log;
mod snapshot;
mod time_travel;

use std::sync::Arc;

pub use annotate::{Note, Notes};
pub use candidates::Candidates;
pub use chunk_reader::{Cursor, Wanted};
pub use chunk_writer::{CHUNK_FILES, ChunkSink};
pub use commit::Edit;
pub use entries::Entries;
pub use log::{CHUNKS, COPIES, Log};
use mct_common::bounds::{Bounds, Summary};
use mct_common::error::Result;
use mct_common::host::Host;
use mct_common::types::Column;
pub use snapshot::{
    Changes, Chunk, CopyFile, CopySet, Operation, SMALL_FILE_BYTES, Snapshot, SortKey,
};

use crate::layout::Layout;

/// A cache, as seen through one definition of its table.
#[derive(Debug, Clone)]
pub struct Manifest {
    pub log: Arc<Log>,
    pub layout: Layout,
    /// The table's data columns.
    pub columns: Arc<[Column]>,
    /// Statistics and copies made under another fingerprint don't count.
    pub fingerprint: Arc<str>,
    pub host: Host,
}

impl Manifest {
    /// One container for each chunk.
    pub fn summaries<'a>(
        &self,
        chunks: &[Arc<Chunk>],
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Result<Bounds> {
        let void = Summary::default();
        let summaries: Vec<_> = chunks
            .iter()
            .map(|chunk| {
                if self.is_current(chunk) {
                    &chunk.summary
                } else {
                    &void
                }
            })
            .collect();
        Bounds::of_summaries(&summaries, columns)
    }

    pub fn is_current(&self, chunk: &Chunk) -> bool {
        *chunk.fingerprint == *self.fingerprint
    }
}
