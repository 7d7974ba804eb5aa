//! How a file's schema answers to the table's. What was worked out for one file is reused on the next.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::parquet::arrow::{
    FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use datafusion::parquet::basic::{Repetition, Type as PhysicalType};
use datafusion::parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};
use itertools::Itertools;
use mct_common::error::Result;
use mct_common::types::ColumnType;

use crate::columnar::{Selection, wants_nanos};
use crate::decoder::ReadPlan;
use crate::options::Format;

/// The schema of the last file read.
#[derive(Default)]
pub(crate) struct SchemaCache(Option<Arc<Mapping>>);

pub(super) struct Mapping {
    pub schema: SchemaDescPtr,
    pub fields: Fields,
    pub selection: Selection,
    pub levels: FieldLevels,
    /// The leaf columns to read.
    pub leaves: Vec<usize>,
    /// For each of those, how to decode its values without their NULLs. `None` if any is nested.
    dense: OnceLock<Option<Vec<Arc<FieldLevels>>>>,
}

impl SchemaCache {
    pub(super) fn mapping(
        &mut self,
        plan: &ReadPlan,
        schema: SchemaDescPtr,
    ) -> Result<Arc<Mapping>> {
        Ok(Arc::clone(match &self.0 {
            Some(last) if last.schema.root_schema() == schema.root_schema() => last,
            _ => self.0.insert(Arc::new(Mapping::new(plan, schema)?)),
        }))
    }
}

impl Mapping {
    fn new(plan: &ReadPlan, schema: SchemaDescPtr) -> Result<Self> {
        let natural = parquet_to_arrow_schema(&schema, None)?;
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
        let mut is_int96 = schema
            .columns()
            .iter()
            .map(|leaf| leaf.physical_type() == PhysicalType::INT96);
        let mut hinted = |(index, field): (usize, &FieldRef)| {
            let declared = selection.declared(plan, index);
            match (field.data_type(), declared) {
                (DataType::Utf8, Some(ColumnType::String)) => {
                    is_int96.next();
                    retyped(field, DataType::Utf8View)
                }
                _ if declared.is_some_and(wants_nanos) => {
                    int96_as(TimeUnit::Nanosecond, field, &mut is_int96)
                }
                _ => int96_as(TimeUnit::Microsecond, field, &mut is_int96),
            }
        };
        let fields: Fields = natural
            .fields()
            .iter()
            .enumerate()
            .map(&mut hinted)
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
            if field.data_type().is_nested() {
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

fn retyped(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}

/// Asks for INT96 leaves in `unit`, because as nanoseconds they wrap around outside 1677 to 2262.
fn int96_as(
    unit: TimeUnit,
    field: &FieldRef,
    is_int96: &mut dyn Iterator<Item = bool>,
) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(int96_as(unit, item, is_int96)),
        DataType::Map(entries, sorted) => DataType::Map(int96_as(unit, entries, is_int96), *sorted),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| int96_as(unit, field, is_int96))
                .collect(),
        ),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(unit, None),
        other => other.clone(),
    };
    retyped(field, data_type)
}
