//! Converts an array to the declared type, and refuses any value that would change.
//!
//! This file handles lists, maps, structs and dictionaries. [`super::conform_scalar`] has the rest.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;
use itertools::Itertools;
use mct_common::error::{Error, Result, bail, error};
use mct_common::types::ColumnType;

use super::ValueRules;
use super::arrow_types::{list_item, value_type};
use super::conform_scalar::conform_scalar;
use super::nested::null_key_error;
use crate::names::match_names;

/// Converts `array` to the Arrow type of a table's column of type `kind`.
///
/// A struct's fields match by name, and missing ones are NULL.
pub fn conform(array: &ArrayRef, kind: &ColumnType, rules: &Arc<ValueRules>) -> Result<ArrayRef> {
    let target = Target {
        kind,
        data_type: &kind.arrow(),
        rules,
    };
    target.conform(array)
}

/// What an array is converted to.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    /// The declared type, which may limit values more than `data_type` does.
    pub kind: &'a ColumnType,
    pub data_type: &'a DataType,
    pub rules: &'a Arc<ValueRules>,
}

impl Target<'_> {
    pub fn conform(self, array: &ArrayRef) -> Result<ArrayRef> {
        use DataType as A;
        let source = array.data_type();
        match self.kind {
            ColumnType::Varchar(_) | ColumnType::Char(_) if !source.is_nested() => {
                return conform_scalar(array, self);
            }
            // These may hold a VARCHAR, whose length has to be checked.
            ColumnType::Array(_) | ColumnType::Map(..) | ColumnType::Struct(_) => {}
            _ if source == self.data_type => return Ok(Arc::clone(array)),
            _ => {}
        }
        if array.logical_null_count() == array.len() {
            return Ok(new_null_array(self.data_type, array.len()));
        }
        if value_type(source) != source {
            return self.conform(&cast(array, value_type(source))?);
        }
        if let (Some(found), Some(item)) = (list_item(source), list_item(self.data_type)) {
            return self.list(&cast(array, &A::List(Arc::clone(found)))?, item);
        }
        match (source, self.data_type) {
            (_, A::Dictionary(..) | A::RunEndEncoded(..)) => {
                let data_type = value_type(self.data_type);
                self.change_layout(&Target { data_type, ..self }.conform(array)?)
            }
            (A::Map(..), A::Map(entries, is_sorted)) => {
                self.map(array.as_map(), entries, *is_sorted)
            }
            (A::Struct(_), A::Struct(fields)) => self.record(array.as_struct(), fields),
            _ if source.is_nested() || self.data_type.is_nested() => {
                let found = match ColumnType::from_arrow(source) {
                    Ok(kind) => kind.to_string(),
                    Err(_) => source.to_string(),
                };
                bail!(
                    BadData,
                    "the file holds {found}, which can't be read as {}",
                    self.kind
                )
            }
            _ => conform_scalar(array, self),
        }
    }

    /// Converts the child at `position`: a list's items, a map's keys or values, or a member.
    fn child(self, array: &ArrayRef, position: usize, field: &FieldRef) -> Result<ArrayRef> {
        let data_type = field.data_type();
        let kind = match self.kind {
            ColumnType::Array(item) => item,
            ColumnType::Map(key, value) => &**[key, value][position],
            ColumnType::Struct(members) => &members[position].kind,
            _ => &ColumnType::Arrow(data_type.clone()),
        };
        Target {
            kind,
            data_type,
            rules: self.rules,
        }
        .conform(array)
    }

    fn list(self, array: &ArrayRef, item: &FieldRef) -> Result<ArrayRef> {
        let list = array.as_list::<i32>();
        let items = self.child(list.values(), 0, item)?;
        // A list of fixed size has NULL items where it is NULL itself, whatever its item's type.
        let is_fixed = matches!(self.data_type, DataType::FixedSizeList(..));
        let item = item
            .as_ref()
            .clone()
            .with_nullable(item.is_nullable() || is_fixed);
        let list = ListArray::try_new(
            item.into(),
            list.offsets().clone(),
            items,
            list.nulls().cloned(),
        );
        self.change_layout(&list.map_err(|cause| self.mismatch(cause))?)
    }

    fn map(self, map: &MapArray, entries: &FieldRef, is_sorted: bool) -> Result<ArrayRef> {
        let pair = match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => pair,
            _ => bail!(Invalid, "a map needs a key and a value"),
        };
        let keys = self.child(map.keys(), 0, &pair[0])?;
        let values = self.child(map.values(), 1, &pair[1])?;
        if keys.null_count() > 0 {
            return Err(null_key_error());
        }
        let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)
            .map_err(|cause| self.mismatch(cause))?;
        let offsets = map.offsets().clone();
        let nulls = map.nulls().cloned();
        Ok(Arc::new(MapArray::try_new(
            Arc::clone(entries),
            offsets,
            pairs,
            nulls,
            is_sorted,
        )?))
    }

    fn record(self, record: &StructArray, fields: &Fields) -> Result<ArrayRef> {
        let declared = fields
            .iter()
            .map(|field| field.name().as_str())
            .collect_vec();
        let found = record.column_names();
        let sources = match_names(&declared, &found);
        let mut columns = Vec::new();
        for (position, field) in fields.iter().enumerate() {
            columns.push(match sources[position] {
                Some(source) => self
                    .child(record.column(source), position, field)
                    .map_err(|error| error.about(format!("field {}", field.name())))?,
                None => new_null_array(field.data_type(), record.len()),
            });
        }
        if self.rules.is_insert
            && let Some(unused) = (0..found.len()).find(|&source| !sources.contains(&Some(source)))
        {
            bail!(
                BadData,
                "{} has no field named {}",
                self.kind,
                found[unused]
            );
        }
        let nulls = record.nulls().cloned();
        let record = StructArray::try_new_with_length(fields.clone(), columns, nulls, record.len());
        Ok(Arc::new(record.map_err(|cause| self.mismatch(cause))?))
    }

    /// Casts an array whose values already have the right types.
    fn change_layout(self, array: &dyn Array) -> Result<ArrayRef> {
        let checked = CastOptions {
            safe: false,
            ..Default::default()
        };
        cast_with_options(array, self.data_type, &checked).map_err(|cause| self.mismatch(cause))
    }

    fn mismatch(self, cause: ArrowError) -> Error {
        error!(
            BadData,
            "the values don't fit the type {} ({cause})", self.kind
        )
    }
}
