//! A table's cache: a Delta table with one row for each of its files.
//!
//! | Term            | Meaning                                                                   |
//! |-----------------|---------------------------------------------------------------------------|
//! | [`Snapshot`]    | One version of the cache. Each commit in the [`Log`] holds a whole one.   |
//! | [`Chunk`]       | One Parquet file of the Delta table: some of the files, in key order.     |
//! | Slice           | One row group of a chunk, which is what a scan decodes at a time.         |
//! | [`Entries`]     | Rows in memory: files, with their statistics and their copies' ids.       |
//! | [`CopySet`]     | Parquet files that hold the compacted rows of many small files.           |
//! | [`Edit`]        | Chunks and copies to add and remove, which [`Manifest::commit`] applies.  |
//!
//! No code outside this module knows about Delta.

mod annotate;
mod candidates;
mod chunk_reader;
mod chunk_writer;
mod commit;
mod cursor;
mod delta;
mod entries;
mod log;
mod snapshot;
mod time_travel;

use std::sync::Arc;

pub use annotate::{Note, Notes};
pub use candidates::Candidates;
pub use chunk_reader::Wanted;
pub use chunk_writer::{CHUNK_FILES, ChunkSink};
pub use commit::{Edit, StartTime};
pub use cursor::Cursor;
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
    /// Identifies how the table is parsed. Statistics and copies made under another don't count.
    pub fingerprint: Arc<str>,
    pub host: Host,
}

impl Manifest {
    /// The chunks' bounds for these columns, with one row for each chunk.
    pub fn summaries<'a>(
        &self,
        chunks: &[Arc<Chunk>],
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Result<Bounds> {
        let unknown = Summary::default();
        let mut summaries = Vec::with_capacity(chunks.len());
        for chunk in chunks {
            if self.is_current(chunk) {
                summaries.push(&chunk.summary);
            } else {
                summaries.push(&unknown);
            }
        }
        Bounds::of_summaries(&summaries, columns)
    }

    /// Whether a chunk's statistics and copies were made under the table's present definition.
    pub fn is_current(&self, chunk: &Chunk) -> bool {
        *chunk.fingerprint == *self.fingerprint
    }
}
