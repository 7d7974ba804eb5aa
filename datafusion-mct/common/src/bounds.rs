//! Row counts, null counts, minimums and maximums of containers: row groups, files, chunks or copies.
//!
//! A bound may be loose, but is never wrong. A NULL count or bound is unknown, except that a
//! container with no values has no bounds. Floats are kept in the order of their bits, in which
//! a negative NaN is the least. Queries have [another order](crate::floats), and use the comparable bounds.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeStringArray, StringArray,
    StringViewArray, UInt32Array, make_comparator, new_null_array,
};
use datafusion::arrow::compute::{SortOptions, cast, concat, nullif, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{self, ScalarValue, Statistics};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::floats::comparable;
use crate::types::Column;

/// Longer strings are cut, to at most three bytes less than this.
const LONGEST_STRING: usize = 64;

/// One entry for each container.
#[derive(Debug, Clone)]
pub struct Bounds {
    pub rows: Int64Array,
    pub columns: BTreeMap<String, ColumnBounds>,
}

#[derive(Debug, Clone)]
pub struct ColumnBounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: Int64Array,
}

/// The bounds of one container, as they are stored in JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<String, ColumnSummary>,
}

/// Minimum, maximum and null count.
type ColumnSummary = (Option<String>, Option<String>, Option<i64>);

/// Whether a string bound is a value of the column rather than a cut one.
pub fn is_whole_string(bound: &str) -> bool {
    bound.len() < LONGEST_STRING - 3
}

impl ColumnBounds {
    pub fn unknown(data_type: &DataType, containers: usize) -> Self {
        let none = new_null_array(data_type, containers);
        Self {
            min: Arc::clone(&none),
            max: none,
            nulls: Int64Array::new_null(containers),
        }
    }

    /// The bounds of each run of rows.
    fn of_runs(values: &ArrayRef, runs: &[Range<usize>]) -> Result<Self> {
        let count_nulls = |run: &Range<usize>| {
            values.nulls().map_or(0, |nulls| {
                nulls.slice(run.start, run.len()).null_count() as i64
            })
        };
        let extreme = |largest| extremes(values, runs, largest, |_| false);
        Ok(Self {
            min: extreme(false)?,
            max: extreme(true)?,
            nulls: runs.iter().map(count_nulls).collect(),
        }
        .shortened())
    }

    /// The bounds of containers that each hold one value throughout, as a file does its partition's.
    pub fn of_constants(values: &ArrayRef, rows: &Int64Array) -> Result<Self> {
        let empty = rows.iter().map(|rows| Some(rows == Some(0))).collect();
        let bound = nullif(values, &empty)?;
        let nulls = rows
            .iter()
            .enumerate()
            .map(|(index, rows)| if values.is_null(index) { rows } else { Some(0) });
        Ok(Self {
            min: Arc::clone(&bound),
            max: bound,
            nulls: nulls.collect(),
        })
    }

    pub fn comparable_min(&self) -> Result<ArrayRef> {
        self.in_order_of_queries(&self.min)
    }

    pub fn comparable_max(&self) -> Result<ArrayRef> {
        self.in_order_of_queries(&self.max)
    }

    /// A minimum that is or may be NaN hides the least number, and belongs above the maximum. So then neither is known.
    fn in_order_of_queries(&self, bound: &ArrayRef) -> Result<ArrayRef> {
        if !bound.data_type().is_floating() {
            return Ok(Arc::clone(bound));
        }
        let min = cast(&self.min, &DataType::Float64)?;
        let is_unknown = min
            .as_primitive::<Float64Type>()
            .iter()
            .map(|min| Some(min.is_none_or(f64::is_nan)));
        Ok(nullif(&comparable(bound)?, &is_unknown.collect())?)
    }

    /// Cuts long strings, which also lets go of the buffers that they came from.
    pub fn shortened(self) -> Self {
        Self {
            min: shorten_all(&self.min, false),
            max: shorten_all(&self.max, true),
            nulls: self.nulls,
        }
    }

    fn map(&self, change: impl Fn(&dyn Array) -> Result<ArrayRef>) -> Result<Self> {
        let nulls = change(&self.nulls)?.as_primitive::<Int64Type>().clone();
        Ok(Self {
            min: change(&self.min)?,
            max: change(&self.max)?,
            nulls,
        })
    }
}

