//! DataFusion compares floats by their bits in most places, so a NaN's sign matters and -0.0 is not
//! 0.0.
//!
//! Whatever is compared is made [comparable](mct_common::floats) first. That is done last, so that
//! the optimizer still sees plain columns, and for constants also before they are folded.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::listing::ListingTable;
use datafusion::logical_expr::expr::{AggregateFunction, Sort, WindowFunction};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, Projection, ScalarUDF,
    WindowFunctionDefinition,
};
use mct_common::floats::{COMPARABLE, comparable, has_floats};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::{Hook, Place, Rewritten};
use mct_guard_core::tables::table_of;
use mct_guard_core::walk::{has_expr, input_schema, rewrite_exprs, rewrite_nodes};

use super::float_extremes;
use crate::scalars::operands::compared_operands;

pub const HOOKS: &[Hook] = &[
    Hook::Optimizer {
        name: "mct_constant_floats",
        place: Place::Before("simplify_expressions"),
        rewrite: |plan, _| plan.transform_up_with_subqueries(rewrite_constants),
    },
    Hook::AfterOptimizer(|plan| rewrite_nodes(plan, rewrite_node)),
    Hook::Functions(|| vec![Arc::clone(&FUNCTION)]),
];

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

static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function(COMPARABLE, CastKind::Strict, |values, _| comparable(values))
});

fn sort_keys(keys: &mut [Sort]) -> impl Iterator<Item = &mut Expr> {
    keys.iter_mut().map(|key| &mut key.expr)
}

/// The parts of an expression that it compares, with each other or from row to row.
pub(crate) fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    let mut parts = Vec::new();
    match expr {
        Expr::ScalarFunction(call) => {
            if COMPARING.contains(&call.name()) {
                parts.extend(&mut call.args);
            }
        }
        Expr::AggregateFunction(AggregateFunction { func, params }) => {
            if params.distinct || COMPARING.contains(&func.name()) {
                parts.extend(&mut params.args);
            }
            parts.extend(sort_keys(&mut params.order_by));
        }
        Expr::WindowFunction(call) => {
            let WindowFunction { fun, params } = &mut **call;
            if params.distinct || COMPARING.contains(&fun.name()) {
                parts.extend(&mut params.args);
            }
            parts.extend(&mut params.partition_by);
            parts.extend(sort_keys(&mut params.order_by));
        }
        other => return compared_operands(other),
    }
    parts
}

/// Whether it is a float, or a nested value with floats in it.
fn is_float(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|found| has_floats(&found))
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
        _ if is_float(operand, schema) => {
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
        for operand in compared(&mut expr) {
            if wanted(operand) {
                changed |= make_comparable(operand, schema)?;
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    })
}

/// Replaces DataFusion's MIN or MAX of a float. Returns whether it did.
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
    let Some(Ok(argument)) = args.first().map(|arg| arg.get_type(schema)) else {
        return false;
    };
    let Some(ours) = float_extremes::in_place_of(function, &argument) else {
        return false;
    };
    *function = ours;
    true
}

/// Makes a node's constant operands comparable, before the optimizer folds their comparisons.
fn rewrite_constants(node: LogicalPlan) -> Rewritten {
    let may_be_float = |expr: &Expr| match expr {
        Expr::Literal(value, _) => has_floats(&value.data_type()),
        Expr::Cast(cast) => has_floats(cast.field.data_type()),
        Expr::TryCast(cast) => has_floats(cast.field.data_type()),
        _ => false,
    };
    if !has_expr(&node, may_be_float)? {
        return Ok(Transformed::no(node));
    }
    rewrite_exprs(node, |expr| {
        rewrite_operands(expr, &DFSchema::empty(), is_constant)
    })
}

fn is_constant(operand: &Expr) -> bool {
    let varies = |expr: &Expr| matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..));
    !operand.exists(|expr| Ok(varies(expr))).unwrap_or(true)
}

