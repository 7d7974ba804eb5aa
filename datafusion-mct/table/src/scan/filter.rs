//! Decides which chunks, files and row groups a scan's predicates rule out.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{and, cast};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{
    PhysicalExpr, ScalarFunctionExpr, conjunction_opt, expressions, split_conjunction,
};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::Result;
use mct_common::floats::COMPARABLE;
use mct_common::predicates::{comparable_rows, true_rows};
use mct_formats::ValueTests;
use mct_manifest::cache::{Chunk, Manifest};
use mct_manifest::layout::Scope;

use super::Size;
use super::fetcher::FEW_FILES;
use crate::dataset::Dataset;

/// The most values of an IN list that bounds are tested against. The work grows with its square.
const LONG_LIST: usize = 200;
const SHORT_LIST: usize = 8;

type Predicate = Arc<dyn PhysicalExpr>;

/// Predicates on the table's schema.
#[derive(Debug, Clone)]
pub struct FileFilter {
    schema: SchemaRef,
    data_columns: usize,
    /// On partition keys alone. The scan returns no row that fails these.
    pub exact: Vec<Predicate>,
    /// The scan may skip what fails these. Dynamic ones tighten while it runs.
    pub hints: Vec<Predicate>,
    /// Whether the plan above the scan has the planner's guards. Without them, some hints can't be trusted.
    pub is_guarded: bool,
}

impl FileFilter {
    pub fn none(dataset: &Dataset) -> Self {
        Self {
            schema: Arc::clone(&dataset.schema),
            data_columns: dataset.definition.columns.len(),
            exact: Vec::new(),
            hints: Vec::new(),
            is_guarded: true,
        }
    }

    /// The files of the partitions whose keys, by position in the table's schema, have these values.
    pub fn of_partitions(dataset: &Dataset, values: &[(usize, ScalarValue)]) -> Self {
        let equals = |(index, value): &(usize, ScalarValue)| -> Predicate {
            let name = dataset.schema.field(*index).name();
            let column = Arc::new(expressions::Column::new(name, *index));
            if value.is_null() {
                Arc::new(expressions::IsNullExpr::new(column))
            } else {
                Arc::new(expressions::BinaryExpr::new(
                    column,
                    Operator::Eq,
                    expressions::lit(value.clone()),
                ))
            }
        };
        Self {
            exact: values.iter().map(equals).collect(),
            ..Self::none(dataset)
        }
    }

    /// The files that pass any of several [`Self::of_partitions`], which all name the same keys.
    ///
    /// Each key is tested by itself, so that a listing can rule out folders level by level. That admits a few more.
    pub fn of_any_partition(dataset: &Dataset, partitions: &[Vec<(usize, ScalarValue)>]) -> Self {
        let either = |a, b| Arc::new(expressions::BinaryExpr::new(a, Operator::Or, b)) as Predicate;
        let of_key = |key: usize| {
            let values = partitions
                .iter()
                .map(|values| values[key].clone())
                .unique()
                .collect_vec();
            Self::of_partitions(dataset, &values)
                .exact
                .into_iter()
                .tree_reduce(either)
        };
        let keys = partitions.first().map_or(0, Vec::len);
        Self {
            exact: (0..keys).filter_map(of_key).collect(),
            ..Self::none(dataset)
        }
    }

    /// Adds a filter of a query. One on partition keys is left to the scan alone, even once it has become a constant.
    pub fn add(&mut self, predicate: Predicate) {
        if self.keys_needed(&predicate).is_some() {
            self.exact.push(predicate)
        } else {
            self.add_hint(predicate)
        }
    }

    /// Adds a predicate that is tested again above the scan.
    pub fn add_hint(&mut self, hint: Predicate) {
        // DataFusion by itself orders NaN and -0.0 in another way than the scan does.
        let may_disagree = !self.is_guarded && tests_floats(&hint, &self.schema);
        if !may_disagree && !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
    }

    /// What a listing must cover.
    pub fn scope(&self) -> Result<Scope> {
        let Some(depth) = self
            .exact
            .iter()
            .filter_map(|predicate| self.keys_needed(predicate))
            .max()
        else {
            return Ok(Scope::default());
        };
        let pruner = Self {
            hints: Vec::new(),
            ..self.clone()
        }
        .pruner()?;
        Ok(Scope {
            partitions: Some((
                depth,
                Arc::new(move |values| pruner.keep_partitions(values)),
            )),
            ..Scope::default()
        })
    }

    /// Changes when a dynamic filter does.
    pub fn generation(&self) -> u64 {
        self.hints
            .iter()
            .map(snapshot_generation)
            .fold(0, u64::wrapping_add)
    }

