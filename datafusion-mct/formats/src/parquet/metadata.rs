//! What a file says of itself, whichever columns are wanted. It is kept between queries in the
//! session's metadata cache.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Buf;
use datafusion::common::HashMap;
use datafusion::execution::cache::cache_manager::{
    CachedFileMetadataEntry, FileMetadata, FileMetadataCache,
};
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_format_core::{Fetched, contain};
use mct_storage::{FileRef, Folder};
use object_store::ObjectMeta;

use super::MAGIC;

/// Smaller groups are decoded in less time than their page index is read.
const MIN_ROWS_IN_PAGES: i64 = 30_000;
/// A larger page index costs more to read than it is likely to save.
const MAX_PAGE_INDEX_BYTES: u64 = 16 << 20;
/// About how many times larger a page index is in memory than in the file.
const PAGE_INDEX_GROWTH: usize = 3;
/// The footer is followed by its length, in four bytes, and then the magic.
const TRAILER_BYTES: usize = 8;
const ENCRYPTED_MAGIC: &[u8; 4] = b"PARE";

/// A decoded footer.
pub(super) struct Metadata {
    pub footer: Arc<ParquetMetaData>,
    /// The footer again, with its page index.
    indexed: OnceLock<Option<ParquetMetaData>>,
}

/// Reads a Parquet file's footer.
pub async fn parquet_tail(folder: &Folder, file: &FileRef) -> Result<Fetched> {
    Fetched::tail_of(folder, file, tail_length).await
}

/// The length of the footer with what follows it.
fn tail_length(tail: &Fetched) -> Result<u64> {
    match tail.tail(TRAILER_BYTES as u64) {
        Ok(mut trailer) if trailer.ends_with(MAGIC) => {
            Ok(u64::from(trailer.get_u32_le()) + TRAILER_BYTES as u64)
        }
        Ok(trailer) if trailer.ends_with(ENCRYPTED_MAGIC) => bail!(
            BadData,
            "the file is encrypted Parquet, which is not supported"
        ),
        _ => bail!(
            BadData,
            "the file is not Parquet, or is cut off: it doesn't end with PAR1"
        ),
    }
}

/// Whether each column counts a value for each of the group's rows, or more where it is repeated.
fn columns_confirm_rows(group: &RowGroupMetaData) -> bool {
    let confirms = |column: &ColumnChunkMetaData| match column.column_descr().max_rep_level() {
        0 => column.num_values() == group.num_rows(),
        _ => column.num_values() >= group.num_rows(),
    };
    group.num_rows() >= 0 && group.num_columns() > 0 && group.columns().iter().all(confirms)
}

impl Metadata {
    pub fn parse(tail: &Fetched) -> Result<Arc<Self>> {
        let bytes = tail.tail(tail_length(tail)?)?;
        let footer = ParquetMetaDataReader::decode_metadata(&bytes[..bytes.len() - TRAILER_BYTES])?;
        let rows: u128 = footer
            .row_groups()
            .iter()
            .map(|group| u128::from(group.num_rows() as u64))
            .sum();
        let is_miscounted = rows != footer.file_metadata().num_rows() as u128;
        // Some writers get the total wrong, which no reader needs.
        if is_miscounted && !footer.row_groups().iter().all(columns_confirm_rows) {
            bail!(
                BadData,
                "the file is corrupt: its row groups don't add up to its row count"
            );
        }
        Ok(Arc::new(Self {
            footer: Arc::new(footer),
            indexed: OnceLock::new(),
        }))
    }

    /// Reads the footer, unless the cache has it, and also returns what had to be read.
    ///
    /// With a cache, the file's name, size and ETag must tell its content.
    pub async fn load(
        folder: &Folder,
        file: &FileRef,
        cache: Option<&FileMetadataCache>,
    ) -> Result<(Arc<Self>, Fetched)> {
        let meta = ObjectMeta {
            // The prefix keeps our entries apart from DataFusion's own.
            location: format!("mct/{}", folder.location().file(&file.key)).into(),
            last_modified: Default::default(),
            size: file.size,
            e_tag: file.etag.clone(),
            version: None,
        };
        if let Some(entry) = cache.and_then(|cache| cache.get(&meta.location))
            && entry.meta == meta
            && let Ok(known) = (entry.file_metadata as Arc<dyn Any + Send + Sync>).downcast()
        {
            return Ok((known, Fetched::nothing_of(file)));
        }
        let tail = parquet_tail(folder, file).await?;
        let metadata = contain(|| Self::parse(&tail))?;
        if let Some(cache) = cache {
            cache.put(
                &meta.location.clone(),
                CachedFileMetadataEntry::new(meta, Arc::clone(&metadata) as _),
            );
        }
        Ok((metadata, tail))
    }

    /// Where the page index is, if it is worth reading.
    pub fn page_index(&self) -> Option<Range<u64>> {
        let groups = self.footer.row_groups();
        if groups
            .iter()
            .all(|group| group.num_rows() < MIN_ROWS_IN_PAGES)
        {
            return None;
        }
        // Each chunk has two parts of the index: its pages' bounds, and their places.
        let mut edges = Vec::new();
        for chunk in groups.iter().flat_map(RowGroupMetaData::columns) {
            let bounds = chunk.column_index_offset().zip(chunk.column_index_length());
            let places = chunk.offset_index_offset().zip(chunk.offset_index_length());
            for (start, length) in bounds.into_iter().chain(places) {
                edges.extend([start as u64, start.saturating_add(length.into()) as u64]);
            }
        }
        let (start, end) = edges.into_iter().minmax().into_option()?;
        (end - start <= MAX_PAGE_INDEX_BYTES).then_some(start..end)
    }

    /// The footer with its page index, once that has been read.
    pub fn indexed(&self) -> Option<&ParquetMetaData> {
        self.indexed.get()?.as_ref()
    }

    /// `tail` holds the page index, unless that has been read before.
    pub fn read_index(&self, tail: &Fetched) -> Option<&ParquetMetaData> {
        let read = || {
            let reader =
                ParquetMetaDataReader::new_with_metadata(ParquetMetaData::clone(&self.footer));
            let mut reader = reader.with_page_index_policy(PageIndexPolicy::Optional);
            reader.read_page_indexes(tail).ok()?;
            reader.finish().ok()
        };
        self.indexed.get_or_init(read).as_ref()
    }
}

impl FileMetadata for Metadata {
    fn as_any(&self) -> &dyn Any {
        self
    }

    /// The cache needs a size that doesn't change, so the page index counts before it is read.
    fn memory_size(&self) -> usize {
        let footer = self.footer.memory_size();
        match self.page_index() {
            // The indexed footer is a second copy.
            Some(index) => 2 * footer + PAGE_INDEX_GROWTH * (index.end - index.start) as usize,
            None => footer,
        }
    }

    fn extra_info(&self) -> HashMap<String, String> {
        HashMap::default()
    }
}
