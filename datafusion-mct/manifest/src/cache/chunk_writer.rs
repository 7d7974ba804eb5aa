//! Writes entries as chunks, and sums up each chunk for the snapshot that will hold it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use futures::{Stream, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::error::{Error, Result};
use mct_common::types::Column;

use super::entries::COPY;
use super::{Chunk, Entries, Manifest, SMALL_FILE_BYTES};

/// The files in a full chunk. A changed file costs a rewrite of this many rows.
pub const CHUNK_FILES: usize = 8 * SLICE_FILES;
/// The files in a slice, which is a chunk's row group and the unit that scans decode.
pub(super) const SLICE_FILES: usize = 16_384;
/// Up to this many files, starting zstd for each column takes longer than reading the whole chunk.
const MAX_SNAPPY_FILES: usize = 256;
/// How many chunks a [`ChunkSink`] leaves being written while it gathers the next.
const BACKGROUND_CHUNKS: usize = 4;
/// With statistics for more columns than this, a chunk takes so much memory that the sink writes
/// one at a time.
const MAX_BACKGROUND_COLUMNS: usize = 16;

impl Manifest {
    /// The columns that any of these chunks has statistics for.
    pub fn analyzed_columns(&self, chunks: &[Arc<Chunk>]) -> Vec<Column> {
        let has = |chunk: &Arc<Chunk>, column: &Column| {
            self.is_current(chunk) && chunk.summary.columns.contains_key(&column.name)
        };
        self.columns
            .iter()
            .filter(|column| chunks.iter().any(|chunk| has(chunk, column)))
            .cloned()
            .collect()
    }

    /// The files' bounds with those of their partition keys.
    pub fn bounds_with_partitions(&self, entries: &Entries) -> Result<Bounds> {
        let mut bounds = entries.bounds.clone();
        let values = self.layout.values(&entries.files)?;
        for (index, key) in self.layout.keys.iter().enumerate() {
            let of_key = ColumnBounds::of_constants(&values.column(index)?, &bounds.rows)?;
            bounds.columns.insert(key.name.clone(), of_key.shortened());
        }
        Ok(bounds)
    }

    /// Writes entries, which arrive in key order, as one chunk. Without any, it writes nothing.
    ///
    /// It stores statistics for the `analyzed` columns. `max_files` only picks the compression.
    pub async fn write_chunk(
        &self,
        entries: impl Stream<Item = Result<Entries>>,
        analyzed: &[Column],
        max_files: usize,
    ) -> Result<Option<Arc<Chunk>>> {
        let schema = Entries::stored_schema(analyzed);
        let properties = writer_properties(max_files);
        let mut writer = ArrowWriter::try_new(Vec::new(), Arc::clone(&schema), Some(properties))?;
        let mut chunk = Chunk::empty(&self.fingerprint);
        let mut bounds = Vec::new();
        let mut entries = std::pin::pin!(entries);
        while let Some(part) = entries.try_next().await? {
            if part.is_empty() {
                continue;
            }
            chunk.count(&part);
            bounds.push(self.bounds_with_partitions(&part)?.merge()?);
            writer.write(&part.to_stored(&schema, analyzed)?)?;
            // Encoding takes a while, and the stream may never make this task wait.
            tokio::task::yield_now().await;
        }
        if chunk.files == 0 {
            return Ok(None);
        }
        let content = writer.into_inner()?;
        chunk.size = content.len() as u64;
        chunk.summary = Bounds::concat(&bounds)?.summary()?;
        self.log.folder().put(&chunk.key(), content.into()).await?;
        Ok(Some(Arc::new(chunk)))
    }
}

/// The snapshot has a chunk's bounds, so Parquet's own statistics and indexes would go unused.
fn writer_properties(max_files: usize) -> WriterProperties {
    let compression = if max_files <= MAX_SNAPPY_FILES {
        Compression::SNAPPY
    } else {
        Compression::ZSTD(Default::default())
    };
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(Some(SLICE_FILES))
        .set_dictionary_enabled(false);
    for repeating in ["type", "storage_class", COPY] {
        properties = properties.set_column_dictionary_enabled(repeating.into(), true);
    }
    properties.build()
}