fn shorten_all(bounds: &ArrayRef, is_max: bool) -> ArrayRef {
    let cut = |text: Option<_>| shorten(text?, is_max);
    match bounds.data_type() {
        DataType::Utf8View => Arc::new(
            bounds
                .as_string_view()
                .iter()
                .map(cut)
                .collect::<StringViewArray>(),
        ),
        DataType::Utf8 => Arc::new(
            bounds
                .as_string::<i32>()
                .iter()
                .map(cut)
                .collect::<StringArray>(),
        ),
        DataType::LargeUtf8 => Arc::new(
            bounds
                .as_string::<i64>()
                .iter()
                .map(cut)
                .collect::<LargeStringArray>(),
        ),
        _ => Arc::clone(bounds),
    }
}

fn shorten(text: &str, is_max: bool) -> Option<Cow<'_, str>> {
    if text.len() <= LONGEST_STRING {
        return Some(text.into());
    }
    let (kept, rest) = text.split_at(text.floor_char_boundary(LONGEST_STRING));
    if is_max {
        (!rest.starts_with(char::MAX)).then(|| format!("{kept}{}", char::MAX).into())
    } else {
        Some(kept.into())
    }
}

/// The least or greatest value of each run. A NULL that `spoils` its run makes the result NULL; others are passed over.
fn extremes(
    values: &ArrayRef,
    runs: &[Range<usize>],
    largest: bool,
    spoils: impl Fn(usize) -> bool,
) -> Result<ArrayRef> {
    let compare = make_comparator(
        values,
        values,
        SortOptions {
            descending: largest,
            nulls_first: false,
        },
    )?;
    let nulls = values.nulls();
    let best = |run: &Range<usize>| {
        if nulls.is_some_and(|nulls| run.clone().any(|row| nulls.is_null(row) && spoils(row))) {
            return None;
        }
        run.clone()
            .min_by(|&a, &b| compare(a, b))
            .map(|row| row as u32)
    };
    Ok(take(
        values,
        &runs.iter().map(best).collect::<UInt32Array>(),
        None,
    )?)
}

fn sums(counts: &Int64Array, runs: &[Range<usize>]) -> Int64Array {
    let sum = |run: &Range<usize>| {
        run.clone()
            .map(|row| counts.is_valid(row).then(|| counts.value(row)))
            .sum::<Option<i64>>()
    };
    runs.iter().map(sum).collect()
}

