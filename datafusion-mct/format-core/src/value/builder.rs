//! Builds a column of any type from text, and can take back a half-read row.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullBufferBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use mct_common::error::Result;
use mct_common::types::{Column, ColumnType};

use super::arrow_types::type_to_parse;
use super::values::Values;
use super::{BadValue, ValueRules, conform};

/// Builds one column, a value at a time.
pub struct ColumnBuilder {
    /// The type that text is parsed as.
    kind: ColumnType,
    /// The application's own Arrow type, which each finished array is converted to.
    exact_kind: Option<ColumnType>,
    rules: Arc<ValueRules>,
    nulls: NullBufferBuilder,
    values: Values,
}

/// The builders inside a nested one. Fill them, then call [`ColumnBuilder::close_nested`].
pub enum Parts<'a> {
    Scalar,
    List(&'a mut ColumnBuilder),
    /// The keys and the values.
    Map(&'a mut ColumnBuilder, &'a mut ColumnBuilder),
    Struct(&'a [Column], &'a mut [ColumnBuilder]),
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType, rules: &Arc<ValueRules>) -> Self {
        use ColumnType as T;
        let exact_type = match kind {
            T::Arrow(data_type) => Some(data_type.clone()),
            T::Date | T::Datetime | T::Timestamp | T::TimestampNanos if rules.follows_arrow => {
                Some(kind.arrow())
            }
            _ => None,
        };
        let kind = exact_type
            .as_ref()
            .map_or_else(|| kind.clone(), type_to_parse);
        Self {
            values: Values::new(&kind, rules),
            kind,
            exact_kind: exact_type.map(T::Arrow),
            rules: Arc::clone(rules),
            nulls: NullBufferBuilder::new(0),
        }
    }

    /// The type that text is parsed as. Any kind of list, string or bytes is one of Hive's here.
    #[inline]
    pub fn kind(&self) -> &ColumnType {
        &self.kind
    }

    #[inline]
    pub fn rules(&self) -> &ValueRules {
        &self.rules
    }

    /// The number of values so far.
    #[inline]
    pub(super) fn rows(&self) -> usize {
        self.nulls.len()
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.append_null();
        self.values.push_filler();
    }

    /// Adds a scalar. Outside strings, spaces around it change nothing and no text at all is NULL.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) -> Result<(), Box<BadValue>> {
        if self
            .values
            .push_text(text, &self.kind, &self.rules)
            .is_some()
        {
            self.nulls.append_non_null();
        } else if !matches!(self.values, Values::Bytes { .. }) && text.trim_ascii().is_empty() {
            self.push_null();
        } else {
            self.push_bad_value(text)?;
        }
        Ok(())
    }

    /// Adds a JSON number. Arrow takes one for a count of days or ticks in a date or a time.
    #[inline]
    pub fn push_number(&mut self, text: &[u8]) -> Result<(), Box<BadValue>> {
        if let Values::Arrow(values) = &mut self.values
            && values.push_count(text).is_some()
        {
            self.nulls.append_non_null();
            return Ok(());
        }
        self.push_text(text)
    }

    /// Refuses a value that doesn't fit, or adds NULL for it if the table asks for that.
    #[cold]
    pub fn push_bad_value(&mut self, text: &[u8]) -> Result<(), Box<BadValue>> {
        if !self.rules.bad_is_null {
            return Err(BadValue::new(text, &self.kind));
        }
        self.push_null();
        Ok(())
    }

    /// Adds a map's key, and says whether there was one: a map holds no NULL key.
    pub fn push_key(&mut self, text: &[u8]) -> Result<bool, Box<BadValue>> {
        let row = self.rows();
        self.push_text(text)?;
        let is_key = self.nulls.is_valid(row);
        if !is_key {
            self.truncate(row);
        }
        Ok(is_key)
    }

    #[inline]
    pub fn parts(&mut self) -> Parts<'_> {
        match (&mut self.values, &self.kind) {
            (Values::List { items, .. }, _) => Parts::List(items),
            (Values::Map { keys, values, .. }, _) => Parts::Map(keys, values),
            (Values::Struct(builders), ColumnType::Struct(members)) => {
                Parts::Struct(members, builders)
            }
            _ => Parts::Scalar,
        }
    }

    /// Adds a nested value, made of what its [`Self::parts`] were given since the last.
    #[inline]
    pub fn close_nested(&mut self) {
        self.nulls.append_non_null();
        self.values.end_entries();
    }

    /// Drops everything after the first `rows`, at every depth.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.nulls.truncate(rows);
        self.values.truncate(rows);
    }

    /// Takes the values out as a table's column.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let array = self.finish_nested()?;
        if self.kind.is_text() && self.exact_kind.is_none() {
            return Ok(cast(&array, &DataType::Utf8View)?);
        }
        Ok(array)
    }

    /// Takes the values out in the type that they have inside a list, a map or a struct.
    pub(super) fn finish_nested(&mut self) -> Result<ArrayRef> {
        let rows = self.rows();
        let nulls = std::mem::replace(&mut self.nulls, NullBufferBuilder::new(0)).finish();
        let array = self.values.finish(&self.kind, rows, nulls)?;
        match &self.exact_kind {
            Some(kind) => conform(&array, kind, &self.rules),
            None => Ok(array),
        }
    }
}
