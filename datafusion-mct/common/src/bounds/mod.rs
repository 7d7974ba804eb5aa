//! Row counts, null counts, minimums and maximums of containers: row groups, files, chunks or
//! copies.
//!
//! A bound may be loose, but is never wrong. A NULL count or bound is unknown, except that a
//! container with no values has no bounds. Floats are kept in the order of their bits, in which
//! a negative NaN is the least. Queries have [another order](crate::floats), and use the comparable
//! bounds.

mod strings;
mod summary;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array, make_comparator,
    new_null_array,
};
use datafusion::arrow::compute::{SortOptions, cast, concat, nullif, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{self, ScalarValue, Statistics};
use itertools::Itertools;

pub use self::strings::is_whole_string;
use self::strings::shorten_all;
pub use self::summary::Summary;
use crate::error::Result;
use crate::floats::comparable;
use crate::types::Column;

/// Which of a column's two bounds.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

/// What is known of some containers. Each array has one entry for each container.
#[derive(Debug, Clone)]
pub struct Bounds {
    pub rows: Int64Array,
    pub columns: BTreeMap<String, ColumnBounds>,
}

/// What is known of one column in each container.
#[derive(Debug, Clone)]
pub struct ColumnBounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: Int64Array,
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
        let bounds = Self {
            min: extremes(values, runs, Side::Min, |_| false)?,
            max: extremes(values, runs, Side::Max, |_| false)?,
            nulls: runs.iter().map(count_nulls).collect(),
        };
        Ok(bounds.shortened())
    }

    /// The bounds of containers that each hold one value throughout, as a file does its
    /// partition's.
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

    /// The minimums, in the order in which queries compare floats.
    pub fn comparable_min(&self) -> Result<ArrayRef> {
        self.in_order_of_queries(&self.min)
    }

    /// The maximums, in the order in which queries compare floats.
    pub fn comparable_max(&self) -> Result<ArrayRef> {
        self.in_order_of_queries(&self.max)
    }

    /// A minimum that is or may be NaN hides the least number, and belongs above the maximum. So
    /// then neither is known.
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
            min: shorten_all(&self.min, Side::Min),
            max: shorten_all(&self.max, Side::Max),
            nulls: self.nulls,
        }
    }

    /// Whether the null count of a container with this many rows is known, and the bounds too
    /// unless it has no values.
    fn is_known(&self, container: usize, rows: i64) -> bool {
        let has_bounds = self.min.is_valid(container) && self.max.is_valid(container);
        self.nulls.is_valid(container) && (has_bounds || self.nulls.value(container) == rows)
    }

    /// One container for each run of containers, which have these row counts.
    fn merge_runs(&self, rows: &Int64Array, runs: &[Range<usize>]) -> Result<Self> {
        // A missing bound makes the run's unknown, unless its container is known to have no values.
        let may_hold_values = |container| {
            rows.is_null(container)
                || self.nulls.is_null(container)
                || rows.value(container) != self.nulls.value(container)
        };
        Ok(Self {
            min: extremes(&self.min, runs, Side::Min, may_hold_values)?,
            max: extremes(&self.max, runs, Side::Max, may_hold_values)?,
            nulls: sums(&self.nulls, runs),
        })
    }

    fn concat(pieces: &[Self]) -> Result<Self> {
        let mins = pieces.iter().map(|piece| &*piece.min).collect_vec();
        let maxes = pieces.iter().map(|piece| &*piece.max).collect_vec();
        Ok(Self {
            min: concat(&mins)?,
            max: concat(&maxes)?,
            nulls: pieces.iter().flat_map(|piece| piece.nulls.iter()).collect(),
        })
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

/// The least or greatest value of each run. A NULL for which `is_unknown` holds makes its run's
/// result NULL. Other NULLs are passed over.
fn extremes(
    values: &ArrayRef,
    runs: &[Range<usize>],
    side: Side,
    is_unknown: impl Fn(usize) -> bool,
) -> Result<ArrayRef> {
    let order = SortOptions {
        descending: side == Side::Max,
        nulls_first: false,
    };
    let compare = make_comparator(values, values, order)?;
    let nulls = values.nulls();
    let best = |run: &Range<usize>| {
        if nulls.is_some_and(|nulls| run.clone().any(|row| nulls.is_null(row) && is_unknown(row))) {
            return None;
        }
        run.clone()
            .min_by(|&a, &b| compare(a, b))
            .map(|row| row as u32)
    };
    let rows: UInt32Array = runs.iter().map(best).collect();
    Ok(take(values, &rows, None)?)
}

/// The sum of each run, or NULL if any of its counts is.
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

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The bounds of each run of rows, in those of the columns that have an order.
    pub fn of_runs<'a>(
        columns: impl IntoIterator<Item = &'a Column>,
        values: &[ArrayRef],
        runs: &[Range<usize>],
    ) -> Result<Self> {
        let mut bounds = BTreeMap::new();
        for (column, values) in columns.into_iter().zip(values) {
            if column.kind.is_ordered() {
                bounds.insert(column.name.clone(), ColumnBounds::of_runs(values, runs)?);
            }
        }
        Ok(Self {
            rows: runs.iter().map(|run| run.len() as i64).collect(),
            columns: bounds,
        })
    }

    /// Whether nothing is unknown.
    pub fn is_complete(&self) -> bool {
        let is_known = |column: &ColumnBounds| {
            (0..self.len()).all(|container| column.is_known(container, self.rows.value(container)))
        };
        self.rows.null_count() == 0 && self.columns.values().all(is_known)
    }

    /// Applies one row-wise change, such as a filter, to every array.
    pub fn map(&self, change: impl Fn(&dyn Array) -> Result<ArrayRef>) -> Result<Self> {
        let mut columns = BTreeMap::new();
        for (name, column) in &self.columns {
            columns.insert(name.clone(), column.map(&change)?);
        }
        Ok(Self {
            rows: change(&self.rows)?.as_primitive::<Int64Type>().clone(),
            columns,
        })
    }

    /// One container for each run of containers.
    pub fn merge_runs(&self, runs: &[Range<usize>]) -> Result<Self> {
        let mut columns = BTreeMap::new();
        for (name, column) in &self.columns {
            columns.insert(name.clone(), column.merge_runs(&self.rows, runs)?);
        }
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
        let all_columns = parts.iter().flat_map(|part| &part.columns);
        for (name, sample) in all_columns.unique_by(|(name, _)| *name) {
            let of_part = |part: &Self| match part.columns.get(name) {
                Some(column) => column.clone(),
                None => ColumnBounds::unknown(sample.min.data_type(), part.len()),
            };
            let pieces = parts.iter().map(of_part).collect_vec();
            columns.insert(name.clone(), ColumnBounds::concat(&pieces)?);
        }
        Ok(Self {
            rows: parts.iter().flat_map(|part| part.rows.iter()).collect(),
            columns,
        })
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
