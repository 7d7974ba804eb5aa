//! Groups intervals by length and finds their extremes, but returns each as it was given.
//!
//! The aggregate or window works on another form of them, and a projection above it restores its
//! columns.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Window, lit, when,
};

use super::length::{PACK, UNPACK};
use super::{balance, is_interval};
use crate::numbers::floats::group_keys;

/// The argument of a MIN or MAX of intervals.
pub(super) fn argument_of_extreme<'a>(
    call: &'a mut Expr,
    schema: &DFSchema,
) -> Option<&'a mut Expr> {
    let (name, args) = match call {
        Expr::Alias(alias) => return argument_of_extreme(&mut alias.expr, schema),
        Expr::AggregateFunction(call) => (call.func.name(), &mut call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &mut call.params.args),
        _ => return None,
    };
    let argument = args.first_mut().filter(|_| matches!(name, "min" | "max"));
    argument.filter(|argument| is_interval(argument, schema))
}

pub(super) fn rewrite(node: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = match &node {
        LogicalPlan::Aggregate(aggregate) if returns_intervals(&node) => {
            rewrite_aggregate(aggregate)?
        }
        LogicalPlan::Window(window) if returns_intervals(&node) => rewrite_window(window)?,
        _ => None,
    };
    let Some(Replacement { plan, columns }) = rewritten else {
        return Ok(node);
    };
    let named = columns.into_iter().zip(node.schema().columns());
    let columns = named.map(|(value, name)| value.alias_qualified(name.relation, name.name));
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn returns_intervals(node: &LogicalPlan) -> bool {
    let mut fields = node.schema().fields().iter();
    fields.any(|field| super::has_intervals(field.data_type()))
}

/// A node, and the values in it of the columns of the one that it replaces.
struct Replacement {
    plan: LogicalPlan,
    columns: Vec<Expr>,
}

impl Replacement {
    /// `calls` are the positions of packed extremes, counted from the column `first_call`.
    fn new(plan: LogicalPlan, first_call: usize, calls: &[usize]) -> Self {
        let columns = plan.schema().columns().into_iter();
        let mut columns: Vec<_> = columns.map(Expr::Column).collect();
        for call in calls {
            let column = &mut columns[first_call + call];
            *column = UNPACK.call(vec![std::mem::take(column)]);
        }
        Self { plan, columns }
    }
}

/// Packs the argument of each MIN or MAX of intervals. Returns their positions.
fn pack_extremes(calls: &mut [Expr], schema: &DFSchema) -> Vec<usize> {
    let mut packed = Vec::new();
    for (position, call) in calls.iter_mut().enumerate() {
        if let Some(argument) = argument_of_extreme(call, schema) {
            *argument = PACK.call(vec![std::mem::take(argument)]);
            packed.push(position);
        }
    }
    packed
}

fn rewrite_window(window: &Window) -> Result<Option<Replacement>> {
    let schema = window.input.schema();
    let mut calls = window.window_expr.clone();
    let packed = pack_extremes(&mut calls, schema);
    if packed.is_empty() {
        return Ok(None);
    }
    let plan = LogicalPlan::Window(Window::try_new(calls, Arc::clone(&window.input))?);
    Ok(Some(Replacement::new(plan, schema.fields().len(), &packed)))
}

/// Each group shows the key of its first row.
fn rewrite_aggregate(aggregate: &Aggregate) -> Result<Option<Replacement>> {
    let schema = aggregate.input.schema();
    let mut calls = aggregate.aggr_expr.clone();
    let first_call = aggregate.schema.fields().len() - calls.len();
    let packed = pack_extremes(&mut calls, schema);

    let mut groups = aggregate.group_expr.clone();
    let mut samples = Vec::new();
    let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    for (position, key) in keys.into_iter().enumerate() {
        let mut balanced = key.clone().unalias();
        if !balance(&mut balanced, schema) {
            continue;
        }
        for same in group_keys(&mut groups).filter(|other| *other == key) {
            *same = balanced.clone().alias(format!("__mct_length_{position}"));
        }
        let sample = format!("__mct_sample_{position}");
        calls.push(
            first_value_udaf()
                .call(vec![key.clone().unalias()])
                .alias(&sample),
        );
        samples.push((position, Column::from_name(sample)));
    }
    if packed.is_empty() && samples.is_empty() {
        return Ok(None);
    }

    let plan = Aggregate::try_new(Arc::clone(&aggregate.input), groups, calls)?;
    let mut rewritten = Replacement::new(LogicalPlan::Aggregate(plan), first_call, &packed);
    for (position, sample) in samples {
        // A key is NULL in the grouping sets that lack it.
        let key = &mut rewritten.columns[position];
        let null = ScalarValue::try_from(key.get_type(rewritten.plan.schema())?)?;
        *key = when(key.clone().is_null(), lit(null)).otherwise(Expr::Column(sample))?;
    }
    Ok(Some(rewritten))
}
