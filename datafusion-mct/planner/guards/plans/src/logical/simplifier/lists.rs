//! Finds the tests that the simplifier might merge wrongly.
//!
//! It makes lists of equalities, and intersects or subtracts two lists for one operand. That is
//! right only for constants that aren't NULL, and only where NULL and false are the same.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use super::pattern_of;

/// A list is made of at least two equalities.
const LIST: usize = 2;

/// The columns of a node that have two lists, of which one can't be merged.
pub(super) struct Lists {
    columns: HashSet<Column>,
}

/// How a column is tested in one expression.
#[derive(Default)]
struct Tests {
    equalities: usize,
    any_is_delicate: bool,
}

impl Lists {
    pub fn of(node: &LogicalPlan) -> Result<Self> {
        let is_condition = matches!(
            node,
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::TableScan(_)
        );
        let mut columns = HashSet::new();
        node.apply_expressions(|expr| {
            let mut by_column = HashMap::new();
            count_tests(expr, is_condition, &mut by_column)?;
            for (column, tests) in by_column {
                if tests.any_is_delicate && tests.equalities >= 2 * LIST {
                    columns.insert(column.clone());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { columns })
    }

    pub fn may_be_merged(&self, expr: &Expr) -> bool {
        let is_listed = |column: &&Column| self.columns.contains(*column);
        !self.columns.is_empty()
            && equalities_in(expr) > 0
            && expr.column_refs().iter().any(is_listed)
    }
}

/// How many equalities with a constant an expression stands for, up to a list's worth.
fn equalities_in(expr: &Expr) -> usize {
    match expr {
        Expr::InList(_) => LIST,
        Expr::Like(_) => 1,
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Eq | Operator::NotEq) => {
            usize::from(!binary.left.any_column_refs() || !binary.right.any_column_refs())
        }
        // `^(a|b)$` becomes a list.
        other if pattern_of(other).is_some() => LIST,
        _ => 0,
    }
}

fn count_tests<'a>(
    expr: &'a Expr,
    is_condition: bool,
    by_column: &mut HashMap<&'a Column, Tests>,
) -> Result<()> {
    // Each part, and whether only ANDs and ORs lie between it and the top of a condition.
    let mut parts = vec![(expr, is_condition)];
    while let Some((part, is_condition)) = parts.pop() {
        let equalities = equalities_in(part);
        if equalities > 0 {
            let is_delicate = !is_condition || !is_plain(part);
            for column in part.column_refs() {
                let tests = by_column.entry(column).or_default();
                tests.equalities += equalities;
                tests.any_is_delicate |= is_delicate;
            }
        }
        let is_logic = matches!(part, Expr::BinaryExpr(binary) if binary.op.is_logic_operator());
        part.apply_children(|operand| {
            parts.push((operand, is_condition && is_logic));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(())
}

/// Whether a test is true for just some constants, none of which is NULL.
fn is_plain(test: &Expr) -> bool {
    let is_value = |mut item: &Expr| {
        while let Expr::Cast(cast) = item {
            item = &cast.expr;
        }
        item.as_literal().is_some_and(|value| !value.is_null())
    };
    match test {
        Expr::InList(list) => !list.negated && list.list.iter().all(is_value),
        other => pattern_of(other).is_none(),
    }
}
