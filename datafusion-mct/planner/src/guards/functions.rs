//! Puts the guards' functions in place of DataFusion's.
//!
//! Where all of a session's plans are guarded, they are replaced in its registry. Elsewhere the
//! registry is the application's, so they are replaced in each guarded plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDF, Union, WriteOp, cast};
use mct_guard_core::hooks::{Hook, Rewritten};
use mct_guard_core::scalar_patch::is_patched;
use mct_guard_core::walk::{has_expr, has_node, rewrite_exprs, rewrite_nodes};

use crate::guards::all_hooks;

pub(super) const HOOKS: &[Hook] = &[Hook::BeforeCoercion {
    name: "mct_functions",
    rewrite: |plan, _| replace_in_plan(plan),
}];

/// Registers the functions that only guarded plans call. Their names are ours.
pub(crate) fn add_own_functions(state: &mut SessionState) -> Result<()> {
    for hook in all_hooks() {
        match hook {
            Hook::Functions(functions) => {
                for function in functions() {
                    state.register_udf(function)?;
                }
            }
            Hook::Aggregates(functions) => {
                for function in functions() {
                    state.register_udaf(function)?;
                }
            }
            Hook::Windows(functions) => {
                for function in functions() {
                    state.register_udwf(function)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Gives a session all the functions of guarded plans, in place of DataFusion's of the same names.
///
/// One that the application has replaced stays its own.
pub fn add_functions(state: &mut SessionState) -> Result<()> {
    for hook in all_hooks() {
        match hook {
            Hook::ReplaceFunctions { names, replace } => {
                for name in names {
                    if let Some(ours) = state.scalar_functions().get(*name).and_then(replace) {
                        register_replacement(state, ours)?;
                    }
                }
            }
            Hook::Session(change) => change(state),
            _ => {}
        }
    }
    add_own_functions(state)
}

/// The application may have given one of the function's aliases to a function of its own.
fn register_replacement(state: &mut SessionState, ours: ScalarUDF) -> Result<()> {
    let aliases = ours.aliases().iter();
    let displaced: Vec<_> = aliases
        .filter_map(|alias| state.scalar_functions().get(alias).cloned())
        .filter(|function| function.name() != ours.name())
        .collect();
    state.register_udf(Arc::new(ours))?;
    for function in displaced {
        state.register_udf(function)?;
    }
    Ok(())
}

/// Our function, if an expression calls one of DataFusion's that a guard replaces.
fn replacement_for(expr: &Expr) -> Option<ScalarUDF> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    all_hooks().find_map(|hook| match hook {
        Hook::ReplaceFunctions { names, replace } if names.contains(&call.name()) => {
            replace(&call.func)
        }
        _ => None,
    })
}

fn calls_stock_function(node: &LogicalPlan) -> Result<bool> {
    has_expr(node, |expr| replacement_for(expr).is_some())
}

/// Some of our functions have another type than DataFusion's, so the schemas above them change.
fn replace_in_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_node(&plan, calls_stock_function)? {
        return Ok(plan);
    }
    if let LogicalPlan::Analyze(_) = plan {
        return plan
            .map_children(|analyzed| replace_in_plan(analyzed).map(Transformed::yes))
            .data();
    }
    // A recursion and an outer reference hold copies of types, which nothing computes again.
    let refers_to_nanoseconds = |expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(field, _) if is_nanoseconds(field.data_type()));
    let has_fixed_types =
        has_node(&plan, |node| {
            Ok(matches!(node, LogicalPlan::RecursiveQuery(_))
                || has_expr(node, refers_to_nanoseconds)?)
        })?;
    let calls_more_than_now = has_node(&plan, |node| {
        has_expr(node, |expr| {
            replacement_for(expr).is_some_and(|ours| ours.name() != "now" && !is_patched(&ours))
        })
    })?;
    let declared = Arc::clone(plan.schema().inner());
    let plan = rewrite_nodes(plan, |node| {
        let keeps_types = has_fixed_types || matches!(node, LogicalPlan::Values(_));
        let node = replace_in_node(node, keeps_types)?.data;
        with_new_schema(node).map(Transformed::yes)
    })?;
    match &plan {
        LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Insert(_)) => {
            let table = dml.target.schema();
            plan.map_children(|rows| with_time_units_of(rows, &table).map(Transformed::yes))
                .data()
        }
        // Nanoseconds could not hold the far times that the other functions are replaced for.
        _ if calls_more_than_now => Ok(plan),
        // The DataFrame has shown this schema to the application already.
        _ => with_time_units_of(plan, &declared),
    }
}

fn is_nanoseconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// Casts a plan's timestamp columns to the types that they have in a schema.
fn with_time_units_of(plan: LogicalPlan, wanted: &Schema) -> Result<LogicalPlan> {
    let retyped =
        |(field, wanted): (&FieldRef, &FieldRef)| match (field.data_type(), wanted.data_type()) {
            (DataType::Timestamp(..), DataType::Timestamp(..)) => Arc::new(
                field
                    .as_ref()
                    .clone()
                    .with_data_type(wanted.data_type().clone()),
            ),
            _ => Arc::clone(field),
        };
    let fields: Fields = plan
        .schema()
        .fields()
        .iter()
        .zip(wanted.fields())
        .map(retyped)
        .collect();
    if fields == *plan.schema().fields() {
        return Ok(plan);
    }
    let qualifiers = plan
        .schema()
        .iter()
        .map(|(qualifier, _)| qualifier.cloned())
        .collect();
    let schema =
        DFSchema::from_field_specific_qualified_schema(qualifiers, &Arc::new(Schema::new(fields)))?;
    coerce_plan_expr_for_schema(plan, &schema)
}

fn with_new_schema(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        // A union would keep its schema, as long as the number of its columns is the same.
        LogicalPlan::Union(union) => {
            Union::try_new_with_loose_types(union.inputs).map(LogicalPlan::Union)
        }
        other => other.recompute_schema(),
    }
}

/// With `keeps_types`, a call is cast to the type that DataFusion's function would have given.
fn replace_in_node(node: LogicalPlan, keeps_types: bool) -> Rewritten {
    if !calls_stock_function(&node)? {
        return Ok(Transformed::no(node));
    }
    let schema = merge_schema(&node.inputs());
    let replace = |mut expr: Expr| {
        let Some(ours) = replacement_for(&expr) else {
            return Ok(Transformed::no(expr));
        };
        let old_type = expr.get_type(&schema).ok();
        if let Expr::ScalarFunction(call) = &mut expr {
            call.func = Arc::new(ours);
        }
        if keeps_types
            && let Some(old_type) = old_type
            && expr.get_type(&schema)? != old_type
        {
            expr = cast(expr, old_type);
        }
        Ok(Transformed::yes(expr))
    };
    rewrite_exprs(node, |expr| expr.transform_up(replace))
}
