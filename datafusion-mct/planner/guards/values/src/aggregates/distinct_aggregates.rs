//! Some of DataFusion's aggregates accept DISTINCT and ignore it.
//!
//! `bit_xor` ignores it only in groups. Those of moments, with the deviations that refuse it, gather
//! their distinct rows first. The rest are refused.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err, not_impl_err};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::accumulators::Adapted;
use mct_guard_core::aggregate_patch::{
    AggregatePatch, aggregate_call, apply_if, functions_of, is_stock,
};
use mct_guard_core::hooks::{AroundOptimizer, ExprContext, ExprStage, Hook, Rewritten};
use mct_guard_core::walk::has_expr;

use super::sliding_frames::of_floats;

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, refuse),
    Hook::AroundOptimizer {
        rule: "single_distinct_aggregation_to_group_by",
        around: AroundOptimizer::EachCall(group_by_one_argument),
    },
    Hook::Expression(ExprStage::Optimized, |expr, _| {
        apply_if(&GroupByGroup, expr, |call| call.is_distinct)
    }),
    Hook::Expression(ExprStage::Optimized, |expr, _| {
        apply_if(&OfDistinctRows, expr, |call| call.is_distinct)
    }),
    Hook::Aggregates(|| functions_of(&OfDistinctRows)),
    Hook::Aggregates(|| functions_of(&GroupByGroup)),
];

const REFUSED: &[&str] = &["approx_percentile_cont", "nth_value", "regr_count"];

const OF_MOMENTS: &[&str] = &[
    "corr",
    "covar_pop",
    "covar_samp",
    "regr_avgx",
    "regr_avgy",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
    "stddev",
    "stddev_pop",
];

fn refuse(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some(call) = aggregate_call(&mut expr)
        && call.is_distinct
        && is_stock(call.function, REFUSED)
    {
        return not_impl_err!(
            "DISTINCT in {}. Select the distinct rows in a subquery",
            call.function.name()
        );
    }
    Ok(Transformed::no(expr))
}

/// The rule fails at a call whose two arguments are equal.
fn group_by_one_argument(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let has_several = |expr: &Expr| match expr {
        Expr::AggregateFunction(call) => call.params.distinct && call.params.args.len() > 1,
        _ => false,
    };
    if matches!(node, LogicalPlan::Aggregate(_)) && has_expr(&node, has_several)? {
        return Ok(Transformed::no(node));
    }
    stock.rewrite(node, config)
}

#[derive(Debug)]
struct GroupByGroup;

impl AggregatePatch for GroupByGroup {
    fn label(&self) -> &'static str {
        "distinct"
    }

    fn names(&self) -> &'static [&'static str] {
        &["bit_xor"]
    }

    fn has_groups_accumulator(&self, _: &AggregateUDF, _: AccumulatorArgs<'_>) -> bool {
        false
    }
}

/// Gathers its arguments as `array_agg(DISTINCT ..)` of a struct would.
#[derive(Debug)]
struct OfDistinctRows;

/// A single argument is both.
fn pair() -> Fields {
    Fields::from_iter(["y", "x"].map(|name| Field::new(name, DataType::Float64, true)))
}

fn pair_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(pair()), true))
}

fn as_pairs(args: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let columns = [args.first(), args.last()].into_iter().flatten().cloned();
    let pairs = StructArray::try_new(pair(), columns.collect(), None)?;
    Ok(vec![Arc::new(pairs)])
}

impl AggregatePatch for OfDistinctRows {
    fn label(&self) -> &'static str {
        "distinct"
    }

    fn names(&self) -> &'static [&'static str] {
        OF_MOMENTS
    }

    fn state_fields(&self, _: &AggregateUDF, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        array_agg_udaf().state_fields(StateFieldsArgs {
            input_fields: &[pair_field()],
            ..args
        })
    }

    fn accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let pairs = array_agg_udaf().accumulator(AccumulatorArgs {
            expr_fields: &[pair_field()],
            ..args
        })?;
        let name = stock.name().to_owned();
        let answer = move |pairs: &mut dyn Accumulator| {
            let (ScalarValue::List(pairs), Some(mut total)) = (pairs.evaluate()?, of_floats(&name))
            else {
                return internal_err!("{name} has no list of distinct rows");
            };
            total.update_batch(pairs.value(0).as_struct().columns())?;
            total.evaluate()
        };
        let adapted = Adapted::new(pairs).with_arguments(as_pairs);
        Ok(Box::new(adapted.with_answer(answer)))
    }

    fn has_groups_accumulator(&self, _: &AggregateUDF, _: AccumulatorArgs<'_>) -> bool {
        false
    }
}