    /// The last partition key that a predicate on those keys alone needs, counting from 1.
    fn keys_needed(&self, predicate: &Predicate) -> Option<usize> {
        let columns = collect_columns(predicate);
        columns.iter().try_fold(0, |last, column| {
            Some(last.max(column.index().checked_sub(self.data_columns)? + 1))
        })
    }

    /// The predicates as they stand now.
    pub fn pruner(&self) -> Result<Pruner> {
        self.pruner_for(Size::default())
    }

    /// Testing bounds against each of a join's keys takes milliseconds, which only many files to skip can repay.
    pub fn pruner_for(&self, size: Size) -> Result<Pruner> {
        let generation = self.generation();
        let snapshot = |hint| current_form(hint, self.is_guarded);
        let current: Vec<Predicate> = self.hints.iter().map(snapshot).try_collect()?;
        let of_rows = self
            .hints
            .iter()
            .zip(&current)
            .filter(|(hint, _)| may_test_rows(hint, &self.schema));
        let of_rows = of_rows
            .map(|(_, current)| current)
            .chain(&self.exact)
            .flat_map(split_conjunction);
        let of_column = |test: &Predicate| {
            Some((
                collect_columns(test)
                    .iter()
                    .exactly_one()
                    .ok()?
                    .name()
                    .to_owned(),
                Arc::clone(test),
            ))
        };
        let value_tests = of_rows.filter_map(of_column).into_group_map();
        let (on_keys, on_data): (Vec<_>, Vec<_>) = current
            .iter()
            .flat_map(split_conjunction)
            .cloned()
            .partition(|hint| self.keys_needed(hint).is_some());
        let by_bounds = |predicates: Vec<Predicate>, longest_list| {
            let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema));
            builder
                .with_max_in_list_size(longest_list)
                .build(on_bare_columns(conjunction_opt(predicates)?))
        };
        let columns = |predicates: &[Predicate]| {
            predicates
                .iter()
                .flat_map(collect_columns)
                .map(|column| column.name().to_owned())
                .unique()
                .collect()
        };
        let all_on_keys = [&self.exact[..], &on_keys].concat();
        Ok(Pruner {
            generation,
            exact: self.exact.clone(),
            key_columns: columns(&all_on_keys),
            data_columns: columns(&on_data),
            keys_by_bounds: by_bounds(
                all_on_keys,
                if generation == 0 {
                    LONG_LIST
                } else {
                    SHORT_LIST
                },
            ),
            data_by_bounds: by_bounds(
                on_data,
                if generation == 0 || size.files > FEW_FILES {
                    LONG_LIST
                } else {
                    SHORT_LIST
                },
            ),
            key_hints: on_keys,
            value_tests,
        })
    }
}

#[derive(Debug)]
pub struct Pruner {
    pub generation: u64,
    exact: Vec<Predicate>,
    key_hints: Vec<Predicate>,
    keys_by_bounds: Option<Arc<PruningPredicate>>,
    data_by_bounds: Option<Arc<PruningPredicate>>,
    key_columns: Vec<String>,
    data_columns: Vec<String>,
    /// The parts of the predicates that test one column, by its name.
    value_tests: HashMap<String, Vec<Predicate>>,
}

fn tests_floats(predicate: &Predicate, schema: &Schema) -> bool {
    let is_float = |name: &str| {
        schema
            .field_with_name(name)
            .is_ok_and(|field| field.data_type().is_floating())
    };
    collect_columns(predicate)
        .iter()
        .any(|column| is_float(column.name()))
}

/// A join's bounds and its keys need not agree on NaN and -0.0.
pub(super) fn may_test_rows(hint: &Predicate, schema: &Schema) -> bool {
    snapshot_generation(hint) == 0 || !tests_floats(hint, schema)
}

/// What a hint says now.
///
/// DataFusion's dynamic filter for several MINs and MAXes leaves out rows that some of them need. The guards turn
/// it off. Without them it is known only by its shape, so all dynamic filters of that shape are passed over.
pub(super) fn current_form(hint: &Predicate, is_guarded: bool) -> Result<Predicate> {
    let current = snapshot_physical_expr(Arc::clone(hint))?;
    let is_suspect =
        !is_guarded && snapshot_generation(hint) != 0 && has_only_strict_bounds(&current);
    Ok(if is_suspect {
        expressions::lit(true)
    } else {
        current
    })
}

/// Whether it is of the form `a < x OR b > y`.
fn has_only_strict_bounds(predicate: &Predicate) -> bool {
    let Some(binary) = predicate.downcast_ref::<expressions::BinaryExpr>() else {
        return false;
    };
    match binary.op() {
        Operator::Lt | Operator::Gt => true,
        Operator::Or => {
            has_only_strict_bounds(binary.left()) && has_only_strict_bounds(binary.right())
        }
        _ => false,
    }
}

