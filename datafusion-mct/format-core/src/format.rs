//! The trait that each file format implements.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use mct_common::error::{Result, bail};
use mct_common::properties::Properties;
use mct_common::types::Column;
use mct_storage::{FileRef, Folder};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::columnar::ColumnarFile;
use crate::guess::Guess;
use crate::{BlockReader, Codec, FileDecoder, FileEncoder, ReadPlan, Source, WriteOptions};

/// A format with the options that one table gives it.
pub type Format = Arc<dyn FileFormat>;

/// Reads and writes one kind of file. [`crate::Registration::parse`] makes one from a table's
/// properties.
///
/// A small file is fetched whole and handed to [`Self::decoder`]. A large one is read in pieces
/// that are decoded in parallel, and a format implements one of two ways to get them:
/// [`Self::open_columnar`] if a footer says where its rows are, or [`Self::split`] if it has to be
/// read from the start.
#[async_trait]
pub trait FileFormat: Debug + Send + Sync {
    /// A decoder for the files of one scan, or for pieces of them.
    fn decoder(self: Arc<Self>, plan: &Arc<ReadPlan>) -> Box<dyn FileDecoder>;

    /// Whether it implements [`Self::open_columnar`] rather than [`Self::split`].
    fn is_columnar(&self) -> bool {
        false
    }

    /// Reads a file's footer. With a cache, the file's name, size and ETag must tell its content.
    async fn open_columnar(
        &self,
        _plan: &Arc<ReadPlan>,
        _folder: &Folder,
        _file: &FileRef,
        _cache: Option<&FileMetadataCache>,
    ) -> Result<ColumnarFile> {
        bail!(Internal, "only a columnar file has a footer")
    }

    /// Cuts a file into blocks of about `block_bytes`. Its name can tell how it is compressed.
    fn split(
        self: Arc<Self>,
        _plan: &Arc<ReadPlan>,
        _source: Source,
        _name: &str,
        _block_bytes: usize,
    ) -> Result<Box<dyn BlockReader>> {
        bail!(Internal, "a columnar file has no blocks")
    }

    /// The compression that a table's properties ask of new files.
    fn write_codec(&self, properties: &Properties) -> Result<Codec>;

    /// An encoder for one new file. It fails if the format can't hold the columns.
    fn encoder(self: Arc<Self>, options: &WriteOptions) -> Result<Box<dyn FileEncoder>>;

    /// Refuses columns that could not be read from such files.
    fn check_columns(&self, _columns: &[Column]) -> Result<()> {
        Ok(())
    }

    /// The type of a file's rows, as a struct. The plan has no columns to read.
    async fn infer(&self, plan: &Arc<ReadPlan>, folder: &Folder, file: &FileRef) -> Result<Guess>;

    /// Whether a file that starts with `head` may be one of a table's with this many columns.
    fn may_start_file(&self, head: &[u8], name: &str, columns: usize) -> bool;

    /// Whether [`Self::may_start_file`] knows its files from those of other kinds, whatever they
    /// are named.
    fn has_signature(&self) -> bool {
        true
    }

    /// About how many bytes of a file one value takes, given how many it takes in memory.
    fn stored_width(&self, column: &Column, width_in_memory: usize) -> usize;

    /// About how many bytes a file with no rows takes.
    fn file_overhead(&self, _columns: usize) -> u64 {
        0
    }

    /// The options that decide which rows a file gives.
    fn fingerprint(&self) -> Result<FormatFingerprint>;
}

/// A format's part of a table's fingerprint.
///
/// This is a stored form: if it changes for a table, that table's statistics and copies are void.
/// So it is made from types of its own, and a new option goes in `later`, only where it is not at
/// its default.
pub struct FormatFingerprint {
    /// The options that the format has had from its start, as JSON.
    pub options: Box<RawValue>,
    /// The names and values of options that were added since.
    pub later: Vec<(&'static str, Vec<u8>)>,
}

impl FormatFingerprint {
    pub fn new(options: &impl Serialize) -> Result<Self> {
        Ok(Self {
            options: to_raw_value(options)?,
            later: Vec::new(),
        })
    }
}
