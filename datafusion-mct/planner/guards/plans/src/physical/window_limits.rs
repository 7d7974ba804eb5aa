//! Below a window with a LIMIT, DataFusion sorts only the rows that it thinks are needed. It counts
//! too few where one window looks ahead into another, or where a function skips NULLs.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, StandardWindowExpr, WindowUDFExpr};
use mct_guard_core::hooks::{Hook, Plan};

pub const HOOKS: &[Hook] = &[Hook::AroundPhysical {
    prefix: "LimitPushPastWindows",
    around: run_on_one_window,
}];

/// Runs DataFusion's rule on a plan with one window, of aggregates and ranks.
fn run_on_one_window(stock: &dyn Fn(Plan) -> Result<Plan>, plan: Plan) -> Result<Plan> {
    let mut windows = 0;
    let mut reads_other_rows = false;
    plan.apply(|node| {
        if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() {
            windows += 1;
            reads_other_rows |= window
                .window_expr()
                .iter()
                .any(|call| reads_another_row(&**call));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if windows == 1 && !reads_other_rows {
        return stock(plan);
    }
    Ok(plan)
}

/// Whether it is a function such as LEAD, whose reach its frame doesn't show.
fn reads_another_row(call: &dyn WindowExpr) -> bool {
    let Some(standard) = call.as_any().downcast_ref::<StandardWindowExpr>() else {
        return false;
    };
    let function = standard.get_standard_func_expr().as_any();
    let ranks = ["row_number", "rank", "dense_rank"];
    function
        .downcast_ref::<WindowUDFExpr>()
        .is_none_or(|function| !ranks.contains(&function.fun().name()))
}
