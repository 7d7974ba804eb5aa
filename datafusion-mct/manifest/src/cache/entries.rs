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

/// Starts the names of a chunk's columns that are not in the Delta table's schema.
pub(super) const OWN_PREFIX: &str = "mct_";
/// The column with each file's row count.
pub(super) const ROWS: &str = "mct_rows";
/// The column with the id of each file's copy.
pub(super) const COPY: &str = "mct_copy";
const MIN_PREFIX: &str = "mct_min:";
const MAX_PREFIX: &str = "mct_max:";
const NULLS_PREFIX: &str = "mct_nulls:";

/// The names under which a column's minimums, maximums and null counts are stored.
/// They are stored side by side, in this order.
pub(super) fn statistics_fields(column: &str) -> [String; 3] {
    [MIN_PREFIX, MAX_PREFIX, NULLS_PREFIX].map(|prefix| format!("{prefix}{column}"))
}

/// Files in key order. All three fields have one row for each file.
#[derive(Debug, Clone)]
pub struct Entries {
    pub files: FileList,
    /// Each file's row count and column bounds, where those are known.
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

    /// Applies one change of rows to every column.
    fn map(&self, change: impl Fn(&dyn Array) -> Result<ArrayRef>) -> Result<Self> {
        let batch = self.files.batch();
        let columns = batch.columns().iter().map(|column| change(column));
        let files = RecordBatch::try_new(batch.schema(), columns.try_collect()?)?;
        Ok(Self {
            files: FileList::new(files),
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
        let schema = parts[0].files.batch().schema_ref();
        let files = concat_batches(schema, parts.iter().map(|part| part.files.batch()))?;
        let bounds = parts.iter().map(|part| part.bounds.clone()).collect_vec();
        let joined = Self {
            files: FileList::new(files),
            bounds: Bounds::concat(&bounds)?,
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
        let mut fields = FileList::schema().fields().to_vec();
        let mut add = |name: &str, data_type| {
            fields.push(Arc::new(Field::new(name, data_type, true)));
        };
        add(ROWS, DataType::Int64);
        add(COPY, DataType::Utf8);
        for column in analyzed {
            let [min, max, nulls] = statistics_fields(&column.name);
            add(&min, column.kind.arrow());
            add(&max, column.kind.arrow());
            add(&nulls, DataType::Int64);
        }
        Arc::new(Schema::new(fields))
    }

    /// `schema` must be the [`Self::stored_schema`] of the same columns.
    pub(super) fn to_stored(&self, schema: &SchemaRef, analyzed: &[Column]) -> Result<RecordBatch> {
        let mut columns = self.files.batch().columns().to_vec();
        columns.push(Arc::new(self.bounds.rows.clone()));
        columns.push(Arc::new(self.copies.clone()));
        for column in analyzed {
            let bounds = match self.bounds.columns.get(&column.name) {
                Some(bounds) => bounds.clone(),
                None => ColumnBounds::unknown(&column.kind.arrow(), self.len()),
            };
            columns.extend([bounds.min, bounds.max, Arc::new(bounds.nulls)]);
        }
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }

    /// Takes any of a chunk's columns that include `key` and `size`.
    pub(super) fn from_stored(batch: &RecordBatch) -> Result<Self> {
        let fields = batch.schema_ref().fields().iter();
        let of_listing = fields
            .positions(|field| !field.name().starts_with(OWN_PREFIX))
            .collect_vec();
        let copies = match batch.column_by_name(COPY) {
            Some(ids) => ids.as_string().clone(),
            None => StringArray::new_null(batch.num_rows()),
        };
        Ok(Self {
            files: FileList::new(batch.project(&of_listing)?),
            bounds: stored_bounds(batch),
            copies,
        })
    }
}

/// The statistics among some of a chunk's columns.
pub(super) fn stored_bounds(batch: &RecordBatch) -> Bounds {
    let counts = |array: &ArrayRef| array.as_primitive::<Int64Type>().clone();
    let mut bounds = Bounds {
        rows: match batch.column_by_name(ROWS) {
            Some(rows) => counts(rows),
            None => Int64Array::new_null(batch.num_rows()),
        },
        columns: Default::default(),
    };
    for (index, field) in batch.schema_ref().fields().iter().enumerate() {
        if let Some(name) = field.name().strip_prefix(MIN_PREFIX)
            && let [min, max, nulls, ..] = &batch.columns()[index..]
        {
            let of_column = ColumnBounds {
                min: Arc::clone(min),
                max: Arc::clone(max),
                nulls: counts(nulls),
            };
            bounds.columns.insert(name.to_owned(), of_column);
        }
    }
    bounds
}
