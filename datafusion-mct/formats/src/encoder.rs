//! Encodes batches as one file in a table's format.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, IntervalUnit, Schema, SchemaRef};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use mct_common::error::{Result, bail};
use mct_common::types::{ColumnType, arrow_schema};

use super::decoder::ReadPlan;
use super::orc::OrcWriter;
use super::text::TextWriter;
use crate::options::{Codec, FileSpec, Format, Text};
use crate::value::arrow_types::{contains_type, plain_type, value_type};
use crate::value::conform;

/// How a table's files are written.
#[derive(Debug)]
pub struct WritePlan {
    reading: Arc<ReadPlan>,
    codec: Codec,
    /// The columns that the files hold.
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
        let schema = match table.exact_schema {
            Some(exact) => Arc::new(exact.project(&Vec::from_iter(0..table.columns.len()))?),
            None => arrow_schema(table.columns),
        };
        let plan = Self {
            reading,
            codec,
            schema,
            extension,
        };
        if table.exact_schema.is_some() {
            plan.check_types()?;
        }
        Ok(plan)
    }

    /// Refuses a column that the format can't hold.
    fn check_types(&self) -> Result<()> {
        for field in self.schema.fields() {
            let data_type = field.data_type();
            let is_refused = match &self.reading.format {
                Format::Text(Text::Delimited(_), _) => data_type.is_nested(),
                Format::Parquet { .. } => contains_type(data_type, is_beyond_parquet),
                _ => contains_type(data_type, |inner| matches!(inner, DataType::Union(..))),
            };
            if is_refused {
                bail!(
                    Invalid,
                    "column {}: this format can't hold the type {data_type}",
                    field.name()
                );
            }
        }
        self.encoder().map(drop)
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
                Encoder::Orc(Box::new(OrcWriter::new(&self.reading.columns, self.codec)?))
            }
            Format::Parquet { .. } => {
                let compression = match self.codec {
                    Codec::None => Compression::UNCOMPRESSED,
                    Codec::Gzip => Compression::GZIP(Default::default()),
                    Codec::Snappy => Compression::SNAPPY,
                    Codec::Zstd => Compression::ZSTD(Default::default()),
                };
                let is_exact = self.reading.rules.follows_arrow;
                // Coercing gives lists and maps the field names that Hive expects.
                let properties = WriterProperties::builder()
                    .set_compression(compression)
                    .set_coerce_types(!is_exact);
                let options = ArrowWriterOptions::new()
                    .with_properties(properties.build())
                    .with_skip_arrow_metadata(!is_exact);
                Encoder::parquet_with(Arc::clone(&self.schema), options)?
            }
        })
    }
}

/// Whether Arrow's Parquet writer lacks the type.
fn is_beyond_parquet(data_type: &DataType) -> bool {
    match data_type {
        DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano) => true,
        DataType::Struct(members) => members.is_empty(),
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => *scale < 0,
        _ => false,
    }
}

pub enum Encoder {
    Text(Box<TextWriter>, Vec<u8>),
    Parquet(Box<ArrowWriter<Vec<u8>>>, SchemaRef),
    Orc(Box<OrcWriter>),
}

impl Encoder {
    /// Writes Parquet that we read back by position, with the same column types.
    ///
    /// Types that Parquet lacks are stored as text.
    pub fn parquet(schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        let storable = |field: &FieldRef| {
            let data_type = field.data_type();
            let is_dictionary = |inner: &DataType| value_type(inner) != inner;
            if !contains_type(data_type, is_beyond_parquet)
                && !contains_type(data_type, is_dictionary)
            {
                return Arc::clone(field);
            }
            let stored = plain_type(data_type, |scalar| {
                if is_beyond_parquet(scalar) {
                    DataType::Utf8
                } else {
                    scalar.clone()
                }
            });
            Arc::new(field.as_ref().clone().with_data_type(stored))
        };
        if let Some(field) = schema.fields().iter().find(|field| {
            contains_type(field.data_type(), |inner| {
                matches!(inner, DataType::Union(..))
            })
        }) {
            bail!(
                Invalid,
                "column {}: Parquet can't hold the type {}",
                field.name(),
                field.data_type()
            );
        }
        let stored = Schema::new(schema.fields().iter().map(storable).collect::<Fields>());
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true);
        Self::parquet_with(Arc::new(stored), options)
    }

    fn parquet_with(schema: SchemaRef, options: ArrowWriterOptions) -> Result<Self> {
        let writer = ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&schema), options)?;
        Ok(Self::Parquet(Box::new(writer), schema))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Text(writer, out) => writer.write(batch, out),
            Self::Parquet(writer, schema) => Ok(writer.write(&with_schema(batch, schema)?)?),
            Self::Orc(writer) => writer.write(batch),
        }
    }

    /// The memory that the unfinished row group or stripe takes.
    pub fn buffered(&self) -> usize {
        match self {
            Self::Text(..) => 0,
            Self::Parquet(writer, _) => writer.memory_size(),
            Self::Orc(writer) => writer.buffered(),
        }
    }

    /// About how many bytes it holds for the file, which is fewer than their memory.
    pub fn pending_size(&self) -> usize {
        match self {
            Self::Text(_, out) => out.len(),
            Self::Parquet(writer, _) => writer.inner().len() + writer.in_progress_size(),
            Self::Orc(writer) => writer.buffered(),
        }
    }

    pub fn end_group(&mut self) -> Result<()> {
        match self {
            Self::Text(..) => Ok(()),
            Self::Parquet(writer, _) => Ok(writer.flush()?),
            Self::Orc(writer) => writer.end_stripe(),
        }
    }

    /// Takes the bytes that are final, once there are enough to be worth a write.
    pub fn take_output(&mut self) -> Vec<u8> {
        let output = match self {
            Self::Text(_, out) => out,
            Self::Parquet(writer, _) => writer.inner_mut(),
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
            Self::Parquet(writer, _) => Ok(writer.into_inner()?),
            Self::Orc(writer) => writer.finish(),
        }
    }
}

/// Gives a batch the types of a file, and checks its NOT NULL columns, which Arrow's writer doesn't.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch.clone());
    }
    let mut columns = Vec::new();
    for (column, field) in batch.columns().iter().zip(schema.fields()) {
        if !field.is_nullable() && column.logical_null_count() > 0 {
            bail!(
                BadData,
                "column {} is NOT NULL, but a value is NULL",
                field.name()
            );
        }
        columns.push(conform(
            column,
            &ColumnType::Arrow(field.data_type().clone()),
            &Arc::default(),
        )?);
    }
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}
