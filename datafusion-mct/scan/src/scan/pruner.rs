//! Decides which chunks, files, row groups and pages a scan's predicates rule out.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{and, cast};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{ScalarFunctionExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::Result;
use mct_common::floats::COMPARABLE;
use mct_common::predicates::{comparable_rows, true_rows};
use mct_formats::ValueTests;
use mct_manifest::cache::{Chunk, Manifest};

use super::Size;
use super::fetcher::FEW_FILES;
use super::filter::{FileFilter, Predicate, current_form, may_test_rows};
use crate::dataset::Dataset;

/// The most values of an IN list that bounds are tested against. The work grows with its square.
const LONG_LIST: usize = 200;
/// The same for a join's keys. Testing bounds against each of many takes milliseconds, which only
/// many files to skip can repay.
const SHORT_LIST: usize = 8;

/// A [`FileFilter`]'s predicates as they stood at one moment, ready to be tested.
///
/// A *container* is anything that has [`Bounds`]. The `keep_by` methods answer for each one.
#[derive(Debug)]
pub struct Pruner {
    /// The filter's `FileFilter::generation` at that moment.
    pub generation: u64,
    exact: Vec<Predicate>,
    /// The hints on partition keys alone.
    key_hints: Vec<Predicate>,
    /// `exact` and `key_hints`, as a test of bounds.
    keys_by_bounds: Option<Arc<PruningPredicate>>,
    /// The other hints, as a test of bounds.
    data_by_bounds: Option<Arc<PruningPredicate>>,
    /// The columns that each of those two tests needs.
    key_columns: Vec<String>,
    data_columns: Vec<String>,
    /// The parts of the predicates that test one column, by its name.
    value_tests: HashMap<String, Vec<Predicate>>,
}

impl Pruner {
    /// `size` is how much there is to prune, which decides how much effort that is worth.
    pub(super) fn new(filter: &FileFilter, size: Size) -> Result<Self> {
        let generation = filter.generation();
        let current: Vec<Predicate> = filter
            .hints
            .iter()
            .map(|hint| current_form(hint, filter.is_guarded))
            .try_collect()?;
        let mut key_hints = Vec::new();
        let mut data_hints = Vec::new();
        for hint in current.iter().flat_map(split_conjunction) {
            if filter.keys_needed(hint).is_some() {
                key_hints.push(Arc::clone(hint));
            } else {
                data_hints.push(Arc::clone(hint));
            }
        }
        let on_keys = [&filter.exact[..], &key_hints].concat();

        let is_static = generation == 0;
        let max_key_list = if is_static { LONG_LIST } else { SHORT_LIST };
        let max_data_list = if is_static || size.files > FEW_FILES {
            LONG_LIST
        } else {
            SHORT_LIST
        };
        Ok(Self {
            generation,
            exact: filter.exact.clone(),
            key_hints,
            key_columns: column_names(&on_keys),
            data_columns: column_names(&data_hints),
            keys_by_bounds: bounds_test(on_keys, &filter.schema, max_key_list),
            data_by_bounds: bounds_test(data_hints, &filter.schema, max_data_list),
            value_tests: value_tests(filter, &current),
        })
    }

    /// The columns whose bounds can rule files out.
    pub fn statistics_columns(&self) -> &[String] {
        if self.data_by_bounds.is_some() {
            &self.data_columns
        } else {
            &[]
        }
    }

    /// Whether any predicate is on partition keys alone.
    pub fn tests_partitions(&self) -> bool {
        !self.exact.is_empty() || !self.key_hints.is_empty()
    }

    /// The columns of [`Self::statistics_columns`] and the partition keys, for containers that span
    /// partitions.
    pub fn all_columns(&self) -> impl Iterator<Item = &str> {
        self.key_columns
            .iter()
            .chain(self.statistics_columns())
            .map(String::as_str)
    }

    /// The summaries of chunks, in the columns that this tests.
    pub fn chunk_bounds(
        &self,
        dataset: &Dataset,
        manifest: &Manifest,
        chunks: &[Arc<Chunk>],
    ) -> Result<Bounds> {
        manifest.summaries(chunks, dataset.columns_named(self.all_columns()))
    }

    /// Which rows of partition values are wanted. A predicate on a key that the batch lacks rules
    /// nothing out.
    pub fn keep_partitions(&self, values: &RecordBatch) -> Result<BooleanArray> {
        let mut keep = BooleanArray::from(vec![true; values.num_rows()]);
        for predicate in &self.exact {
            let Ok(predicate) = reassign_expr_columns(Arc::clone(predicate), values.schema_ref())
            else {
                continue;
            };
            let values = comparable_rows(values, &predicate)?;
            // As in a conjunction, a row that one predicate rejects can't make the next one fail.
            let outcome = predicate.evaluate_selection(&values, &keep)?;
            let outcome = cast(&outcome.into_array(values.num_rows())?, &DataType::Boolean)?;
            keep = outcome
                .as_boolean()
                .iter()
                .zip(keep.values())
                .map(|(passes, kept)| Some(kept && passes == Some(true)))
                .collect();
        }
        // A hint is checked again above the scan, so one that fails here is only passed over.
        for hint in &self.key_hints {
            if let Some(passes) = passing_rows(hint, values) {
                keep = and(&keep, &passes.into())?;
            }
        }
        Ok(keep)
    }

