//! A scan's predicates, sorted into those that it must apply and those that only let it skip work.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNullExpr, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use itertools::Itertools;
use mct_common::error::Result;
use mct_manifest::layout::Scope;

use super::Size;
use super::pruner::Pruner;
use crate::dataset::Dataset;

pub(super) type Predicate = Arc<dyn PhysicalExpr>;

/// Predicates on the table's schema.
#[derive(Debug, Clone)]
pub struct FileFilter {
    pub(super) schema: SchemaRef,
    /// How many of the schema's columns come before the partition keys.
    data_columns: usize,
    /// On partition keys alone. The scan returns no row that fails these.
    pub exact: Vec<Predicate>,
    /// The scan may skip what fails these. Dynamic ones tighten while it runs.
    pub hints: Vec<Predicate>,
    /// Whether the plan above the scan has the planner's guards. Without them, some hints can't be
    /// trusted.
    pub is_guarded: bool,
}

impl FileFilter {
    /// A filter that every file passes.
    pub fn none(dataset: &Dataset) -> Self {
        Self {
            schema: Arc::clone(&dataset.schema),
            data_columns: dataset.definition.columns.len(),
            exact: Vec::new(),
            hints: Vec::new(),
            is_guarded: true,
        }
    }

    /// The files of the partitions whose keys, by position in the table's schema, have these
    /// values.
    pub fn of_partitions(dataset: &Dataset, values: &[(usize, ScalarValue)]) -> Self {
        let equals = |(index, value): &(usize, ScalarValue)| -> Predicate {
            let name = dataset.schema.field(*index).name();
            let column = Arc::new(Column::new(name, *index));
            if value.is_null() {
                Arc::new(IsNullExpr::new(column))
            } else {
                Arc::new(BinaryExpr::new(column, Operator::Eq, lit(value.clone())))
            }
        };
        Self {
            exact: values.iter().map(equals).collect(),
            ..Self::none(dataset)
        }
    }

    /// The files that pass any of several [`Self::of_partitions`], which all name the same keys.
    ///
    /// Each key is tested by itself, so that a listing can rule out folders level by level. That
    /// admits a few more.
    pub fn of_any_partition(dataset: &Dataset, partitions: &[Vec<(usize, ScalarValue)>]) -> Self {
        let either = |a, b| Arc::new(BinaryExpr::new(a, Operator::Or, b)) as Predicate;
        let of_key = |key: usize| {
            let values = partitions
                .iter()
                .map(|values| values[key].clone())
                .unique()
                .collect_vec();
            let tests = Self::of_partitions(dataset, &values).exact;
            tests.into_iter().tree_reduce(either)
        };
        let keys = partitions.first().map_or(0, Vec::len);
        Self {
            exact: (0..keys).filter_map(of_key).collect(),
            ..Self::none(dataset)
        }
    }

    /// Adds a filter of a query. One on partition keys is left to the scan alone, even once it has
    /// become a constant.
    pub fn add(&mut self, predicate: Predicate) {
        if self.keys_needed(&predicate).is_some() {
            self.exact.push(predicate)
        } else {
            self.add_hint(predicate)
        }
    }

    /// Adds a predicate that is tested again above the scan.
    pub(crate) fn add_hint(&mut self, hint: Predicate) {
        // DataFusion by itself orders NaN and -0.0 in another way than the scan does.
        let may_disagree = !self.is_guarded && tests_floats(&hint, &self.schema);
        if !may_disagree && !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
    }

    /// What a listing must cover.
    pub fn scope(&self) -> Result<Scope> {
        let depths = self.exact.iter().filter_map(|test| self.keys_needed(test));
        let Some(depth) = depths.max() else {
            return Ok(Scope::default());
        };
        let pruner = self.exact_pruner()?;
        Ok(Scope {
            partitions: Some((
                depth,
                Arc::new(move |values| pruner.keep_partitions(values)),
            )),
            ..Scope::default()
        })
    }

    /// A number that changes when a dynamic filter does. It is 0 if there is none.
    pub(crate) fn generation(&self) -> u64 {
        self.hints
            .iter()
            .map(snapshot_generation)
            .fold(0, u64::wrapping_add)
    }

    /// How many leading partition keys a predicate needs. `None` if it needs a data column.
    pub(super) fn keys_needed(&self, predicate: &Predicate) -> Option<usize> {
        let mut keys = 0;
        for column in collect_columns(predicate) {
            let key = column.index().checked_sub(self.data_columns)?;
            keys = keys.max(key + 1);
        }
        Some(keys)
    }

    /// The predicates as they stand now.
    pub fn pruner(&self) -> Result<Pruner> {
        self.pruner_for(Size::default())
    }

    /// The same for a scan of this size. A large one is worth more thorough tests.
    pub(crate) fn pruner_for(&self, size: Size) -> Result<Pruner> {
        Pruner::new(self, size)
    }

    /// The exact predicates alone.
    pub(super) fn exact_pruner(&self) -> Result<Pruner> {
        let mut exact = self.clone();
        exact.hints.clear();
        exact.pruner()
    }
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

/// Whether a hint may drop single rows. A dynamic one on floats may not, since a join's bounds and
/// its keys need not agree on NaN and -0.0.
pub(super) fn may_test_rows(hint: &Predicate, schema: &Schema) -> bool {
    snapshot_generation(hint) == 0 || !tests_floats(hint, schema)
}

/// What a hint says now.
///
/// DataFusion's dynamic filter for several MINs and MAXes leaves out rows that some of them need.
/// The guards turn it off. Without them it is known only by its shape, so all dynamic filters of
/// that shape are passed over.
pub(super) fn current_form(hint: &Predicate, is_guarded: bool) -> Result<Predicate> {
    let current = snapshot_physical_expr(Arc::clone(hint))?;
    let is_suspect =
        !is_guarded && snapshot_generation(hint) != 0 && has_only_strict_bounds(&current);
    Ok(if is_suspect { lit(true) } else { current })
}

/// Whether it is of the form `a < x OR b > y`.
fn has_only_strict_bounds(predicate: &Predicate) -> bool {
    let Some(binary) = predicate.downcast_ref::<BinaryExpr>() else {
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
