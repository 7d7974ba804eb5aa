//! DataFusion compares floats by their bits in most places, so a NaN's sign matters and -0.0 is not 0.0.
//!
//! Whatever is compared is made [comparable](crate::floats) first. That is done last, so that the optimizer
//! still sees plain columns, and for constants also before they are folded.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::{AggregateFunction, Sort, WindowFunction};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, Projection, ScalarUDF,
    WindowFunctionDefinition,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_common::floats::{COMPARABLE, comparable, has_floats};

use super::conversion::Conversion;
use super::operands::compared_operands;
use super::{float_extremes, has_expr, rewrite_exprs};

/// Functions that compare their arguments, or the elements of those.
const COMPARING: &[&str] = &[
    "approx_distinct",
    "approx_median",
    "approx_percentile_cont",
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_replace",
    "array_replace_all",
    "array_replace_n",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "max",
    "median",
    "min",
    "nullif",
    "percentile_cont",
];

static FUNCTION: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Conversion::strict(COMPARABLE, |values, _| comparable(values)));

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::clone(&FUNCTION)
}

fn sort_keys(keys: &mut [Sort]) -> impl Iterator<Item = &mut Expr> {
    keys.iter_mut().map(|key| &mut key.expr)
}

/// The parts of an expression that it compares, with each other or from row to row.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::ScalarFunction(call) => {
            if COMPARING.contains(&call.name()) {
                call.args.iter_mut().collect()
            } else {
                Vec::new()
            }
        }
        Expr::AggregateFunction(AggregateFunction { func, params }) => {
            let compares = params.distinct || COMPARING.contains(&func.name());
            params
                .args
                .iter_mut()
                .filter(|_| compares)
                .chain(sort_keys(&mut params.order_by))
                .collect()
        }
        Expr::WindowFunction(call) => {
            let WindowFunction { fun, params } = &mut **call;
            let compares = params.distinct || COMPARING.contains(&fun.name());
            let keys = params
                .partition_by
                .iter_mut()
                .chain(sort_keys(&mut params.order_by));
            params
                .args
                .iter_mut()
                .filter(|_| compares)
                .chain(keys)
                .collect()
        }
        other => compared_operands(other),
    }
}

/// Returns whether the operand changed.
fn make_comparable(operand: &mut Expr, schema: &DFSchema) -> Result<bool> {
    match operand {
        Expr::Alias(alias) => make_comparable(&mut alias.expr, schema),
        Expr::ScalarFunction(call) if call.name() == COMPARABLE => Ok(false),
        Expr::Literal(value, _) if has_floats(&value.data_type()) => {
            let canonical = ScalarValue::try_from_array(&comparable(&value.to_array()?)?, 0)?;
            Ok(std::mem::replace(value, canonical) != *value)
        }
        _ if operand
            .get_type(schema)
            .is_ok_and(|found| has_floats(&found)) =>
        {
            *operand = FUNCTION.call(vec![std::mem::take(operand)]);
            Ok(true)
        }
        _ => Ok(false),
    }
}

/// Makes comparable those of the operands in an expression that are `wanted`.
fn rewrite_operands(
    expr: Expr,
    schema: &DFSchema,
    wanted: fn(&Expr) -> bool,
) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let mut changed = use_own_extreme(&mut expr, schema);
        for operand in compared(&mut expr)
            .into_iter()
            .filter(|operand| wanted(operand))
        {
            changed |= make_comparable(operand, schema)?;
        }
        Ok(Transformed::new_transformed(expr, changed))
    })
}

fn use_own_extreme(expr: &mut Expr, schema: &DFSchema) -> bool {
    let (function, args) = match expr {
        Expr::AggregateFunction(AggregateFunction { func, params }) => (func, &params.args),
        Expr::WindowFunction(call) => match &mut **call {
            WindowFunction {
                fun: WindowFunctionDefinition::AggregateUDF(func),
                params,
            } => (func, &params.args),
            _ => return false,
        },
        _ => return false,
    };
    let own = args
        .first()
        .and_then(|arg| float_extremes::in_place_of(function, &arg.get_type(schema).ok()?));
    own.map(|own| *function = own).is_some()
}

/// Runs before each folding of constants.
#[derive(Debug)]
pub(super) struct ConstantFloats;

