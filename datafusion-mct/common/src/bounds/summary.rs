//! The bounds of one container as text, which is how a manifest's log stores them.

use std::collections::BTreeMap;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Bounds, ColumnBounds};
use crate::error::Result;
use crate::types::Column;

/// The bounds of one container, as they are stored in JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<String, ColumnSummary>,
}

/// Minimum, maximum and null count. It is a tuple because it is stored as a JSON array.
type ColumnSummary = (Option<String>, Option<String>, Option<i64>);

impl Bounds {
    /// The bounds of all containers together.
    pub fn summary(&self) -> Result<Summary> {
        let whole = self.merge()?;
        let mut columns = BTreeMap::new();
        for (name, column) in &whole.columns {
            let min = to_text(&column.min)?;
            let max = to_text(&column.max)?;
            let nulls = column.nulls.iter().next().flatten();
            columns.insert(name.clone(), (min, max, nulls));
        }
        Ok(Summary {
            rows: whole.rows.iter().next().flatten(),
            columns,
        })
    }

    /// One container for each summary, with the bounds of the given columns.
    pub fn of_summaries<'a>(
        summaries: &[&Summary],
        wanted: impl IntoIterator<Item = &'a Column>,
    ) -> Result<Self> {
        let mut columns = BTreeMap::new();
        for column in wanted {
            let entries = summaries
                .iter()
                .map(|summary| summary.columns.get(&column.name))
                .collect_vec();
            if entries.iter().all(Option::is_none) {
                continue;
            }
            let entries = entries
                .iter()
                .map(|entry| entry.unwrap_or(&(None, None, None)));
            let mins = entries.clone().map(|(min, _, _)| min.as_deref());
            let maxes = entries.clone().map(|(_, max, _)| max.as_deref());
            let data_type = column.kind.arrow();
            let bounds = ColumnBounds {
                min: from_text(&mins.collect(), &data_type)?,
                max: from_text(&maxes.collect(), &data_type)?,
                nulls: entries.map(|(_, _, nulls)| *nulls).collect(),
            };
            columns.insert(column.name.clone(), bounds);
        }
        Ok(Self {
            rows: summaries.iter().map(|summary| summary.rows).collect(),
            columns,
        })
    }
}

/// The text of an array's one bound.
fn to_text(bound: &ArrayRef) -> Result<Option<String>> {
    let stored = cast(bound, &stored_type(bound.data_type()))?;
    let texts = cast(&stored, &DataType::Utf8)?;
    let text = texts.as_string::<i32>().iter().next().flatten();
    // Text would lose a NaN's sign, which decides its place in the order.
    if bound.data_type().is_floating() && text == Some("NaN") {
        return Ok(None);
    }
    Ok(text.map(String::from))
}

fn from_text(texts: &StringArray, data_type: &DataType) -> Result<ArrayRef> {
    let stored = cast(texts, &stored_type(data_type))?;
    Ok(cast(&stored, data_type)?)
}

/// Dates and times are stored as numbers, which round-trip at any year.
fn stored_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Date32 => DataType::Int32,
        DataType::Timestamp(..) => DataType::Int64,
        other => other.clone(),
    }
}
