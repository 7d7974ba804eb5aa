//! Reads chunks a slice at a time, and only the columns that are wanted.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::{Error, ErrorKind, Result, error};
use mct_formats::{Fetched, contain, parquet_tail};
use mct_storage::{FileRef, Folder};

use super::chunk_writer::SLICE_FILES;
use super::entries::{COPY, Entries, OWN_PREFIX, ROWS, statistics_fields, stored_bounds};
use super::{Chunk, Manifest};

/// A chunk's footer, with the bytes that were read to get it. For a small chunk, those are all.
#[derive(Debug, Clone)]
pub(super) struct OpenChunk {
    tail: Fetched,
    metadata: ArrowReaderMetadata,
}

/// The columns of a chunk to read.
#[derive(Debug, Clone)]
pub enum Wanted {
    Everything,
    Only(Arc<HashSet<String>>),
}

impl Wanted {
    /// `key`, `size` and these other columns of a listing.
    pub fn listed<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        let names = columns.into_iter().chain(["key", "size"]);
        Self::Only(Arc::new(names.map(String::from).collect()))
    }

    fn includes(&self, column: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Only(columns) => columns.contains(column),
        }
    }

    fn with(mut self, more: impl IntoIterator<Item = String>) -> Self {
        if let Self::Only(columns) = &mut self {
            Arc::make_mut(columns).extend(more);
        }
        self
    }

    /// Adds the ids of the files' copies.
    pub fn with_copies(self) -> Self {
        self.with([COPY.into()])
    }

    /// Adds row counts, and the bounds of these columns.
    pub fn with_statistics<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        let fields = columns.into_iter().flat_map(statistics_fields);
        self.with(fields.chain([ROWS.into()]))
    }
}

impl Chunk {
    /// Every slice but the last is full.
    pub fn files_in_slice(&self, slice: usize) -> usize {
        SLICE_FILES.min(self.files as usize - slice * SLICE_FILES)
    }

    /// How many slices the chunk has.
    pub fn slices(&self) -> usize {
        (self.files as usize).div_ceil(SLICE_FILES)
    }
}

/// Parquet's decoder can panic on a damaged file, so every call to it goes through `contain`.
impl OpenChunk {
    async fn open(folder: &Folder, file: &FileRef) -> Result<Self> {
        let tail = parquet_tail(folder, file).await?;
        let metadata = contain(|| Ok(ArrowReaderMetadata::load(&tail, Default::default())?))?;
        Ok(Self { tail, metadata })
    }

    /// Where in the file a slice has these columns.
    fn byte_ranges(&self, slice: usize, columns: &[usize]) -> Result<Vec<Range<u64>>> {
        let groups = self.metadata.metadata().row_groups();
        let Some(group) = groups.get(slice) else {
            return Err(error!(BadData, "a slice is missing"));
        };
        contain(|| {
            let spans = columns.iter().map(|&it| group.column(it).byte_range());
            Ok(spans.map(|(start, length)| start..start + length).collect())
        })
    }

    /// `fetched` must hold the slice's [`Self::byte_ranges`].
    fn decode(&self, fetched: Fetched, slice: usize, columns: Vec<usize>) -> Result<RecordBatch> {
        contain(|| {
            let metadata = &self.metadata;
            let mut reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, metadata.clone())
                    .with_row_groups(vec![slice])
                    .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), columns))
                    .with_batch_size(SLICE_FILES)
                    .build()?;
            let rows = metadata.metadata().row_group(slice).num_rows();
            match reader.next().transpose()? {
                Some(batch) if batch.num_rows() as i64 == rows => Ok(batch),
                _ => Err(error!(BadData, "a slice is short of rows")),
            }
        })
    }
}

impl Manifest {
    async fn read_columns(
        &self,
        chunk: &Chunk,
        slice: usize,
        wanted: &Wanted,
    ) -> Result<RecordBatch> {
        let folder = self.log.folder();
        // A chunk never changes, so it needs no ETag.
        let file = FileRef {
            key: chunk.key(),
            size: chunk.size,
            etag: None,
        };
        let is_current = self.is_current(chunk);
        let is_wanted =
            |name: &str| wanted.includes(name) && (is_current || !name.starts_with(OWN_PREFIX));
        let read = async {
            let open = || OpenChunk::open(folder, &file);
            let opened = chunk.opened.get_or_try_init(open).await?;
            let fields = opened.metadata.schema().fields().iter();
            let columns = fields.positions(|it| is_wanted(it.name())).collect_vec();
            let ranges = opened.byte_ranges(slice, &columns)?;
            let mut fetched = opened.tail.clone();
            fetched.extend(folder, &file, ranges).await?;
            opened.decode(fetched, slice, columns)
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
                "the cache file {name} is gone or changed: the statement's snapshot has expired, \
                 or the table was dropped. Run it again, and raise \
                 'metadata.retention.grace.seconds' if statements run that long"
            ),
            _ => error.about(format!("the cache file {name}")),
        }
    }

    /// Reads one slice. Statistics and copies that are out of date read as unknown.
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
        let batch = self.read_columns(chunk, slice, &wanted).await?;
        Ok(stored_bounds(&batch))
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
        let mut slices = Vec::new();
        for chunk in &chunks {
            slices.extend((0..chunk.slices()).map(|slice| (Arc::clone(chunk), slice)));
        }
        let read = move |(chunk, slice): (Arc<Chunk>, usize)| {
            let manifest = Arc::clone(&manifest);
            let wanted = wanted.clone();
            let read = async move { manifest.read_slice(&chunk, slice, &wanted).await };
            let task = SpawnedTask::spawn(read);
            async move { task.await? }
        };
        stream::iter(slices)
            .map(read)
            .buffered(self.read_ahead())
            .boxed()
    }
}
