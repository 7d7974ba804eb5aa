//! Reads chunks a slice at a time, and only the columns that are wanted.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::{Error, ErrorKind, Result, error};
use mct_formats::{Fetched, contain, parquet_tail};
use mct_storage::FileRef;

use super::chunk_writer::SLICE_FILES;
use super::entries::{COPY, Entries, ROWS, statistics_fields, stored_bounds};
use super::{CHUNKS, Chunk, Manifest};

/// A chunk's footer, and all of a small one.
#[derive(Debug, Clone)]
pub(super) struct OpenChunk {
    tail: Fetched,
    metadata: ArrowReaderMetadata,
}

/// The columns to read.
#[derive(Debug, Clone)]
pub enum Wanted {
    Everything,
    Only(Arc<HashSet<String>>),
}

impl Wanted {
    /// `key`, `size` and these other columns of a listing.
    pub fn listed<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Only(Arc::new(
            columns
                .into_iter()
                .chain(["key", "size"])
                .map(String::from)
                .collect(),
        ))
    }

    fn with(mut self, more: impl IntoIterator<Item = String>) -> Self {
        if let Self::Only(columns) = &mut self {
            Arc::make_mut(columns).extend(more);
        }
        self
    }

    pub fn with_copies(self) -> Self {
        self.with([COPY.into()])
    }

    /// Adds row counts, and the bounds of these columns.
    pub fn with_statistics<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.with(
            columns
                .into_iter()
                .flat_map(statistics_fields)
                .chain([ROWS.into()]),
        )
    }
}

impl Chunk {
    pub fn files_in_slice(&self, slice: usize) -> usize {
        SLICE_FILES.min(self.files as usize - slice * SLICE_FILES)
    }

    pub fn slices(&self) -> usize {
        (self.files as usize).div_ceil(SLICE_FILES)
    }
}

