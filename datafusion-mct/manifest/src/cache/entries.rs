//! Rows of the manifest: files, with what planning knows of each.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::compute::{concat_batches, filter, sort_to_indices, take};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::error::Result;
use mct_common::types::Column;
use mct_storage::FileList;

pub(super) const ROWS: &str = "mct_rows";
pub(super) const COPY: &str = "mct_copy";

/// The names under which a column's minimums, maximums and null counts are stored.
pub(super) fn statistics_fields(column: &str) -> [String; 3] {
    ["min", "max", "nulls"].map(|what| format!("mct_{what}:{column}"))
}

/// Files in key order.
#[derive(Debug, Clone)]
pub struct Entries {
    pub files: FileList,
    pub bounds: Bounds,
    /// The id of the copy that holds each file's rows, if one does.
    pub copies: StringArray,
}

impl From<FileList> for Entries {
    fn from(files: FileList) -> Self {
        Self {
            bounds: Bounds::unknown(files.len()),
            copies: StringArray::new_null(files.len()),
            files,
        }
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn map(&self, change: impl Fn(&dyn Array) -> Result<ArrayRef>) -> Result<Self> {
        let files = self
            .files
            .batch()
            .columns()
            .iter()
            .map(|column| change(column))
            .try_collect()?;
        Ok(Self {
            files: FileList::new(RecordBatch::try_new(self.files.batch().schema(), files)?),
            bounds: self.bounds.map(&change)?,
            copies: change(&self.copies)?.as_string().clone(),
        })
    }

    pub fn slice(&self, rows: Range<usize>) -> Result<Self> {
        self.map(|array| Ok(array.slice(rows.start, rows.len())))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            Ok(self.clone())
        } else {
            self.map(|array| Ok(filter(array, keep)?))
        }
    }

    /// Joins parts, of which there must be at least one, in key order.
    pub fn merge(parts: &[Self]) -> Result<Self> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        let joined = Self {
            files: FileList::new(concat_batches(
                parts[0].files.batch().schema_ref(),
                parts.iter().map(|part| part.files.batch()),
            )?),
            bounds: Bounds::concat(&parts.iter().map(|part| part.bounds.clone()).collect_vec())?,
            copies: parts.iter().flat_map(|part| part.copies.iter()).collect(),
        };
        if joined.files.keys().is_sorted() {
            return Ok(joined);
        }
        let order = sort_to_indices(joined.files.batch().column(0), None, None)?;
        joined.map(|array| Ok(take(array, &order, None)?))
    }

    /// A chunk's columns: the Delta table's own, then ours, which other Delta readers pass over.
    pub(super) fn stored_schema(analyzed: &[Column]) -> SchemaRef {
        let mut fields = FileList::schema()
            .fields()
            .iter()
            .map(|field| field.as_ref().clone())
            .collect_vec();
        fields.extend([
            Field::new(ROWS, DataType::Int64, true),
            Field::new(COPY, DataType::Utf8, true),
        ]);
        for column in analyzed {
            let types = [column.kind.arrow(), column.kind.arrow(), DataType::Int64];
            fields.extend(
                statistics_fields(&column.name)
                    .into_iter()
                    .zip(types)
                    .map(|(name, data_type)| Field::new(name, data_type, true)),
            );
        }
        Arc::new(Schema::new(fields))
    }

    pub(super) fn to_stored(&self, schema: &SchemaRef, analyzed: &[Column]) -> Result<RecordBatch> {
        let mut columns = self.files.batch().columns().to_vec();
        columns.extend([
            Arc::new(self.bounds.rows.clone()) as ArrayRef,
            Arc::new(self.copies.clone()),
        ]);
        for column in analyzed {
            let bounds = self
                .bounds
                .columns
                .get(&column.name)
                .cloned()
                .unwrap_or_else(|| ColumnBounds::unknown(&column.kind.arrow(), self.len()));
            columns.extend([bounds.min, bounds.max, Arc::new(bounds.nulls)]);
        }
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }

    /// Takes any of a chunk's columns that include `key` and `size`.
    pub(super) fn from_stored(batch: &RecordBatch) -> Result<Self> {
        let own = batch
            .schema_ref()
            .fields()
            .iter()
            .positions(|field| !field.name().starts_with("mct_"))
            .collect_vec();
        let copies = batch.column_by_name(COPY).map_or_else(
            || StringArray::new_null(batch.num_rows()),
            |ids| ids.as_string().clone(),
        );
        Ok(Self {
            files: FileList::new(batch.project(&own)?),
            bounds: stored_bounds(batch),
            copies,
        })
    }
}

pub(super) fn stored_bounds(batch: &RecordBatch) -> Bounds {
    let counts = |array: &ArrayRef| array.as_primitive::<Int64Type>().clone();
    let fields = batch.schema_ref().fields().iter().enumerate();
    let columns = fields.filter_map(|(index, field)| {
        let (name, [min, max, nulls]) = (
            field.name().strip_prefix("mct_min:")?,
            batch.columns()[index..].first_chunk()?,
        );
        Some((
            name.to_owned(),
            ColumnBounds {
                min: Arc::clone(min),
                max: Arc::clone(max),
                nulls: counts(nulls),
            },
        ))
    });
    Bounds {
        rows: batch
            .column_by_name(ROWS)
            .map_or_else(|| Int64Array::new_null(batch.num_rows()), counts),
        columns: columns.collect(),
    }
}
