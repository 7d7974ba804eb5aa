//! Turns a long chain of AND or of OR into a balanced tree, whose depth is the logarithm of its
//! length.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr};
use mct_guard_core::walk::{has_expr, rewrite_exprs};

/// A chain of up to this many terms stays as it was written.
const MAX_UNBALANCED: usize = 32;

/// Balances the long chains of a plan. Their terms keep their order, and columns their names.
pub fn balance_conditions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let balance_node = |node: LogicalPlan| {
        if !has_expr(&node, is_long_chain)? {
            return Ok(Transformed::no(node));
        }
        rewrite_exprs(node, |expr| expr.transform_down(balance))
    };
    plan.transform_up_with_subqueries(balance_node).data()
}

/// The parser nests a chain to the left.
fn is_long_chain(mut expr: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr {
        op: operator @ (Operator::And | Operator::Or),
        ..
    }) = expr
    else {
        return false;
    };
    for _ in 0..MAX_UNBALANCED {
        match expr {
            Expr::BinaryExpr(link) if link.op == *operator => expr = &link.left,
            _ => return false,
        }
    }
    true
}

fn balance(mut chain: Expr) -> Result<Transformed<Expr>> {
    let operator = match &chain {
        Expr::BinaryExpr(link) if is_long_chain(&chain) => link.op,
        _ => return Ok(Transformed::no(chain)),
    };
    let mut terms = Vec::new();
    let first = loop {
        match chain {
            Expr::BinaryExpr(link) if link.op == operator => {
                terms.push(*link.right);
                chain = *link.left;
            }
            first => break first,
        }
    };
    terms.push(first);
    terms.reverse();
    Ok(Transformed::yes(tree_of(terms, operator)))
}

/// There is at least one term.
fn tree_of(mut terms: Vec<Expr>, operator: Operator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = terms.split_off(terms.len() / 2);
    binary_expr(tree_of(terms, operator), operator, tree_of(right, operator))
}