impl Bounds {
    pub fn unknown(containers: usize) -> Self {
        Self {
            rows: Int64Array::new_null(containers),
            columns: BTreeMap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The bounds of each run of rows, in those of the columns that have an order.
    pub fn of_runs<'a>(
        columns: impl IntoIterator<Item = &'a Column>,
        values: &[ArrayRef],
        runs: &[Range<usize>],
    ) -> Result<Self> {
        let ordered = columns
            .into_iter()
            .zip(values)
            .filter(|(column, _)| column.kind.is_ordered());
        let columns = ordered
            .map(|(column, values)| Ok((column.name.clone(), ColumnBounds::of_runs(values, runs)?)))
            .collect::<Result<_>>()?;
        Ok(Self {
            rows: runs.iter().map(|run| run.len() as i64).collect(),
            columns,
        })
    }

    /// Whether nothing is unknown.
    pub fn is_complete(&self) -> bool {
        let known = |column: &ColumnBounds, row| {
            column.nulls.is_valid(row)
                && (column.nulls.value(row) == self.rows.value(row)
                    || (column.min.is_valid(row) && column.max.is_valid(row)))
        };
        self.rows.null_count() == 0
            && self
                .columns
                .values()
                .all(|column| (0..self.len()).all(|row| known(column, row)))
    }

    /// Applies one row-wise change, such as a filter, to every array.
    pub fn map(&self, change: impl Fn(&dyn Array) -> Result<ArrayRef>) -> Result<Self> {
        let columns = self
            .columns
            .iter()
            .map(|(name, column)| Ok((name.clone(), column.map(&change)?)))
            .collect::<Result<_>>()?;
        Ok(Self {
            rows: change(&self.rows)?.as_primitive::<Int64Type>().clone(),
            columns,
        })
    }

    /// One container for each run of containers.
    pub fn merge_runs(&self, runs: &[Range<usize>]) -> Result<Self> {
        let merge = |column: &ColumnBounds| {
            let may_hold_values = |row| {
                self.rows.is_null(row)
                    || column.nulls.is_null(row)
                    || self.rows.value(row) != column.nulls.value(row)
            };
            let (min, max) = (
                extremes(&column.min, runs, false, may_hold_values)?,
                extremes(&column.max, runs, true, may_hold_values)?,
            );
            Ok::<_, crate::error::Error>(ColumnBounds {
                min,
                max,
                nulls: sums(&column.nulls, runs),
            })
        };
        let columns = self
            .columns
            .iter()
            .map(|(name, column)| Ok((name.clone(), merge(column)?)))
            .collect::<Result<_>>()?;
        Ok(Self {
            rows: sums(&self.rows, runs),
            columns,
        })
    }

    /// All containers as one.
    pub fn merge(&self) -> Result<Self> {
        self.merge_runs(std::slice::from_ref(&(0..self.len())))
    }

    /// The containers of all parts. A column that a part lacks is unknown there.
    pub fn concat(parts: &[Self]) -> Result<Self> {
        let mut columns = BTreeMap::new();
        for (name, sample) in parts
            .iter()
            .flat_map(|part| &part.columns)
            .unique_by(|(name, _)| *name)
        {
            let of_part = |part: &Self| {
                part.columns
                    .get(name)
                    .cloned()
                    .unwrap_or_else(|| ColumnBounds::unknown(sample.min.data_type(), part.len()))
            };
            let pieces = parts.iter().map(of_part).collect_vec();
            let joined = |pick: fn(&ColumnBounds) -> &dyn Array| {
                concat(&pieces.iter().map(pick).collect_vec())
            };
            let nulls = pieces.iter().flat_map(|piece| piece.nulls.iter()).collect();
            columns.insert(
                name.clone(),
                ColumnBounds {
                    min: joined(|piece| &piece.min)?,
                    max: joined(|piece| &piece.max)?,
                    nulls,
                },
            );
        }
        Ok(Self {
            rows: parts.iter().flat_map(|part| part.rows.iter()).collect(),
            columns,
        })
    }

    pub fn summary(&self) -> Result<Summary> {
        let whole = self.merge()?;
        let text = |bound: &ArrayRef| -> Result<Option<String>> {
            let text = cast(
                &cast(bound, &stored_type(bound.data_type()))?,
                &DataType::Utf8,
            )?;
            // Text would lose a NaN's sign, which decides its place in the order.
            let is_nan = |text: &&str| bound.data_type().is_floating() && *text == "NaN";
            Ok(text
                .as_string::<i32>()
                .iter()
                .next()
                .flatten()
                .filter(|text| !is_nan(text))
                .map(Into::into))
        };
        let mut columns = BTreeMap::new();
        for (name, column) in &whole.columns {
            columns.insert(
                name.clone(),
                (
                    text(&column.min)?,
                    text(&column.max)?,
                    column.nulls.iter().next().flatten(),
                ),
            );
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
            let data_type = column.kind.arrow();
            let typed =
                |texts: StringArray| cast(&cast(&texts, &stored_type(&data_type))?, &data_type);
            let min = typed(
                entries
                    .iter()
                    .map(|entry| entry.and_then(|entry| entry.0.as_deref()))
                    .collect(),
            )?;
            let max = typed(
                entries
                    .iter()
                    .map(|entry| entry.and_then(|entry| entry.1.as_deref()))
                    .collect(),
            )?;
            let nulls = entries
                .iter()
                .map(|entry| entry.and_then(|entry| entry.2))
                .collect();
            columns.insert(column.name.clone(), ColumnBounds { min, max, nulls });
        }
        Ok(Self {
            rows: summaries.iter().map(|summary| summary.rows).collect(),
            columns,
        })
    }
}

/// Dates and times are stored as numbers, which round-trip at any year.
fn stored_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Date32 => DataType::Int32,
        DataType::Timestamp(..) => DataType::Int64,
        other => other.clone(),
    }
}

/// The statistics of one partition of a source whose partitions get about even shares, or of all.
pub fn statistics_of_partition(
    whole: &Arc<Statistics>,
    partition: Option<usize>,
    partitions: usize,
) -> Arc<Statistics> {
    if partition.is_none() || partitions == 1 {
        return Arc::clone(whole);
    }
    let mut share = Statistics::clone(whole).to_inexact();
    share.num_rows = share.num_rows.map(|rows| rows.div_ceil(partitions));
    share.total_byte_size = share.total_byte_size.map(|bytes| bytes / partitions);
    Arc::new(share)
}

impl PruningStatistics for Bounds {
    fn min_values(&self, column: &common::Column) -> Option<ArrayRef> {
        self.columns.get(&column.name)?.comparable_min().ok()
    }

    fn max_values(&self, column: &common::Column) -> Option<ArrayRef> {
        self.columns.get(&column.name)?.comparable_max().ok()
    }

    fn num_containers(&self) -> usize {
        self.len()
    }

    fn null_counts(&self, column: &common::Column) -> Option<ArrayRef> {
        cast(&self.columns.get(&column.name)?.nulls, &DataType::UInt64).ok()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        cast(&self.rows, &DataType::UInt64).ok()
    }

    fn contained(&self, _: &common::Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
