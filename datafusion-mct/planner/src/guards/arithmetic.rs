//! Runs the guards that change the type of arithmetic.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use mct_guard_core::hooks::{ExprStage, Hook};

use super::all_hooks;

pub(super) const HOOKS: &[Hook] = &[
    Hook::Session(add_planner),
    Hook::Expression(ExprStage::Written, |expr, context| {
        Ok(rewrite(expr, context.schema))
    }),
];

/// As an extension, it marks a session that has it.
#[derive(Debug)]
struct Arithmetic;

fn add_planner(state: &mut SessionState) {
    if state.config().get_extension::<Arithmetic>().is_none() {
        let planner = Arc::new(Arithmetic);
        state.config_mut().set_extension(Arc::clone(&planner));
        // A `SessionState` refuses none.
        _ = state.register_expr_planner(planner);
    }
}

impl ExprPlanner for Arithmetic {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let rewritten = rewrite(binary_expr(raw.left, operator, raw.right), schema);
        Ok(match rewritten.data {
            // The application's own planners may still want it.
            Expr::BinaryExpr(binary) if !rewritten.transformed => {
                PlannerResult::Original(RawBinaryExpr {
                    op: raw.op,
                    left: *binary.left,
                    right: *binary.right,
                })
            }
            planned => PlannerResult::Planned(planned),
        })
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let mut result = Transformed::no(expr);
    if !matches!(&result.data, Expr::BinaryExpr(binary) if binary.op.is_numerical_operators()) {
        return result;
    }
    for hook in all_hooks() {
        if let Hook::Arithmetic(rewrite) = hook
            && !result.transformed
            && let Expr::BinaryExpr(binary) = result.data
        {
            result = rewrite(binary, schema);
        }
    }
    result
}