impl OptimizerRule for ConstantFloats {
    fn name(&self) -> &str {
        "mct_constant_floats"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let may_be_float = |expr: &Expr| match expr {
            Expr::Literal(value, _) => has_floats(&value.data_type()),
            Expr::Cast(cast) => has_floats(cast.field.data_type()),
            Expr::TryCast(cast) => has_floats(cast.field.data_type()),
            _ => false,
        };
        let is_constant = |operand: &Expr| {
            let varies =
                |expr: &Expr| matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..));
            !operand.exists(|expr| Ok(varies(expr))).unwrap_or(true)
        };
        plan.transform_up_with_subqueries(|node| match has_expr(&node, may_be_float)? {
            true => rewrite_exprs(node, |expr| {
                rewrite_operands(expr, &DFSchema::empty(), is_constant)
            }),
            false => Ok(Transformed::no(node)),
        })
    }
}

/// Rewrites an optimized plan so that all it compares is comparable.
pub(super) fn compare_floats(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(rewrite_node).data()
}

fn rewrite_node(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_listing_table = |plan: &LogicalPlan| {
        matches!(plan, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| table.is::<ListingTable>()))
    };
    // Our scans make their columns comparable themselves. DataFusion's own can prune only by plain ones.
    let prunes = match &plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Filter(filter) => is_listing_table(&filter.input),
        _ => false,
    };
    let wanted: fn(&Expr) -> bool = if prunes {
        |operand| !is_stored_value(operand)
    } else {
        |_| true
    };
    let schema = match &plan {
        LogicalPlan::TableScan(scan) if scan.filters.is_empty() => {
            return Ok(Transformed::no(plan));
        }
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
        }
        other => merge_schema(&other.inputs()),
    };
    let keys = match &mut plan {
        LogicalPlan::Sort(sort) => sort_keys(&mut sort.expr).collect(),
        LogicalPlan::Join(join) => {
            for key in join.on.iter_mut().flat_map(|(left, right)| [left, right]) {
                // DataFusion finds a computed key by its name, which leaves out the casts in it.
                if make_comparable(key, &schema)? {
                    *key = key.clone().unalias().alias(key.to_string());
                }
            }
            Vec::new()
        }
        LogicalPlan::Aggregate(aggregate) => computed_group_keys(aggregate)?,
        _ => Vec::new(),
    };
    keys.into_iter()
        .try_for_each(|key| make_comparable(key, &schema).map(drop))?;
    let rewritten = rewrite_exprs(plan, |expr| rewrite_operands(expr, &schema, wanted))?;
    Ok(Transformed::yes(rewritten.data))
}

fn is_stored_value(operand: &Expr) -> bool {
    match operand {
        Expr::Cast(cast) => matches!(*cast.expr, Expr::Column(_)),
        other => matches!(other, Expr::Column(_)),
    }
}

/// A key that is a column must stay one, so it is made comparable below the aggregate. Returns the other
/// float keys, each under an alias that keeps its name.
fn computed_group_keys(aggregate: &mut Aggregate) -> Result<Vec<&mut Expr>> {
    let schema = Arc::clone(aggregate.input.schema());
    let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    let is_float = |key: &Expr| key.get_type(&schema).is_ok_and(|found| has_floats(&found));
    if keys
        .iter()
        .any(|key| matches!(key, Expr::Column(_)) && is_float(key))
    {
        let column = |column: datafusion::common::Column| match Expr::Column(column.clone()) {
            key if keys.contains(&&key) && is_float(&key) => FUNCTION
                .call(vec![key])
                .alias_qualified(column.relation, column.name),
            other => other,
        };
        let columns = schema.columns().into_iter().map(column).collect();
        aggregate.input = Arc::new(LogicalPlan::Projection(Projection::try_new(
            columns,
            Arc::clone(&aggregate.input),
        )?));
    }
    let flattened = aggregate.group_expr.iter_mut().flat_map(|key| match key {
        Expr::GroupingSet(GroupingSet::Rollup(keys) | GroupingSet::Cube(keys)) => {
            keys.iter_mut().collect()
        }
        Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.iter_mut().flatten().collect(),
        other => vec![other],
    });
    let mut computed: Vec<_> = flattened
        .filter(|key| !matches!(key, Expr::Column(_)) && is_float(key))
        .collect();
    for key in computed
        .iter_mut()
        .filter(|key| !matches!(key, Expr::Alias(_)))
    {
        let name = key.schema_name().to_string();
        **key = std::mem::take(*key).alias(name);
    }
    Ok(computed)
}
