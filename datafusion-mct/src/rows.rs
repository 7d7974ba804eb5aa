//! Small results, built from structs a column at a time.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{Field, Schema};
use mct_common::error::Result;

/// Builds a batch with one row for each item. Each method adds a nullable column, whose values a
/// function takes from the items.
pub(crate) struct Rows<'a, T> {
    items: &'a [T],
    columns: Vec<(&'a str, ArrayRef)>,
}

impl<'a, T> Rows<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self {
            items,
            columns: Vec::new(),
        }
    }

    fn with(mut self, name: &'a str, column: impl Array + 'static) -> Self {
        self.columns.push((name, Arc::new(column)));
        self
    }

    /// Adds a STRING column.
    pub fn text<V: Into<Option<String>>>(self, name: &'a str, value: impl Fn(&T) -> V) -> Self {
        let column: StringArray = self.items.iter().map(|item| value(item).into()).collect();
        self.with(name, column)
    }

    /// Adds a BIGINT column.
    pub fn count<V: Into<Option<u64>>>(self, name: &'a str, value: impl Fn(&T) -> V) -> Self {
        let column: Int64Array = self
            .items
            .iter()
            .map(|item| value(item).into().map(|count| count as i64))
            .collect();
        self.with(name, column)
    }

    /// Adds a DOUBLE column.
    pub fn ratio(self, name: &'a str, value: impl Fn(&T) -> Option<f64>) -> Self {
        let column: Float64Array = self.items.iter().map(value).collect();
        self.with(name, column)
    }

    /// Adds a column of timestamps in UTC.
    pub fn time<V: Into<Option<DateTime<Utc>>>>(
        self,
        name: &'a str,
        value: impl Fn(&T) -> V,
    ) -> Self {
        let column: TimestampMicrosecondArray = self
            .items
            .iter()
            .map(|item| value(item).into().map(|time| time.timestamp_micros()))
            .collect();
        self.with(name, column.with_timezone("UTC"))
    }

    pub fn schema(&self) -> Arc<Schema> {
        let fields: Vec<_> = self
            .columns
            .iter()
            .map(|(name, column)| Field::new(*name, column.data_type().clone(), true))
            .collect();
        Arc::new(Schema::new(fields))
    }

    pub fn finish(self) -> Result<RecordBatch> {
        let schema = self.schema();
        let columns = self.columns.into_iter().map(|(_, column)| column).collect();
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}
