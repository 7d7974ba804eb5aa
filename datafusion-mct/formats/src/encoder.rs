//! Encodes batches as one file in a table's format.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use mct_common::error::Result;
use mct_common::types::arrow_schema;

use super::decoder::ReadPlan;
use super::orc::OrcWriter;
use super::text::TextWriter;
use crate::options::{Codec, FileSpec, Format};

/// How a table's files are written.
#[derive(Debug)]
pub struct WritePlan {
    reading: Arc<ReadPlan>,
    codec: Codec,
    pub schema: SchemaRef,
    pub extension: String,
}

impl WritePlan {
    pub fn new(table: FileSpec<'_>) -> Result<Self> {
        let reading = Arc::new(ReadPlan::new(table, Vec::new(), 1)?);
        let codec = reading.format.write_codec(&table.all_properties())?;
        let compressed = match codec {
            Codec::Gzip if !reading.format.is_columnar() => ".gz",
            Codec::Zstd if !reading.format.is_columnar() => ".zst",
            _ => "",
        };
        let extension = table.stored_as.name().replace("textfile", "txt") + compressed;
        Ok(Self {
            reading,
            codec,
            schema: arrow_schema(table.columns),
            extension,
        })
    }

    pub fn encoder(&self) -> Result<Encoder> {
        Ok(match &self.reading.format {
            Format::Text(text, options) => Encoder::Text(
                Box::new(TextWriter::new(
                    Arc::clone(&self.reading),
                    text.clone(),
                    options.clone(),
                    self.codec,
                )),
                Vec::new(),
            ),
            Format::Orc { .. } => {
                Encoder::Orc(Box::new(OrcWriter::new(&self.reading.columns, self.codec)))
            }
            Format::Parquet { .. } => {
                let compression = match self.codec {
                    Codec::None => Compression::UNCOMPRESSED,
                    Codec::Gzip => Compression::GZIP(Default::default()),
                    Codec::Snappy => Compression::SNAPPY,
                    Codec::Zstd => Compression::ZSTD(Default::default()),
                };
                Encoder::parquet(
                    Arc::clone(&self.schema),
                    WriterProperties::builder()
                        .set_compression(compression)
                        .set_coerce_types(true)
                        .build(),
                )?
            }
        })
    }
}

pub enum Encoder {
    Text(Box<TextWriter>, Vec<u8>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    Orc(Box<OrcWriter>),
}

impl Encoder {
    pub fn parquet(schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        let options = datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true);
        Ok(Self::Parquet(Box::new(ArrowWriter::try_new_with_options(
            Vec::new(),
            schema,
            options,
        )?)))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Text(writer, out) => writer.write(batch, out),
            Self::Parquet(writer) => Ok(writer.write(batch)?),
            Self::Orc(writer) => writer.write(batch),
        }
    }

    /// The memory that the unfinished row group or stripe takes.
    pub fn buffered(&self) -> usize {
        match self {
            Self::Text(..) => 0,
            Self::Parquet(writer) => writer.memory_size(),
            Self::Orc(writer) => writer.buffered(),
        }
    }

    /// About how many bytes it holds for the file, which is fewer than their memory.
    pub fn pending_size(&self) -> usize {
        match self {
            Self::Text(_, out) => out.len(),
            Self::Parquet(writer) => writer.inner().len() + writer.in_progress_size(),
            Self::Orc(writer) => writer.buffered(),
        }
    }

    pub fn end_group(&mut self) -> Result<()> {
        match self {
            Self::Text(..) => Ok(()),
            Self::Parquet(writer) => Ok(writer.flush()?),
            Self::Orc(writer) => writer.end_stripe(),
        }
    }

    /// Takes the bytes that are final, once there are enough to be worth a write.
    pub fn take_output(&mut self) -> Vec<u8> {
        let output = match self {
            Self::Text(_, out) => out,
            Self::Parquet(writer) => writer.inner_mut(),
            Self::Orc(writer) => writer.output(),
        };
        if output.len() < 256 << 10 {
            Vec::new()
        } else {
            std::mem::take(output)
        }
    }

    /// The rest of the file.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(writer, mut out) => writer.finish(&mut out).map(|()| out),
            Self::Parquet(writer) => Ok(writer.into_inner()?),
            Self::Orc(writer) => writer.finish(),
        }
    }
}