impl Manifest {
    async fn read_columns(
        &self,
        chunk: &Chunk,
        slice: usize,
        wanted: &Wanted,
    ) -> Result<RecordBatch> {
        let (folder, file) = (
            self.log.folder(),
            FileRef {
                key: format!("{CHUNKS}/{}", chunk.name),
                size: chunk.size,
                etag: None,
            },
        );
        let read = async {
            let open = async || {
                let tail = parquet_tail(folder, &file).await?;
                Ok::<_, Error>(OpenChunk {
                    metadata: contain(|| {
                        Ok(ArrowReaderMetadata::load(&tail, Default::default())?)
                    })?,
                    tail,
                })
            };
            let OpenChunk { tail, metadata } = chunk.opened.get_or_try_init(open).await?;
            let is_wanted = |name: &String| {
                let asked = if let Wanted::Only(columns) = wanted {
                    columns.contains(name)
                } else {
                    true
                };
                asked && (self.is_current(chunk) || !name.starts_with("mct_"))
            };
            let columns = metadata
                .schema()
                .fields()
                .iter()
                .positions(|field| is_wanted(field.name()))
                .collect_vec();
            let group = metadata
                .metadata()
                .row_groups()
                .get(slice)
                .ok_or_else(|| error!(BadData, "a slice is missing"))?;
            let ranges = contain(|| {
                Ok(columns
                    .iter()
                    .map(|&column| group.column(column).byte_range())
                    .map(|(start, length)| start..start + length)
                    .collect())
            })?;
            let mut fetched = tail.clone();
            fetched.extend(folder, &file, ranges).await?;
            contain(|| {
                let builder =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, metadata.clone());
                let mask = ProjectionMask::leaves(metadata.parquet_schema(), columns);
                let mut reader = builder
                    .with_row_groups(vec![slice])
                    .with_projection(mask)
                    .with_batch_size(SLICE_FILES)
                    .build()?;
                let batch = reader
                    .next()
                    .transpose()?
                    .filter(|batch| batch.num_rows() as i64 == group.num_rows());
                batch.ok_or_else(|| error!(BadData, "a slice is short of rows"))
            })
        };
        read.await
            .map_err(|error| self.cache_file_error(&file.key, error))
    }

    /// Says what a failed read of one of the cache's own files means.
    pub fn cache_file_error(&self, key: &str, error: Error) -> Error {
        let name = self.log.folder().location().file(key);
        match error.kind() {
            ErrorKind::Stale => error!(
                Conflict,
                "the cache file {name} is gone or changed: the statement's snapshot has expired, or the table was dropped. \
                 Run it again, and raise 'metadata.retention.grace.seconds' if statements run that long"
            ),
            _ => error.about(format!("the cache file {name}")),
        }
    }

    pub async fn read_slice(
        &self,
        chunk: &Chunk,
        slice: usize,
        wanted: &Wanted,
    ) -> Result<Entries> {
        Entries::from_stored(&self.read_columns(chunk, slice, wanted).await?)
    }

    /// Reads statistics without the keys, which cost far more to decode.
    pub async fn read_bounds(
        &self,
        chunk: &Chunk,
        slice: usize,
        columns: &[String],
    ) -> Result<Bounds> {
        let wanted =
            Wanted::Only(Arc::default()).with_statistics(columns.iter().map(String::as_str));
        Ok(stored_bounds(
            &self.read_columns(chunk, slice, &wanted).await?,
        ))
    }

    /// How many slices are worth reading at once.
    pub fn read_ahead(&self) -> usize {
        self.log.folder().cost().metadata_reads_in_flight
    }

    /// The slices of the chunks in turn, read ahead on other threads.
    pub fn read(
        &self,
        chunks: Vec<Arc<Chunk>>,
        wanted: Wanted,
    ) -> BoxStream<'static, Result<Entries>> {
        let manifest = Arc::new(self.clone());
        let slices = chunks
            .into_iter()
            .flat_map(|chunk| (0..chunk.slices()).map(move |slice| (Arc::clone(&chunk), slice)))
            .collect_vec();
        let read = move |(chunk, slice): (Arc<Chunk>, usize)| {
            let (manifest, wanted) = (Arc::clone(&manifest), wanted.clone());
            let task =
                SpawnedTask::spawn(
                    async move { manifest.read_slice(&chunk, slice, &wanted).await },
                );
            async move { task.await? }
        };
        stream::iter(slices)
            .map(read)
            .buffered(self.read_ahead())
            .boxed()
    }

    pub fn cursor(&self, chunk: &Arc<Chunk>, wanted: Wanted) -> Cursor {
        Cursor {
            chunk: Arc::clone(chunk),
            slices: self.read(vec![Arc::clone(chunk)], wanted),
            current: None,
            position: 0,
        }
    }
}

/// Walks one chunk in step with others. It reads nothing before its first key comes up.
pub struct Cursor {
    pub chunk: Arc<Chunk>,
    slices: BoxStream<'static, Result<Entries>>,
    current: Option<Entries>,
    /// The rows handed out so far.
    position: usize,
}

impl Cursor {
    pub fn is_done(&self) -> bool {
        self.position as u64 >= self.chunk.files
    }

    /// A key up to which the cursor can go while reading at most one more slice.
    pub fn reach(&self) -> &str {
        self.current
            .as_ref()
            .and_then(|entries| entries.files.keys().next_back())
            .unwrap_or(&self.chunk.first_key)
    }

    /// The next entries with keys up to `through`, and the row of the chunk at which they start.
    pub async fn next_through(&mut self, through: &str) -> Result<Option<(usize, Entries)>> {
        if self.is_done() || through < self.chunk.first_key.as_str() {
            return Ok(None);
        }
        let current =
            match self.current.take() {
                Some(current) => current,
                None => self.slices.try_next().await?.ok_or_else(|| {
                    error!(BadData, "the chunk {} is short of rows", self.chunk.name)
                })?,
            };
        let count = current.files.partition_point(0, |key| key <= through);
        if count < current.len() {
            self.current = Some(current.slice(count..current.len())?);
        }
        self.position += count;
        (count > 0)
            .then(|| Ok((self.position - count, current.slice(0..count)?)))
            .transpose()
    }
}
