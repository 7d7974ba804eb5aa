//! Arrow lets a NULL list keep its elements and a NULL struct its fields, and some of DataFusion's
//! functions read them.
//!
//! They are removed from what CASE and `nullif` give, which only mark a value as NULL. Files and
//! other functions can hide values too, so they are also removed from what those readers are given.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, MapArray, OffsetSizeTrait, StructArray, UInt64Array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, ScalarUDF};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook, Rewritten};
use mct_guard_core::walk::{has_node, rewrite_nodes};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::AfterOptimizer(rewrite_unnests),
    Hook::Functions(|| vec![Arc::clone(&FUNCTION)]),
];

const NAME: &str = "mct_without_hidden";

/// The functions that read what lies under a NULL.
const READERS: &[&str] = &[
    "array_append",
    "array_prepend",
    "array_repeat",
    "flatten",
    "get_field",
];

static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function(NAME, CastKind::Strict, |values, _| without_hidden(values))
});

fn rewrite(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let mut changed = false;
    match &mut expr {
        // In a plan that is optimized again, the operand has just been wrapped a second time.
        Expr::ScalarFunction(call) if is_wrapped_twice(call.name(), &call.args) => {
            return Ok(Transformed::yes(call.args.swap_remove(0)));
        }
        Expr::ScalarFunction(call) if READERS.contains(&call.name()) => {
            for arg in &mut call.args {
                changed |= wrap_if_nested(arg, context.schema);
            }
        }
        Expr::ScalarFunction(call) if call.name() != "nullif" => {}
        Expr::ScalarFunction(_) | Expr::Case(_) => {
            changed = wrap_if_nested(&mut expr, context.schema);
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(expr, changed))
}

fn is_wrapped(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == NAME)
}

fn is_wrapped_twice(name: &str, args: &[Expr]) -> bool {
    name == NAME && args.first().is_some_and(is_wrapped)
}

/// Returns whether the operand changed.
fn wrap_if_nested(operand: &mut Expr, schema: &DFSchema) -> bool {
    let may_hide = !is_wrapped(operand)
        && operand.as_literal().is_none()
        && operand
            .get_type(schema)
            .is_ok_and(|found| found.is_nested());
    if may_hide {
        *operand = FUNCTION.call(vec![std::mem::take(operand)]);
    }
    may_hide
}

fn rewrite_unnests(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_node(&plan, |node| Ok(matches!(node, LogicalPlan::Unnest(_))))? {
        return Ok(plan);
    }
    rewrite_nodes(plan, rewrite_unnest)
}

/// An UNNEST reads the fields of a struct too. It takes columns, so a projection goes below it.
fn rewrite_unnest(mut node: LogicalPlan) -> Rewritten {
    let unnest = match &mut node {
        LogicalPlan::Unnest(unnest) if !unnest.struct_type_columns.is_empty() => unnest,
        _ => return Ok(Transformed::no(node)),
    };
    let mut columns = Vec::new();
    for (index, column) in unnest.input.schema().columns().into_iter().enumerate() {
        let mut value = Expr::Column(column.clone());
        if unnest.struct_type_columns.contains(&index) {
            value = FUNCTION
                .call(vec![value])
                .alias_qualified(column.relation, column.name);
        }
        columns.push(value);
    }
    let projection = Projection::try_new(columns, Arc::clone(&unnest.input))?;
    unnest.input = Arc::new(LogicalPlan::Projection(projection));
    Ok(Transformed::yes(node))
}

/// The same values, with nothing under a NULL at any depth. Only what hides something is copied.
fn without_hidden(values: &ArrayRef) -> Result<ArrayRef> {
    let values = match values.nulls() {
        Some(nulls) if nulls.null_count() > 0 && hides_something(values, nulls) => {
            // For a NULL index, `take` gives a list of no elements, or a struct of NULLs.
            let rows = (0..values.len() as u64).collect();
            take(values, &UInt64Array::new(rows, Some(nulls.clone())), None)?
        }
        _ => Arc::clone(values),
    };
    Ok(match values.data_type() {
        DataType::Struct(_) => Arc::new(in_fields(values.as_struct())?),
        DataType::List(_) => in_elements(values.as_list::<i32>())?,
        DataType::LargeList(_) => in_elements(values.as_list::<i64>())?,
        DataType::Map(..) => {
            let (field, offsets, entries, nulls, is_sorted) = values.as_map().clone().into_parts();
            let entries = in_fields(&entries)?;
            Arc::new(MapArray::try_new(
                field, offsets, entries, nulls, is_sorted,
            )?)
        }
        _ => values,
    })
}

fn hides_something(values: &ArrayRef, nulls: &NullBuffer) -> bool {
    let is_null_there_too =
        |field: &ArrayRef| field.logical_nulls().is_some_and(|own| own.contains(nulls));
    match values.data_type() {
        DataType::Struct(_) => !values.as_struct().columns().iter().all(is_null_there_too),
        DataType::List(_) => hides_elements(values.as_list::<i32>().offsets(), nulls),
        DataType::LargeList(_) => hides_elements(values.as_list::<i64>().offsets(), nulls),
        DataType::Map(..) => hides_elements(values.as_map().offsets(), nulls),
        _ => false,
    }
}

fn hides_elements<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, nulls: &NullBuffer) -> bool {
    (!nulls.inner())
        .set_indices()
        .any(|row| offsets[row] != offsets[row + 1])
}

fn in_fields(structs: &StructArray) -> Result<StructArray> {
    let columns = structs.columns().iter().map(without_hidden);
    Ok(StructArray::try_new_with_length(
        structs.fields().clone(),
        columns.collect::<Result<_>>()?,
        structs.nulls().cloned(),
        structs.len(),
    )?)
}

fn in_elements<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> Result<ArrayRef> {
    let (field, offsets, elements, nulls) = lists.clone().into_parts();
    let lists = GenericListArray::try_new(field, offsets, without_hidden(&elements)?, nulls)?;
    Ok(Arc::new(lists))
}