/// The rows for which a predicate is true. `None` if it fails, or needs a column that they lack.
fn passing(predicate: &Predicate, rows: &RecordBatch) -> Option<BooleanBuffer> {
    true_rows(
        &reassign_expr_columns(Arc::clone(predicate), rows.schema_ref()).ok()?,
        rows,
    )
}

/// The predicate on columns as they are, whose bounds are comparable already.
fn on_bare_columns(predicate: Predicate) -> Predicate {
    let unwrap = |expr: Predicate| {
        let call = expr
            .downcast_ref::<ScalarFunctionExpr>()
            .filter(|call| call.name() == COMPARABLE);
        Ok(
            match call
                .map(|call| &call.args()[0])
                .filter(|value| value.is::<expressions::Column>())
            {
                Some(column) => Transformed::yes(Arc::clone(column)),
                None => Transformed::no(expr),
            },
        )
    };
    Arc::clone(&predicate)
        .transform_up(unwrap)
        .map_or(predicate, |unwrapped| unwrapped.data)
}

impl ValueTests for Pruner {
    fn covers(&self, column: &str) -> bool {
        self.value_tests.contains_key(column)
    }

    /// Each predicate is checked again on the rows, so one that fails here is only passed over.
    fn passes(&self, column: &str, values: ArrayRef) -> Option<BooleanBuffer> {
        let values = RecordBatch::try_from_iter_with_nullable([(column, values, true)]).ok()?;
        self.value_tests
            .get(column)?
            .iter()
            .filter_map(|test| passing(test, &values))
            .reduce(|a, b| &a & &b)
    }
}

impl Pruner {
    /// The columns whose bounds can rule files out.
    pub fn statistics_columns(&self) -> &[String] {
        if self.data_by_bounds.is_some() {
            &self.data_columns
        } else {
            &[]
        }
    }

    pub fn tests_partitions(&self) -> bool {
        !self.exact.is_empty() || !self.key_hints.is_empty()
    }

    /// The columns of [`Self::statistics_columns`] and the partition keys, for containers that span partitions.
    pub fn all_columns(&self) -> impl Iterator<Item = &str> {
        self.key_columns
            .iter()
            .chain(self.statistics_columns())
            .map(String::as_str)
    }

    /// Which rows of partition values are wanted. A predicate on a key that the batch lacks rules nothing out.
    pub fn keep_partitions(&self, values: &RecordBatch) -> Result<BooleanArray> {
        let mut keep = BooleanArray::from(vec![true; values.num_rows()]);
        for predicate in &self.exact {
            // As in a conjunction, a row that one predicate rejects can't make the next one fail.
            let Ok(predicate) = reassign_expr_columns(Arc::clone(predicate), values.schema_ref())
            else {
                continue;
            };
            let values = &comparable_rows(values, &predicate)?;
            let outcome = cast(
                &predicate
                    .evaluate_selection(values, &keep)?
                    .into_array(values.num_rows())?,
                &DataType::Boolean,
            )?;
            keep = outcome
                .as_boolean()
                .iter()
                .zip(keep.values())
                .map(|(passes, kept)| Some(kept && passes == Some(true)))
                .collect();
        }
        // A hint is checked again above the scan, so one that fails here is only passed over.
        for passes in self
            .key_hints
            .iter()
            .filter_map(|hint| passing(hint, values))
        {
            keep = and(&keep, &passes.into())?;
        }
        Ok(keep)
    }

    /// Which containers may hold a wanted partition.
    pub fn keep_by_key_bounds(&self, bounds: &Bounds) -> Vec<bool> {
        keep_by(self.keys_by_bounds.as_deref(), bounds)
    }

    /// Which containers may hold a wanted row.
    pub fn keep_by_statistics(&self, bounds: &Bounds) -> Vec<bool> {
        let mut keep = keep_by(self.data_by_bounds.as_deref(), bounds);
        keep.iter_mut()
            .zip(&bounds.rows)
            .for_each(|(keep, rows)| *keep &= rows != Some(0));
        keep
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

    pub fn keep_by_both(&self, bounds: &Bounds) -> Vec<bool> {
        self.keep_by_key_bounds(bounds)
            .into_iter()
            .zip(self.keep_by_statistics(bounds))
            .map(|(a, b)| a && b)
            .collect()
    }
}

fn keep_by(predicate: Option<&PruningPredicate>, bounds: &Bounds) -> Vec<bool> {
    let pruned = predicate
        .filter(|_| !bounds.columns.is_empty())
        .and_then(|predicate| predicate.prune(bounds).ok());
    pruned.unwrap_or_else(|| vec![true; bounds.len()])
}