/// Makes all that a node of an optimized plan compares comparable.
fn rewrite_node(mut node: LogicalPlan) -> Rewritten {
    if matches!(&node, LogicalPlan::TableScan(scan) if scan.filters.is_empty()) {
        return Ok(Transformed::no(node));
    }
    let schema = input_schema(&node)?;
    // Our scans make their columns comparable themselves. DataFusion's can prune only by plain
    // ones.
    let wanted: fn(&Expr) -> bool = if prunes_files(&node) {
        |operand| !is_stored_value(operand)
    } else {
        |_| true
    };
    rewrite_keys(&mut node, |key| make_comparable(key, &schema))?;
    if let LogicalPlan::Aggregate(aggregate) = &mut node {
        rewrite_column_keys(aggregate)?;
        rewrite_computed_keys(aggregate, &schema)?;
    }
    let rewritten = rewrite_exprs(node, |expr| rewrite_operands(expr, &schema, wanted))?;
    Ok(Transformed::yes(rewritten.data))
}

/// Rewrites the keys of a sort or a join, by a function that returns whether it changed one.
pub(crate) fn rewrite_keys(
    node: &mut LogicalPlan,
    rewrite: impl Fn(&mut Expr) -> Result<bool>,
) -> Result<()> {
    match node {
        LogicalPlan::Sort(sort) => {
            for key in sort_keys(&mut sort.expr) {
                rewrite(key)?;
            }
        }
        LogicalPlan::Join(join) => {
            for key in join.on.iter_mut().flat_map(|(left, right)| [left, right]) {
                // DataFusion finds a computed key by its name, which leaves out the casts in it.
                if rewrite(key)? {
                    *key = key.clone().unalias().alias(key.to_string());
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// The keys of an aggregate, once for each grouping set that has them.
pub(crate) fn group_keys(groups: &mut [Expr]) -> impl Iterator<Item = &mut Expr> {
    groups.iter_mut().flat_map(|key| match key {
        Expr::GroupingSet(GroupingSet::Rollup(keys) | GroupingSet::Cube(keys)) => {
            keys.iter_mut().collect()
        }
        Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.iter_mut().flatten().collect(),
        other => vec![other],
    })
}

/// Whether a node's filters are used to skip files.
fn prunes_files(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Filter(filter) => {
            table_of(&filter.input).is_some_and(|table| table.is::<ListingTable>())
        }
        _ => false,
    }
}

fn is_stored_value(operand: &Expr) -> bool {
    match operand {
        Expr::Cast(cast) => matches!(*cast.expr, Expr::Column(_)),
        other => matches!(other, Expr::Column(_)),
    }
}

/// A key that is a column must stay one, so it is made comparable in a projection below.
fn rewrite_column_keys(aggregate: &mut Aggregate) -> Result<()> {
    let schema = aggregate.input.schema();
    let mut keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    keys.retain(|key| matches!(key, Expr::Column(_)) && is_float(key, schema));
    if keys.is_empty() {
        return Ok(());
    }
    let mut columns = Vec::new();
    for column in schema.columns() {
        let mut value = Expr::Column(column.clone());
        if keys.contains(&&value) {
            value = FUNCTION
                .call(vec![value])
                .alias_qualified(column.relation, column.name);
        }
        columns.push(value);
    }
    let projection = Projection::try_new(columns, Arc::clone(&aggregate.input))?;
    aggregate.input = Arc::new(LogicalPlan::Projection(projection));
    Ok(())
}

/// Any other key is made comparable where it stands, under an alias that keeps its name.
fn rewrite_computed_keys(aggregate: &mut Aggregate, schema: &DFSchema) -> Result<()> {
    for key in group_keys(&mut aggregate.group_expr) {
        if matches!(key, Expr::Column(_)) || !is_float(key, schema) {
            continue;
        }
        if !matches!(key, Expr::Alias(_)) {
            let name = key.schema_name().to_string();
            *key = std::mem::take(key).alias(name);
        }
        make_comparable(key, schema)?;
    }
    Ok(())
}
