//! DataFusion copies the operand of BETWEEN, COALESCE and others, so a `random()` in it is drawn
//! again for each copy.
//!
//! Such a call moves to a projection below. The optimizer puts it back only if it has one reader.
//!
//! It also pushes a random sample below a window or an UNNEST, and a filter into a random group key.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::{has_expr, rewrite_exprs, rewrite_nodes};

pub const HOOKS: &[Hook] = &[
    Hook::AfterCoercion {
        name: "mct_volatile",
        rewrite: |plan, _| rewrite_nodes(plan, rewrite_node),
    },
    Hook::AroundOptimizer {
        rule: "push_down_filter",
        around: AroundOptimizer::EachCall(keep_filter_in_place),
    },
];

/// It is volatile only so that it isn't folded, and must stay where a scan can find it.
const FILE_NAME: &str = "input_file_name";

pub(super) fn is_random(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if expr.is_volatile_node() && call.name() != FILE_NAME)
}

/// Whether some rule may copy an operand of the expression. Any function can have such a rule.
fn may_copy_operands(expr: &Expr) -> bool {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expr {
        Expr::BinaryExpr(binary) => matches!(
            binary.op,
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch
        ),
        Expr::Between(_)
        | Expr::Case(_)
        | Expr::InList(_)
        | Expr::InSubquery(_)
        | Expr::SetComparison(_)
        | Expr::ScalarFunction(_) => true,
        _ => false,
    }
}

fn rewrite_node(node: LogicalPlan) -> Rewritten {
    if !has_expr(&node, is_random)? {
        return Ok(Transformed::no(node));
    }
    let input = match &node {
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_) => node.inputs()[0].schema().clone(),
        LogicalPlan::Join(_) if has_expr(&node, is_always_copied)? => {
            return not_impl_err!(
                "BETWEEN or COALESCE of a volatile function in a join's condition is not supported"
            );
        }
        _ => return Ok(Transformed::no(node)),
    };
    let columns = node.schema().columns();
    let mut calls = Vec::new();
    let rewritten = rewrite_exprs(node, |expr| {
        expr.transform_down(|expr| take_calls(expr, &input, &mut calls))
    })?;
    if calls.is_empty() {
        return Ok(rewritten);
    }
    let with_calls = |rows| {
        let carried = input.columns().into_iter().map(Expr::Column);
        let projection = LogicalPlanBuilder::from(rows).project(carried.chain(calls.clone()))?;
        projection.build().map(Transformed::yes)
    };
    let node = rewritten
        .data
        .map_children(with_calls)?
        .data
        .recompute_schema()?;
    if node.schema().fields().len() == columns.len() {
        return Ok(Transformed::yes(node));
    }
    let without_calls = LogicalPlanBuilder::from(node).project(columns)?;
    without_calls.build().map(Transformed::yes)
}

fn is_always_copied(expr: &Expr) -> bool {
    let copies = match expr {
        Expr::ScalarFunction(call) => ["coalesce", "nvl"].contains(&call.name()),
        other => matches!(other, Expr::Between(_)),
    };
    copies && expr.is_volatile()
}

/// Replaces the volatile calls among an expression's operands by columns, and adds them to `calls`.
fn take_calls(expr: Expr, input: &DFSchema, calls: &mut Vec<Expr>) -> Result<Transformed<Expr>> {
    if !may_copy_operands(&expr) {
        return Ok(Transformed::no(expr));
    }
    // A CASE may be there to keep arguments from a function that would fail on them.
    let has_case = expr.exists(|part| Ok(matches!(part, Expr::Case(_))))?;
    let mut take = |part: Expr| {
        let can_move =
            matches!(&part, Expr::ScalarFunction(call) if call.args.is_empty() || !has_case);
        if !is_random(&part) || !can_move {
            return Ok(Transformed::no(part));
        }
        let name = format!("volatile#{}", input.fields().len() + calls.len());
        calls.push(part.alias(&name));
        Ok(Transformed::yes(Column::new_unqualified(name).into()))
    };
    let mut rewritten = expr.map_children(|operand| operand.transform_down(&mut take))?;
    rewritten.tnr = TreeNodeRecursion::Jump;
    Ok(rewritten)
}

fn keep_filter_in_place(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let mut below = &node;
    let mut is_sample = false;
    while let LogicalPlan::Filter(filter) = below {
        is_sample |= has_expr(below, is_random)?;
        below = &filter.input;
    }
    let must_stay = match below {
        LogicalPlan::Aggregate(aggregate) => {
            is_sample || aggregate.group_expr.iter().any(Expr::is_volatile)
        }
        LogicalPlan::Window(_) | LogicalPlan::Unnest(_) | LogicalPlan::Distinct(_) => is_sample,
        _ => false,
    };
    if must_stay {
        return Ok(Transformed::no(node));
    }
    stock.rewrite(node, config)
}
