//! DataFusion takes MIN, MAX and COUNT over a window to be sorted, and leaves out a sort by them.
//! They aren't once rows leave the frame, and their NULLs come at the other end.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, LogicalPlan};
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::{Hook, Rewritten};
use mct_guard_core::walk::{rewrite_exprs, rewrite_nodes};

// Other guards replace MIN and MAX of some types, and must find them first.
pub const HOOKS: &[Hook] = &[
    Hook::AfterOptimizer(|plan| rewrite_nodes(plan, rewrite_window)),
    Hook::Aggregates(|| functions_of(&Unsorted)),
];

fn rewrite_window(node: LogicalPlan) -> Rewritten {
    if !matches!(node, LogicalPlan::Window(_)) {
        return Ok(Transformed::no(node));
    }
    let rewrite = |expr: Expr| apply_if(&Unsorted, expr, |_| true);
    rewrite_exprs(node, |expr| expr.transform_up(rewrite))
}

/// It changes nothing, since no patched aggregate claims an order.
#[derive(Debug)]
struct Unsorted;

impl AggregatePatch for Unsorted {
    fn label(&self) -> &'static str {
        "running"
    }

    fn names(&self) -> &'static [&'static str] {
        &["count", "max", "min"]
    }

    fn sliding_accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Option<Box<dyn Accumulator>>> {
        stock.create_sliding_accumulator(args).map(Some)
    }
}
