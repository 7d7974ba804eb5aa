//! Writes chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use futures::{Stream, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::error::Result;
use mct_common::types::Column;

use super::{CHUNKS, Chunk, Entries, Manifest, SMALL_FILE_BYTES};

/// The files in a full chunk.
pub const CHUNK_FILES: usize = 8 * SLICE_FILES;
/// The files in a slice, which is a chunk's row group and the unit that scans decode.
pub(super) const SLICE_FILES: usize = 16_384;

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
        let (mut bounds, values) = (entries.bounds.clone(), self.layout.values(&entries.files)?);
        for (index, key) in self.layout.keys.iter().enumerate() {
            bounds.columns.insert(
                key.name.clone(),
                ColumnBounds::of_constants(&values.column(index)?, &bounds.rows)?.shortened(),
            );
        }
        Ok(bounds)
    }

    /// Writes entries, which arrive in key order, as one chunk. Without any, it writes nothing.
    pub async fn write_chunk(
        &self,
        entries: impl Stream<Item = Result<Entries>>,
        analyzed: &[Column],
        max_files: usize,
    ) -> Result<Option<Arc<Chunk>>> {
        // Starting zstd for each column takes longer than reading all of a small chunk.
        let compression = if max_files <= 256 {
            Compression::SNAPPY
        } else {
            Compression::ZSTD(Default::default())
        };
        let schema = Entries::stored_schema(analyzed);
        let mut properties = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_max_row_group_row_count(Some(SLICE_FILES))
            .set_dictionary_enabled(false);
        for repeating in ["type", "storage_class", super::entries::COPY] {
            properties = properties.set_column_dictionary_enabled(repeating.into(), true);
        }
        let mut writer =
            ArrowWriter::try_new(Vec::new(), Arc::clone(&schema), Some(properties.build()))?;
        let mut chunk = Chunk {
            name: format!("{}.parquet", uuid::Uuid::new_v4().simple()),
            size: 0,
            files: 0,
            bytes: 0,
            small_files: 0,
            has_empty_files: false,
            first_key: String::new(),
            last_key: String::new(),
            fingerprint: self.fingerprint.to_string(),
            summary: Default::default(),
            copied: BTreeMap::new(),
            opened: Default::default(),
        };
        let (mut entries, mut bounds) = (std::pin::pin!(entries), Vec::new());
        while let Some(part) = entries.try_next().await? {
            let Some(last_key) = part.files.keys().next_back() else {
                continue;
            };
            if chunk.files == 0 {
                chunk.first_key = part.files.key(0).into();
            }
            chunk.last_key = last_key.into();
            chunk.files += part.len() as u64;
            chunk.bytes += part.files.bytes();
            chunk.has_empty_files |= part.bounds.rows.iter().any(|rows| rows == Some(0));
            chunk.small_files += part
                .files
                .sizes()
                .iter()
                .filter(|&&size| (size as u64) < SMALL_FILE_BYTES)
                .count() as u64;
            for (count, id) in part.copies.iter().flatten().dedup_with_count() {
                *chunk.copied.entry(id.into()).or_default() += count as u64;
            }
            bounds.push(self.bounds_with_partitions(&part)?.merge()?);
            writer.write(&part.to_stored(&schema, analyzed)?)?;
            tokio::task::yield_now().await;
        }
        if chunk.files == 0 {
            return Ok(None);
        }
        let content = writer.into_inner()?;
        (chunk.size, chunk.summary) = (content.len() as u64, Bounds::concat(&bounds)?.summary()?);
        self.log
            .folder()
            .put(&format!("{CHUNKS}/{}", chunk.name), content.into())
            .await?;
        Ok(Some(Arc::new(chunk)))
    }
}

/// Cuts entries, which arrive in key order, into chunks, and writes several at once.
pub struct ChunkSink {
    manifest: Manifest,
    analyzed: Arc<[Column]>,
    files_per_chunk: usize,
    pending: Vec<Entries>,
    pending_files: usize,
    writing: JoinSet<Result<Option<Arc<Chunk>>>>,
    written: Vec<Arc<Chunk>>,
}

impl ChunkSink {
    pub fn new(manifest: &Manifest, analyzed: Vec<Column>, files_per_chunk: usize) -> Self {
        let (manifest, analyzed) = (manifest.clone(), analyzed.into());
        Self {
            manifest,
            analyzed,
            files_per_chunk,
            pending: Vec::new(),
            pending_files: 0,
            writing: JoinSet::new(),
            written: Vec::new(),
        }
    }

    pub async fn push(&mut self, entries: Entries) -> Result<()> {
        let mut start = 0;
        while start < entries.len() {
            let end = entries
                .len()
                .min(start + self.files_per_chunk - self.pending_files);
            self.pending.push(entries.slice(start..end)?);
            self.pending_files += end - std::mem::replace(&mut start, end);
            if self.pending_files == self.files_per_chunk {
                self.start_chunk();
                self.wait_until(if self.analyzed.len() > 16 { 0 } else { 4 })
                    .await?;
            }
        }
        Ok(())
    }

    fn start_chunk(&mut self) {
        let (manifest, analyzed, parts) = (
            self.manifest.clone(),
            Arc::clone(&self.analyzed),
            std::mem::take(&mut self.pending),
        );
        let files = std::mem::take(&mut self.pending_files);
        self.writing.spawn(async move {
            manifest
                .write_chunk(
                    stream::iter(parts.into_iter().map(Ok::<_, mct_common::error::Error>)),
                    &analyzed,
                    files,
                )
                .await
        });
    }

    async fn wait_until(&mut self, at_most_writing: usize) -> Result<()> {
        while self.writing.len() > at_most_writing
            && let Some(finished) = self.writing.join_next().await
        {
            self.written.extend(finished??);
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Arc<Chunk>>> {
        if self.pending_files > 0 {
            self.start_chunk();
        }
        self.wait_until(0).await?;
        Ok(self.written)
    }
}
