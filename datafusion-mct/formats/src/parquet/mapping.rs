//! How a file's schema answers to the table's. What was worked out for one file is reused on the
//! next.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, parquet_to_arrow_field_levels,
    parquet_to_arrow_schema,
};
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue};
use datafusion::parquet::schema::types::SchemaDescPtr;
use itertools::Itertools;
use mct_common::error::Result;
use mct_format_core::ReadPlan;
use mct_format_core::columnar::{Matching, Selection};

use super::hints::TypeHints;
use super::value_decoder::page_levels;

/// The mapping of the last file that one plan read.
#[derive(Default)]
pub(crate) struct MappingCache {
    last: Option<Arc<Mapping>>,
}

impl MappingCache {
    pub(super) fn mapping(
        &mut self,
        plan: &ReadPlan,
        matching: Matching,
        file: &FileMetaData,
    ) -> Result<Arc<Mapping>> {
        let schema = file.schema_descr_ptr();
        let arrow_schema = match file.key_value_metadata() {
            Some(entries) if plan.rules.follows_arrow => entries
                .iter()
                .find(|entry| entry.key == ARROW_SCHEMA_META_KEY),
            _ => None,
        };
        if let Some(last) = &self.last
            && last.schema.root_schema() == schema.root_schema()
            && last.arrow_schema.as_ref() == arrow_schema
        {
            return Ok(Arc::clone(last));
        }
        let mapping = Arc::new(Mapping::new(plan, matching, schema, arrow_schema.cloned())?);
        self.last = Some(Arc::clone(&mapping));
        Ok(mapping)
    }
}

/// What to decode from files of one schema, and to which types.
pub(super) struct Mapping {
    pub schema: SchemaDescPtr,
    /// The types that Arrow wrote the file from, if it did and the table follows Arrow.
    arrow_schema: Option<KeyValue>,
    /// The file's columns, in the types that they are decoded to.
    pub fields: Fields,
    pub selection: Selection,
    /// The leaf columns to read.
    pub leaves: Vec<usize>,
    /// Tells Arrow's reader how to assemble those.
    pub levels: FieldLevels,
    page_levels: OnceLock<Option<Vec<Arc<FieldLevels>>>>,
}

impl Mapping {
    fn new(
        plan: &ReadPlan,
        matching: Matching,
        schema: SchemaDescPtr,
        arrow_schema: Option<KeyValue>,
    ) -> Result<Self> {
        let found = parquet_to_arrow_schema(&schema, Some(&Vec::from_iter(arrow_schema.clone())))?;
        let names = found
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect_vec();
        let selection = Selection::new(plan, &names, matching)?;

        let mut hints = TypeHints::new(&schema, arrow_schema.is_some());
        let mut fields = Vec::new();
        for (column, field) in found.fields().iter().enumerate() {
            fields.push(hints.next_column(field, selection.declared(plan, column)));
        }
        let fields = Fields::from(fields);

        let is_read = |&leaf: &usize| selection.read.contains(&schema.get_column_root_idx(leaf));
        let leaves = (0..schema.num_columns()).filter(is_read).collect_vec();
        let mask = ProjectionMask::leaves(&schema, leaves.iter().copied());
        let levels = parquet_to_arrow_field_levels(&schema, mask, Some(&fields))?;
        Ok(Self {
            schema,
            arrow_schema,
            fields,
            selection,
            leaves,
            levels,
            page_levels: OnceLock::new(),
        })
    }

    /// The column that a leaf belongs to.
    pub fn field_of(&self, leaf: usize) -> &Field {
        &self.fields[self.schema.get_column_root_idx(leaf)]
    }

    /// For each leaf that is read, how to decode one page of it. `None` unless all can be read that
    /// way.
    pub fn page_levels(&self) -> Option<&[Arc<FieldLevels>]> {
        let of_leaf = |&leaf: &usize| {
            page_levels(&self.schema.column(leaf), self.field_of(leaf)).map(Arc::new)
        };
        self.page_levels
            .get_or_init(|| self.leaves.iter().map(of_leaf).collect())
            .as_deref()
    }
}