    /// Which containers may hold a wanted partition.
    pub fn keep_by_key_bounds(&self, bounds: &Bounds) -> Vec<bool> {
        keep_by(self.keys_by_bounds.as_deref(), bounds)
    }

    /// Which containers may hold a wanted row. One that is known to be empty doesn't.
    pub fn keep_by_statistics(&self, bounds: &Bounds) -> Vec<bool> {
        let mut keep = keep_by(self.data_by_bounds.as_deref(), bounds);
        for (keep, rows) in keep.iter_mut().zip(&bounds.rows) {
            *keep &= rows != Some(0);
        }
        keep
    }

    /// Which containers may hold a wanted row of a wanted partition.
    pub fn keep_by_both(&self, bounds: &Bounds) -> Vec<bool> {
        let mut keep = self.keep_by_key_bounds(bounds);
        for (keep, may_match) in keep.iter_mut().zip(self.keep_by_statistics(bounds)) {
            *keep &= may_match;
        }
        keep
    }
}

impl ValueTests for Pruner {
    fn covers(&self, column: &str) -> bool {
        self.value_tests.contains_key(column)
    }

    /// Each predicate is checked again on the rows, so one that fails here is only passed over.
    fn passes(&self, column: &str, values: ArrayRef) -> Option<BooleanBuffer> {
        let values = RecordBatch::try_from_iter_with_nullable([(column, values, true)]).ok()?;
        let tests = self.value_tests.get(column)?;
        tests
            .iter()
            .filter_map(|test| passing_rows(test, &values))
            .reduce(|a, b| &a & &b)
    }
}

/// The parts of the predicates that test one column, by its name. `current` holds the current form
/// of each of the filter's hints.
fn value_tests(filter: &FileFilter, current: &[Predicate]) -> HashMap<String, Vec<Predicate>> {
    let hints = filter
        .hints
        .iter()
        .zip(current)
        .filter(|(hint, _)| may_test_rows(hint, &filter.schema))
        .map(|(_, current)| current);
    let mut tests: HashMap<String, Vec<Predicate>> = HashMap::new();
    for test in hints.chain(&filter.exact).flat_map(split_conjunction) {
        if let Ok(column) = collect_columns(test).into_iter().exactly_one() {
            tests
                .entry(column.name().to_owned())
                .or_default()
                .push(Arc::clone(test));
        }
    }
    tests
}

fn column_names(predicates: &[Predicate]) -> Vec<String> {
    predicates
        .iter()
        .flat_map(collect_columns)
        .map(|column| column.name().to_owned())
        .unique()
        .collect()
}

/// All the predicates as one test of bounds. `None` if it could rule nothing out.
fn bounds_test(
    predicates: Vec<Predicate>,
    schema: &SchemaRef,
    max_in_list: usize,
) -> Option<Arc<PruningPredicate>> {
    let predicate = on_bare_columns(conjunction_opt(predicates)?);
    PruningPredicateBuilder::new()
        .with_file_schema(Arc::clone(schema))
        .with_max_in_list_size(max_in_list)
        .build(predicate)
}

/// The predicate without the calls of [`COMPARABLE`] on its columns, whose bounds are comparable
/// already.
fn on_bare_columns(predicate: Predicate) -> Predicate {
    let unwrap = |expr: Predicate| {
        if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>()
            && call.name() == COMPARABLE
            && call.args()[0].is::<Column>()
        {
            return Ok(Transformed::yes(Arc::clone(&call.args()[0])));
        }
        Ok(Transformed::no(expr))
    };
    match Arc::clone(&predicate).transform_up(unwrap) {
        Ok(unwrapped) => unwrapped.data,
        Err(_) => predicate,
    }
}

/// The rows for which a predicate is true. `None` if it fails, or needs a column that they lack.
fn passing_rows(predicate: &Predicate, rows: &RecordBatch) -> Option<BooleanBuffer> {
    let predicate = reassign_expr_columns(Arc::clone(predicate), rows.schema_ref()).ok()?;
    true_rows(&predicate, rows)
}

/// Which containers pass a test. All do if there is no test, or if it fails.
fn keep_by(test: Option<&PruningPredicate>, bounds: &Bounds) -> Vec<bool> {
    if let Some(test) = test
        && !bounds.columns.is_empty()
        && let Ok(keep) = test.prune(bounds)
    {
        return keep;
    }
    vec![true; bounds.len()]
}