impl Chunk {
    /// A chunk with a new name and no files yet.
    fn empty(fingerprint: &str) -> Self {
        Self {
            name: format!("{}.parquet", uuid::Uuid::new_v4().simple()),
            size: 0,
            files: 0,
            bytes: 0,
            small_files: 0,
            has_empty_files: false,
            first_key: String::new(),
            last_key: String::new(),
            fingerprint: fingerprint.to_owned(),
            summary: Default::default(),
            copied: BTreeMap::new(),
            opened: Default::default(),
        }
    }

    /// Adds the next entries, of which there must be some, to the chunk's counts and key range.
    fn count(&mut self, part: &Entries) {
        let files = &part.files;
        if self.files == 0 {
            self.first_key = files.key(0).to_owned();
        }
        self.last_key = files.key(files.len() - 1).to_owned();
        self.files += files.len() as u64;
        self.bytes += files.bytes();
        self.has_empty_files |= part.bounds.rows.iter().any(|rows| rows == Some(0));
        let is_small = |size: &&i64| (**size as u64) < SMALL_FILE_BYTES;
        self.small_files += files.sizes().iter().filter(is_small).count() as u64;
        for (count, id) in part.copies.iter().flatten().dedup_with_count() {
            *self.copied.entry(id.to_owned()).or_default() += count as u64;
        }
    }
}

/// Cuts entries, which arrive in key order, into chunks, and writes several at once.
pub struct ChunkSink {
    manifest: Manifest,
    analyzed: Arc<[Column]>,
    files_per_chunk: usize,
    /// The entries of the next chunk.
    pending: Vec<Entries>,
    pending_files: usize,
    writing: JoinSet<Result<Option<Arc<Chunk>>>>,
    written: Vec<Arc<Chunk>>,
}

impl ChunkSink {
    pub fn new(manifest: &Manifest, analyzed: Vec<Column>, files_per_chunk: usize) -> Self {
        Self {
            manifest: manifest.clone(),
            analyzed: analyzed.into(),
            files_per_chunk,
            pending: Vec::new(),
            pending_files: 0,
            writing: JoinSet::new(),
            written: Vec::new(),
        }
    }

    /// Adds entries whose keys follow all earlier ones.
    pub async fn push(&mut self, entries: Entries) -> Result<()> {
        let background = if self.analyzed.len() > MAX_BACKGROUND_COLUMNS {
            0
        } else {
            BACKGROUND_CHUNKS
        };
        let mut start = 0;
        while start < entries.len() {
            let room = self.files_per_chunk - self.pending_files;
            let count = room.min(entries.len() - start);
            self.pending.push(entries.slice(start..start + count)?);
            self.pending_files += count;
            start += count;
            if self.pending_files == self.files_per_chunk {
                self.start_chunk();
                self.wait_until_at_most(background).await?;
            }
        }
        Ok(())
    }

    /// Starts a task that writes the pending entries.
    fn start_chunk(&mut self) {
        let manifest = self.manifest.clone();
        let analyzed = Arc::clone(&self.analyzed);
        let parts = std::mem::take(&mut self.pending);
        let files = std::mem::take(&mut self.pending_files);
        self.writing.spawn(async move {
            let parts = stream::iter(parts.into_iter().map(Ok::<_, Error>));
            manifest.write_chunk(parts, &analyzed, files).await
        });
    }

    async fn wait_until_at_most(&mut self, writing: usize) -> Result<()> {
        while self.writing.len() > writing
            && let Some(finished) = self.writing.join_next().await
        {
            self.written.extend(finished??);
        }
        Ok(())
    }

    /// Writes what is left, and returns all the chunks, in no order.
    pub async fn finish(mut self) -> Result<Vec<Arc<Chunk>>> {
        if self.pending_files > 0 {
            self.start_chunk();
        }
        self.wait_until_at_most(0).await?;
        Ok(self.written)
    }
}
