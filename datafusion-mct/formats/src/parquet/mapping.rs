//! How a file's schema answers to the table's. What was worked out for one file is reused on the next.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
    parquet_to_arrow_schema,
};
use datafusion::parquet::basic::{Repetition, Type as PhysicalType};
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue};
use datafusion::parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};
use itertools::Itertools;
use mct_common::error::Result;

use super::hints::TypeHints;
use crate::columnar::Selection;
use crate::decoder::ReadPlan;
use crate::options::Format;

/// The schema of the last file read.
#[derive(Default)]
pub(crate) struct SchemaCache(Option<Arc<Mapping>>);

pub(super) struct Mapping {
    pub schema: SchemaDescPtr,
    /// The types that Arrow wrote the file from, if the table follows Arrow.
    arrow_schema: Option<KeyValue>,
    pub fields: Fields,
    pub selection: Selection,
    pub levels: FieldLevels,
    /// The leaf columns to read.
    pub leaves: Vec<usize>,
    /// For each of those, how to decode its values without their NULLs. `None` if any is nested.
    dense: OnceLock<Option<Vec<Arc<FieldLevels>>>>,
}

impl SchemaCache {
    pub(super) fn mapping(&mut self, plan: &ReadPlan, file: &FileMetaData) -> Result<Arc<Mapping>> {
        let schema = file.schema_descr_ptr();
        let arrow_schema = match file.key_value_metadata() {
            Some(entries) if plan.rules.follows_arrow => entries
                .iter()
                .find(|entry| entry.key == ARROW_SCHEMA_META_KEY),
            _ => None,
        };
        if let Some(last) = &self.0
            && last.schema.root_schema() == schema.root_schema()
            && last.arrow_schema.as_ref() == arrow_schema
        {
            return Ok(Arc::clone(last));
        }
        let mapping = Arc::new(Mapping::new(plan, schema, arrow_schema.cloned())?);
        self.0 = Some(Arc::clone(&mapping));
        Ok(mapping)
    }
}

impl Mapping {
    fn new(plan: &ReadPlan, schema: SchemaDescPtr, arrow_schema: Option<KeyValue>) -> Result<Self> {
        let natural =
            parquet_to_arrow_schema(&schema, Some(&Vec::from_iter(arrow_schema.clone())))?;
        let names = natural
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect_vec();
        let selection = Selection::new(
            plan,
            &names,
            plan.format == Format::Parquet { by_position: true },
        )?;
        let mut hints = TypeHints::new(&schema, arrow_schema.is_some());
        let found = natural.fields().iter().enumerate();
        let fields: Fields = found
            .map(|(index, field)| hints.next_column(field, selection.declared(plan, index)))
            .collect();
        let leaves = (0..schema.num_columns())
            .filter(|&leaf| selection.read.contains(&schema.get_column_root_idx(leaf)))
            .collect_vec();
        let levels = parquet_to_arrow_field_levels(
            &schema,
            ProjectionMask::leaves(&schema, leaves.iter().copied()),
            Some(&fields),
        )?;
        Ok(Self {
            schema,
            arrow_schema,
            fields,
            selection,
            levels,
            leaves,
            dense: OnceLock::new(),
        })
    }

    pub fn dense_levels(&self) -> Option<&[Arc<FieldLevels>]> {
        let of_leaf = |&leaf: &usize| {
            let (column, field) = (
                self.schema.column(leaf),
                &self.fields[self.schema.get_column_root_idx(leaf)],
            );
            if field.data_type().is_nested()
                || matches!(field.data_type(), DataType::Dictionary(..) | DataType::Null)
            {
                return None;
            }
            let required = Type::primitive_type_builder(column.name(), column.physical_type())
                .with_repetition(Repetition::REQUIRED);
            let (required, data_type) = match (field.data_type(), column.physical_type()) {
                // A dictionary of decimals stays as it is stored, at a quarter or half the size.
                (DataType::Decimal128(..), PhysicalType::INT32) => (required, DataType::Int32),
                (DataType::Decimal128(..), PhysicalType::INT64) => (required, DataType::Int64),
                (data_type, _) => {
                    let annotated = required
                        .with_logical_type(column.logical_type_ref().cloned())
                        .with_converted_type(column.converted_type())
                        .with_length(column.type_length())
                        .with_precision(column.type_precision())
                        .with_scale(column.type_scale());
                    (annotated, data_type.clone())
                }
            };
            let alone = Type::group_type_builder("page")
                .with_fields(vec![Arc::new(required.build().ok()?)]);
            let schema = SchemaDescriptor::new(Arc::new(alone.build().ok()?));
            let fields = Fields::from([Arc::new(Field::new(field.name(), data_type, false))]);
            parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&fields))
                .ok()
                .map(Arc::new)
        };
        self.dense
            .get_or_init(|| self.leaves.iter().map(of_leaf).collect())
            .as_deref()
    }
}
