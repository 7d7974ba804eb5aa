//! DataFusion finds the wrong peers of a row in a RANGE frame.
//!
//! - It refuses a key that is a TIME, a BINARY or a struct, and compares nested keys in another order
//!   than they are sorted in. Without offsets a GROUPS frame is the same, and only tests equality.
//! - It answers a frame that ends at `n PRECEDING` before it has seen the next batch. But the frame
//!   of a NULL or a NaN holds all its peers. Such a window waits for all its rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::{
    Expr, ExprSchemable, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook, Place, Plan};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, count_groups),
    // Until then a window may be reversed, or rebuilt as the other operator.
    Hook::Physical {
        name: "mct_window_peers",
        place: Place::Last,
        rewrite: |plan| plan.transform_up(wait_for_peers).data(),
    },
];

fn lacks_ranges(key: &DataType) -> bool {
    key.is_nested()
        || key.is_binary()
        || matches!(
            key,
            DataType::Time32(_) | DataType::Time64(_) | DataType::FixedSizeBinary(_)
        )
}

fn count_groups(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && let frame = &mut call.params.window_frame
        && frame.units == WindowFrameUnits::Range
        && let Some(key) = (call.params.order_by.iter())
            .filter_map(|key| key.expr.get_type(context.schema).ok())
            .find(lacks_ranges)
    {
        let in_groups = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Ok(WindowFrameBound::CurrentRow),
            _ if !bound.is_unbounded() => not_impl_err!("RANGE with an offset, for a key of {key}"),
            WindowFrameBound::Preceding(_) => Ok(WindowFrameBound::Preceding(UNBOUNDED)),
            WindowFrameBound::Following(_) => Ok(WindowFrameBound::Following(UNBOUNDED)),
        };
        let start = in_groups(&frame.start_bound)?;
        let end = in_groups(&frame.end_bound)?;
        *frame = WindowFrame::new_bounds(WindowFrameUnits::Groups, start, end);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);

fn wait_for_peers(plan: Plan) -> Result<Transformed<Plan>> {
    let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() else {
        return Ok(Transformed::no(plan));
    };
    let input = window.input();
    let schema = input.schema();
    let mut answers_early = false;
    for call in window.window_expr() {
        let frame = call.get_window_frame();
        if frame.units == WindowFrameUnits::Range
            && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
            && let Some(key) = call.order_by().first()
        {
            answers_early |=
                key.expr.nullable(&schema)? || key.expr.data_type(&schema)?.is_floating();
        }
    }
    if !answers_early || input.boundedness().is_unbounded() {
        return Ok(Transformed::no(plan));
    }
    let can_repartition = !window.partition_keys().is_empty();
    let calls = window.window_expr().to_vec();
    let waiting = WindowAggExec::try_new(calls, Arc::clone(input), can_repartition)?;
    Ok(Transformed::yes(Arc::new(waiting)))
}
