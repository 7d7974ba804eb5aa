//! Encodes batches as one file in a table's format.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::parquet::file::properties::WriterProperties;
use mct_common::error::Result;
use mct_common::types::arrow_schema;
use mct_format_core::{Codec, FileEncoder, WriteOptions};

use crate::options::FileSpec;
use crate::parquet::ParquetEncoder;

/// Less output than this isn't worth a write.
const MIN_OUTPUT_BYTES: usize = 256 << 10;

/// How a table's files are written.
#[derive(Debug)]
pub struct WritePlan {
    options: WriteOptions,
    /// The columns that the files hold.
    pub schema: SchemaRef,
    /// The end of each file's name, without the dot before it.
    pub extension: String,
}

impl WritePlan {
    /// Fails if the format can't hold one of the table's types.
    pub fn new(table: FileSpec<'_>) -> Result<Self> {
        let reading = Arc::new(table.plan_without_columns()?);
        let codec = reading.format.write_codec(&table.all_properties())?;
        let registration = table.stored_as.registration();
        let compression_suffix = match codec {
            Codec::Gzip if registration.is_text => ".gz",
            Codec::Zstd if registration.is_text => ".zst",
            _ => "",
        };
        let schema = match table.exact_schema {
            Some(exact) => Arc::new(exact.project(&Vec::from_iter(0..table.columns.len()))?),
            None => arrow_schema(table.columns),
        };
        let plan = Self {
            options: WriteOptions {
                reading,
                schema: Arc::clone(&schema),
                codec,
            },
            schema,
            extension: format!("{}{compression_suffix}", registration.written_extension),
        };
        // Every format holds all of Hive's types.
        if table.exact_schema.is_some() {
            plan.encoder()?;
        }
        Ok(plan)
    }

    /// An encoder for one new file.
    pub fn encoder(&self) -> Result<Encoder> {
        let format = Arc::clone(&self.options.reading.format);
        Ok(Encoder(format.encoder(&self.options)?))
    }
}

/// Encodes one file. The caller takes its bytes as they become final, and uploads them.
pub struct Encoder(Box<dyn FileEncoder>);

impl Encoder {
    /// Writes Parquet that [`crate::parquet_by_position`] reads back with the same column types.
    pub fn parquet(schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        Ok(Self(Box::new(ParquetEncoder::for_copy(
            &schema, properties,
        )?)))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(batch)
    }

    /// The memory that the unfinished row group or stripe takes.
    pub fn buffered(&self) -> usize {
        self.0.buffered()
    }

    /// About how many bytes it holds for the file, which is fewer than their memory.
    pub fn pending_size(&self) -> usize {
        self.0.pending_size()
    }

    /// Ends the row group or stripe, and so frees its memory.
    pub fn end_group(&mut self) -> Result<()> {
        self.0.end_group()
    }

    /// Takes the bytes that are final, once there are enough to be worth a write.
    pub fn take_output(&mut self) -> Vec<u8> {
        let output = self.0.output();
        if output.len() < MIN_OUTPUT_BYTES {
            return Vec::new();
        }
        std::mem::take(output)
    }

    /// The rest of the file.
    pub fn finish(self) -> Result<Vec<u8>> {
        self.0.finish()
    }
}
