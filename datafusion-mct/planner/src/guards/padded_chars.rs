//! DataFusion has no CHAR. Ours are read without their padding, so a literal that meets one must
//! lose its own.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, lit};
use mct_guard_core::hooks::Hook;
use mct_guard_core::tables::TableFacts;
use mct_guard_core::walk::{has_expr, rewrite_exprs, rewrite_nodes};
use mct_value_guards::scalars::operands::compared_operands;

use crate::cte::body_of_shared;

pub(super) const HOOKS: &[Hook] = &[Hook::BeforeCoercion {
    name: "mct_padded_chars",
    rewrite: |plan, context| rewrite_nodes(plan, |node| trim_literals(context.facts, node)),
}];

/// The text of a literal that ends with a space.
fn padded_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?
        .try_as_str()?
        .filter(|text| text.ends_with(' '))
}

fn trim_literals(facts: &dyn TableFacts, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_expr(&plan, |expr| padded_text(expr).is_some())? {
        return Ok(Transformed::no(plan));
    }
    let node = plan.clone();
    let trim = |mut expr: Expr| {
        let mut operands = compared_operands(&mut expr);
        let mut changed = false;
        if operands
            .iter()
            .any(|operand| reads_char(facts, &node, operand))
        {
            for operand in &mut operands {
                if let Some(text) = padded_text(operand) {
                    **operand = lit(text.trim_end_matches(' '));
                    changed = true;
                }
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    };
    rewrite_exprs(plan, |expr| expr.transform_up(trim))
}

/// Whether an expression of a node is a CHAR column of its inputs.
fn reads_char(facts: &dyn TableFacts, node: &LogicalPlan, expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => reads_char(facts, node, &alias.expr),
        Expr::Column(column) => passes_char(facts, node, column),
        _ => false,
    }
}

/// Whether a column of a node's inputs is a CHAR.
fn passes_char(facts: &dyn TableFacts, node: &LogicalPlan, column: &Column) -> bool {
    node.inputs().iter().any(|input| {
        input
            .schema()
            .maybe_index_of_column(column)
            .is_some_and(|at| is_char(facts, input, at))
    })
}

/// Whether a node's column comes unchanged from a table's CHAR column.
fn is_char(facts: &dyn TableFacts, node: &LogicalPlan, at: usize) -> bool {
    match node {
        LogicalPlan::TableScan(scan) => {
            let in_table = scan.projection.as_ref().map_or(at, |columns| columns[at]);
            scans_char(facts, scan, in_table)
        }
        LogicalPlan::Projection(projection) => reads_char(facts, node, &projection.expr[at]),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            node.inputs().iter().all(|input| is_char(facts, input, at))
        }
        _ => passes_char(
            facts,
            node,
            &Column::from(node.schema().qualified_field(at)),
        ),
    }
}

fn scans_char(facts: &dyn TableFacts, scan: &TableScan, at: usize) -> bool {
    let Ok(provider) = source_as_provider(&scan.source) else {
        return false;
    };
    if let Some(body) = body_of_shared(&*provider) {
        return is_char(facts, body, at);
    }
    facts.is_char_column(&*provider, at)
}
