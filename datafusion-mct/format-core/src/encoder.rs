//! What a format implements to write files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use mct_common::error::Result;
use mct_common::properties::Properties;

use crate::ReadPlan;

/// The compression of the files that we write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Zstd,
}

impl Codec {
    /// The codec that the first of these properties names. The default is Snappy.
    pub fn named_by(properties: &Properties, keys: &[&str]) -> Result<Self> {
        let names = [
            ("snappy", Self::Snappy),
            ("zstd", Self::Zstd),
            ("gzip", Self::Gzip),
            ("zlib", Self::Gzip),
            ("none", Self::None),
            ("uncompressed", Self::None),
        ];
        Ok(properties.choice(keys, &names)?.unwrap_or(Self::Snappy))
    }
}

/// What a new file is to be like.
#[derive(Debug)]
pub struct WriteOptions {
    /// How it will be read. An encoder refuses a value that would not read back the same.
    pub reading: Arc<ReadPlan>,
    /// The columns that it holds.
    pub schema: SchemaRef,
    pub codec: Codec,
}

/// Encodes batches as one file, into memory.
pub trait FileEncoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// The memory that the unfinished group of rows takes.
    fn buffered(&self) -> usize;

    /// About how many bytes it holds for the file, which is fewer than their memory.
    fn pending_size(&self) -> usize;

    /// Ends the group of rows, and so frees its memory.
    fn end_group(&mut self) -> Result<()>;

    /// The bytes of the file that are final. The caller may take them.
    fn output(&mut self) -> &mut Vec<u8>;

    /// The rest of the file.
    fn finish(self: Box<Self>) -> Result<Vec<u8>>;
}
