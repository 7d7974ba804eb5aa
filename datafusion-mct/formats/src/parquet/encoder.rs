//! Writes Parquet with Arrow's writer: a table's own files, and compacted copies of any table's.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;
use mct_format_core::value::arrow_types::{contains_type, plain_type, value_type};
use mct_format_core::value::conform;
use mct_format_core::{Codec, FileEncoder, WriteOptions};

pub(crate) struct ParquetEncoder {
    writer: ArrowWriter<Vec<u8>>,
    /// The columns as they are stored.
    schema: SchemaRef,
}

impl ParquetEncoder {
    /// For one of a table's files, which other programs read too.
    pub(super) fn for_table(options: &WriteOptions) -> Result<Self> {
        let compression = match options.codec {
            Codec::None => Compression::UNCOMPRESSED,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Snappy => Compression::SNAPPY,
            Codec::Zstd => Compression::ZSTD(Default::default()),
        };
        // Coercing gives lists and maps the field names that Hive expects. An application's own
        // schema is kept as it is instead, and stored in the file, so that Arrow's reader gives it
        // back.
        let is_for_hive = !options.reading.rules.follows_arrow;
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_coerce_types(is_for_hive);
        let writing = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(is_for_hive);
        Self::new(Arc::clone(&options.schema), writing)
    }

    /// For a copy, which only we read, and whose types we then know.
    pub fn for_copy(schema: &Schema, properties: WriterProperties) -> Result<Self> {
        let fields: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| field_in_copy(field))
            .collect();
        let writing = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true);
        Self::new(Arc::new(Schema::new(fields)), writing)
    }

    fn new(schema: SchemaRef, options: ArrowWriterOptions) -> Result<Self> {
        for field in schema.fields() {
            if contains_type(field.data_type(), is_beyond_parquet) {
                bail!(
                    Invalid,
                    "column {}: Parquet can't hold the type {}",
                    field.name(),
                    field.data_type()
                );
            }
        }
        let writer = ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&schema), options)?;
        Ok(Self { writer, schema })
    }

    /// Gives a batch the stored types, and checks its NOT NULL columns, which Arrow's writer
    /// doesn't.
    fn stored_batch(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (column, field) in batch.columns().iter().zip(self.schema.fields()) {
            if !field.is_nullable() && column.logical_null_count() > 0 {
                bail!(
                    BadData,
                    "column {} is NOT NULL, but a value is NULL",
                    field.name()
                );
            }
            let stored = ColumnType::Arrow(field.data_type().clone());
            columns.push(conform(column, &stored, &Arc::default())?);
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

impl FileEncoder for ParquetEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if *batch.schema_ref() == self.schema {
            return Ok(self.writer.write(batch)?);
        }
        let stored = self.stored_batch(batch)?;
        Ok(self.writer.write(&stored)?)
    }

    fn buffered(&self) -> usize {
        self.writer.memory_size()
    }

    fn pending_size(&self) -> usize {
        self.writer.inner().len() + self.writer.in_progress_size()
    }

    fn end_group(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.writer.inner_mut()
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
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

/// A copy holds a dictionary's values, and holds as text the scalars that Parquet lacks.
fn field_in_copy(field: &Field) -> Field {
    let needs_change = |inner: &DataType| is_beyond_parquet(inner) || value_type(inner) != inner;
    if !contains_type(field.data_type(), needs_change) {
        return field.clone();
    }
    let stored = plain_type(field.data_type(), |scalar| {
        if is_beyond_parquet(scalar) && !scalar.is_nested() {
            DataType::Utf8
        } else {
            scalar.clone()
        }
    });
    field.clone().with_data_type(stored)
}
