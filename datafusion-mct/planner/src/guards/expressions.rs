//! Runs the guards that rewrite one expression at a time, in one walk for each stage of planning.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan};
use mct_guard_core::hooks::{ExprContext, ExprRewrite, ExprStage, Hook};
use mct_guard_core::walk::{input_schema, rewrite_exprs, rewrite_nodes};

use crate::guards::all_hooks;

pub(super) const HOOKS: &[Hook] = &[
    Hook::BeforeCoercion {
        name: "mct_written_expressions",
        rewrite: |plan, context| rewrite_plan(plan, ExprStage::Written, context.options),
    },
    Hook::AfterCoercion {
        name: "mct_coerced_expressions",
        rewrite: |plan, context| rewrite_plan(plan, ExprStage::Coerced, context.options),
    },
];

/// Gives each expression of a plan to the hooks of a stage, after its operands.
pub(super) fn rewrite_plan(
    plan: LogicalPlan,
    stage: ExprStage,
    options: &ConfigOptions,
) -> Result<LogicalPlan> {
    let rewrites: Vec<ExprRewrite> = all_hooks()
        .filter_map(|hook| match hook {
            Hook::Expression(at, rewrite) if at == stage => Some(rewrite),
            _ => None,
        })
        .collect();
    rewrite_nodes(plan, |node| {
        let context = ExprContext {
            schema: &input_schema(&node)?,
            options,
        };
        let rewrite_one = |expr: Expr| {
            let mut result = Transformed::no(expr);
            for rewrite in &rewrites {
                result = result.transform_data(|expr| rewrite(expr, &context))?;
            }
            Ok(result)
        };
        rewrite_exprs(node, |expr| expr.transform_up(rewrite_one))
    })
}
