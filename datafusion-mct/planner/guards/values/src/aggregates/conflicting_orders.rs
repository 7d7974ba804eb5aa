//! DataFusion's `string_agg` and `nth_value` insist that their input is sorted, so two of them with
//! different ORDER BYs are refused. Those calls sort their own values instead, as `array_agg` does.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, internal_err, not_impl_err};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, find_aggregate_exprs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, LogicalPlan};
use datafusion::physical_expr::expressions::Literal;
use itertools::Itertools;
use mct_guard_core::accumulators::Adapted;
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::{ExprStage, Hook, Rewritten};
use mct_guard_core::walk::{rewrite_exprs, rewrite_nodes};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, |expr, _| {
        patch_ordered(&SortingStrings, expr)
    }),
    Hook::AfterOptimizer(|plan| rewrite_nodes(plan, rewrite_nth_values)),
    Hook::Aggregates(|| functions_of(&SortingStrings)),
    Hook::Aggregates(|| functions_of(&NthOfList)),
];

fn patch_ordered(patch: &'static dyn AggregatePatch, expr: Expr) -> Result<Transformed<Expr>> {
    apply_if(patch, expr, |call| !call.order_by.is_empty())
}

/// Our `nth_value` keeps all values, so it is used only where DataFusion's can't be.
fn rewrite_nth_values(node: LogicalPlan) -> Rewritten {
    let LogicalPlan::Aggregate(aggregate) = &node else {
        return Ok(Transformed::no(node));
    };
    let calls = find_aggregate_exprs(&aggregate.aggr_expr);
    let mut orders = calls.iter().filter_map(|call| match call {
        Expr::AggregateFunction(call) if call.func.name() == "nth_value" => {
            Some(&call.params.order_by)
        }
        _ => None,
    });
    if orders.all_equal() {
        return Ok(Transformed::no(node));
    }
    rewrite_exprs(node, |expr| {
        expr.transform_up(|part| patch_ordered(&NthOfList, part))
    })
}

/// DataFusion's accumulator sorts its values whether or not they came in order.
#[derive(Debug)]
struct SortingStrings;

impl AggregatePatch for SortingStrings {
    fn label(&self) -> &'static str {
        "sorting"
    }

    fn names(&self) -> &'static [&'static str] {
        &["string_agg"]
    }

    fn order_sensitivity(&self, _: &AggregateUDF) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::SoftRequirement
    }
}

#[derive(Debug)]
struct NthOfList;

impl AggregatePatch for NthOfList {
    fn label(&self) -> &'static str {
        "sorting"
    }

    fn names(&self) -> &'static [&'static str] {
        &["nth_value"]
    }

    fn order_sensitivity(&self, _: &AggregateUDF) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::SoftRequirement
    }

    fn state_fields(&self, _: &AggregateUDF, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        array_agg_udaf().state_fields(args)
    }

    fn accumulator(
        &self,
        _: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let written = args.exprs[1].downcast_ref::<Literal>().map(Literal::value);
        let Some(&ScalarValue::Int64(Some(position))) = written else {
            return not_impl_err!("nth_value at a position that is no constant");
        };
        let element = args.return_type().clone();
        let list = DataType::new_list(element.clone(), true);
        let values = array_agg_udaf().accumulator(AccumulatorArgs {
            return_field: Arc::new(Field::new(args.name, list, true)),
            exprs: &args.exprs[..1],
            expr_fields: &args.expr_fields[..1],
            ..args
        })?;
        // The keys of the ORDER BY follow the arguments.
        let adapted = Adapted::new(values)
            .with_arguments(|args| Ok([&args[..1], &args[2..]].concat()))
            .with_answer(move |values| element_at(&values.evaluate()?, position, &element));
        Ok(Box::new(adapted))
    }
}

/// The first element is at 1, and the last at -1.
fn element_at(list: &ScalarValue, position: i64, element: &DataType) -> Result<ScalarValue> {
    let ScalarValue::List(list) = list else {
        return internal_err!("array_agg gave no list");
    };
    let values = list.value(0);
    let index = match position {
        0.. => position - 1,
        _ => values.len() as i64 + position,
    };
    match usize::try_from(index) {
        Ok(index) if index < values.len() => ScalarValue::try_from_array(&values, index),
        _ => ScalarValue::try_from(element),
    }
}
