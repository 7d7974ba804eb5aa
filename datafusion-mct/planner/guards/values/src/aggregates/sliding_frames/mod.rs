//! When a row leaves a window's frame, DataFusion subtracts it from the totals. For floats that
//! doesn't undo the adding: a large value wipes out the small ones for good, an infinity leaves NaN
//! behind, and a variance turns negative. `bit_xor` forgets that only NULLs are left, and the other
//! aggregates of bits and booleans fail.
//!
//! These aggregates only ever merge what is in the frame. They are used for growing frames too,
//! since DataFusion makes those slide when it reverses a window.
//!
//! Approximate aggregates, and most with DISTINCT, can't slide at all. Each of their frames is
//! aggregated anew.

mod queue;

use std::ops::{BitAnd, BitOr, BitXor};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, downcast_integer};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, ExprSchemable};
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use queue::Fold;

use super::moments::Moments;

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::Aggregates(|| functions_of(&Sliding)),
];

const NEVER_SLIDING: &[&str] = &[
    "any_value",
    "approx_distinct",
    "approx_median",
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
];

fn rewrite(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    apply_if(&Sliding, expr, |call| {
        let name = call.function.name();
        let has_queue = |value: &Expr| matches!(value.get_type(context.schema), Ok(found) if queue_for(name, &found).is_some());
        call.is_over_window
            && (call.is_distinct
                || NEVER_SLIDING.contains(&name)
                || call.args.first().is_some_and(has_queue))
    })
}

#[derive(Debug)]
struct Sliding;

impl AggregatePatch for Sliding {
    fn label(&self) -> &'static str {
        "sliding"
    }

    fn names(&self) -> &'static [&'static str] {
        &[
            "any_value",
            "approx_distinct",
            "approx_median",
            "approx_percentile_cont",
            "approx_percentile_cont_with_weight",
            "avg",
            "bit_and",
            "bit_or",
            "bit_xor",
            "bool_and",
            "bool_or",
            "corr",
            "covar_pop",
            "covar_samp",
            "median",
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
            "sum",
            "var",
            "var_pop",
        ]
    }

    fn sliding_accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Option<Box<dyn Accumulator>>> {
        let queue = queue_for(stock.name(), args.expr_fields[0].data_type());
        Ok(queue.filter(|_| !args.is_distinct))
    }
}

/// Our accumulator for an aggregate of this type, if it needs one.
fn queue_for(name: &str, argument: &DataType) -> Option<Box<dyn Accumulator>> {
    macro_rules! of_integer_type {
        ($integer:ty) => {
            of_bits::<$integer>(name)
        };
    }
    downcast_integer! {
        argument => (of_integer_type),
        DataType::Boolean => of_booleans(name),
        DataType::Float64 => of_floats(name),
        _ => None,
    }
}

fn value_at<T: ArrowPrimitiveType>(values: &ArrayRef, row: usize) -> Option<T::Native> {
    let values = values.as_primitive::<T>();
    values.is_valid(row).then(|| values.value(row))
}

fn of_bits<T>(name: &str) -> Option<Box<dyn Accumulator>>
where
    T: ArrowPrimitiveType,
    T::Native: BitAnd<Output = T::Native> + BitOr<Output = T::Native> + BitXor<Output = T::Native>,
    ScalarValue: From<Option<T::Native>>,
{
    let fold = Fold {
        of_row: |args, row| value_at::<T>(&args[0], row),
        merge: match name {
            "bit_and" => BitAnd::bitand,
            "bit_or" => BitOr::bitor,
            "bit_xor" => BitXor::bitxor,
            _ => return None,
        },
    };
    Some(fold.sliding(Some))
}

fn of_booleans(name: &str) -> Option<Box<dyn Accumulator>> {
    let fold: Fold<bool> = Fold {
        of_row: |args, row| {
            let values = args[0].as_boolean();
            values.is_valid(row).then(|| values.value(row))
        },
        merge: match name {
            "bool_and" => BitAnd::bitand,
            "bool_or" => BitOr::bitor,
            _ => return None,
        },
    };
    Some(fold.sliding(Some))
}

#[derive(Debug, Clone, Copy)]
struct Total {
    sum: f64,
    count: u64,
}

const TOTAL: Fold<Total> = Fold {
    of_row: |args, row| value_at::<Float64Type>(&args[0], row).map(|sum| Total { sum, count: 1 }),
    merge: |earlier, later| Total {
        sum: earlier.sum + later.sum,
        count: earlier.count + later.count,
    },
};

/// SQL names `y` before `x`. A single argument is both.
const MOMENTS: Fold<Moments> = Fold {
    of_row: |args, row| {
        let y = value_at::<Float64Type>(args.first()?, row)?;
        let x = value_at::<Float64Type>(args.last()?, row)?;
        Some(Moments::of(x, y))
    },
    merge: Moments::merge,
};

pub(crate) fn of_floats(name: &str) -> Option<Box<dyn Accumulator>> {
    Some(match name {
        "sum" => TOTAL.sliding(|total| Some(total.sum)),
        "avg" => TOTAL.sliding(|total| Some(total.sum / total.count as f64)),
        "var" | "covar_samp" => MOMENTS.sliding(Moments::sample_covariance),
        "var_pop" | "covar_pop" => MOMENTS.sliding(Moments::population_covariance),
        "stddev" => MOMENTS.sliding(|of| of.sample_covariance().map(f64::sqrt)),
        "stddev_pop" => MOMENTS.sliding(|of| of.population_covariance().map(f64::sqrt)),
        "corr" => MOMENTS.sliding(Moments::correlation),
        "regr_slope" => MOMENTS.sliding(Moments::slope),
        "regr_intercept" => MOMENTS.sliding(Moments::intercept),
        "regr_r2" => MOMENTS.sliding(Moments::r_squared),
        "regr_avgx" => MOMENTS.sliding(|of| Some(of.mean_x)),
        "regr_avgy" => MOMENTS.sliding(|of| Some(of.mean_y)),
        "regr_sxx" => MOMENTS.sliding(|of| Some(of.xx)),
        "regr_syy" => MOMENTS.sliding(|of| Some(of.yy)),
        "regr_sxy" => MOMENTS.sliding(|of| Some(of.xy)),
        _ => return None,
    })
}
