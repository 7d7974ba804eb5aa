//! Decodes the values of one page, of any type and encoding.
//!
//! They are shown to Arrow's reader as the only page of a column that has no NULLs.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Int32Type, Int64Type};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::{Encoding, Repetition, Type as PhysicalType};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};
use mct_common::error::Result;
use mct_format_core::columnar::miscounted;

use super::source::{RowGroupSource, Single};

/// Describes a leaf to Arrow's reader as a column on its own with no NULLs. `None` unless its
/// column is flat.
pub(super) fn page_levels(leaf: &ColumnDescriptor, field: &Field) -> Option<FieldLevels> {
    let mut data_type = field.data_type().clone();
    if data_type.is_nested() || matches!(data_type, DataType::Dictionary(..) | DataType::Null) {
        return None;
    }
    let mut required = Type::primitive_type_builder(leaf.name(), leaf.physical_type())
        .with_repetition(Repetition::REQUIRED);
    match (&data_type, leaf.physical_type()) {
        // A dictionary of decimals stays as it is stored, at a quarter or half the size.
        (DataType::Decimal128(..), PhysicalType::INT32) => data_type = DataType::Int32,
        (DataType::Decimal128(..), PhysicalType::INT64) => data_type = DataType::Int64,
        _ => {
            required = required
                .with_logical_type(leaf.logical_type_ref().cloned())
                .with_converted_type(leaf.converted_type())
                .with_length(leaf.type_length())
                .with_precision(leaf.type_precision())
                .with_scale(leaf.type_scale());
        }
    }
    let root = Type::group_type_builder("page").with_fields(vec![Arc::new(required.build().ok()?)]);
    let schema = SchemaDescriptor::new(Arc::new(root.build().ok()?));
    let fields = Fields::from(vec![Field::new(field.name(), data_type, false)]);
    parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&fields)).ok()
}

/// Decodes the pages of one column of one row group.
pub(super) struct ValueDecoder {
    pub metadata: Arc<ParquetMetaData>,
    pub group: usize,
    /// From [`page_levels`].
    pub levels: Arc<FieldLevels>,
    /// The column's type.
    pub data_type: DataType,
}

impl ValueDecoder {
    /// Decimals may come out as the integers that they are stored as. [`Self::to_column_type`]
    /// converts them.
    pub fn decode(&self, bytes: Bytes, count: usize, encoding: Encoding) -> Result<ArrayRef> {
        if count == 0 {
            return Ok(new_empty_array(&self.data_type));
        }
        let page = Page::DataPage {
            buf: bytes,
            num_values: count as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let source = RowGroupSource {
            metadata: &self.metadata,
            group: self.group,
            pages: &|_| Ok(Box::new(Single(Some(page.clone())))),
        };
        let mut reader =
            ParquetRecordBatchReader::try_new_with_row_groups(&self.levels, &source, count, None)?;
        match reader.next().transpose()? {
            Some(batch) if batch.num_rows() == count => Ok(Arc::clone(batch.column(0))),
            _ => Err(miscounted()),
        }
    }

    /// Gives decoded values the column's type.
    pub fn to_column_type(&self, values: ArrayRef) -> ArrayRef {
        if !self.data_type.is_decimal() {
            return values;
        }
        let decimals: Decimal128Array = match values.data_type() {
            DataType::Int32 => values.as_primitive::<Int32Type>().unary(i128::from),
            DataType::Int64 => values.as_primitive::<Int64Type>().unary(i128::from),
            _ => return values,
        };
        Arc::new(decimals.with_data_type(self.data_type.clone()))
    }
}
