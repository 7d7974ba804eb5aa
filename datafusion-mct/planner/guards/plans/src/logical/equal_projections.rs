//! Of two equal projections in a row, DataFusion applies just one, though each may add 1 to `x`.
//!
//! Two can be equal only if one gives a new value the name of a column that it reads. While the rule
//! runs, such a projection reads that column under another name.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::{has_expr, has_node, rewrite_exprs, rewrite_nodes};

pub const HOOKS: &[Hook] = &[Hook::AroundOptimizer {
    rule: "optimize_projections",
    around: AroundOptimizer::WholePlan(merge_under_other_names),
}];

fn merge_under_other_names(
    stock: &dyn OptimizerRule,
    mut plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if has_node(&plan, |node| Ok(!replaced_columns(node).is_empty()))? {
        plan = rewrite_nodes(plan, |node| rename_inputs(node, config))?;
    }
    stock.rewrite(plan, config)
}

/// The columns of a projection's input that it gives other values.
fn replaced_columns(node: &LogicalPlan) -> Vec<Column> {
    let LogicalPlan::Projection(Projection {
        expr,
        input,
        schema,
        ..
    }) = node
    else {
        return Vec::new();
    };
    let mut replaced = Vec::new();
    for (item, name) in expr.iter().zip(schema.iter()) {
        let is_plain = matches!(item, Expr::Column(_));
        if !is_plain && item.any_column_refs() {
            let name = Column::from(name);
            let is_read = |(table, field): (Option<&TableReference>, &FieldRef)| {
                *field.name() == name.name && table == name.relation.as_ref()
            };
            let is_renamed_to_itself =
                matches!(item, Expr::Alias(alias) if alias.expr.try_as_col() == Some(&name));
            if !is_renamed_to_itself && input.schema().iter().any(is_read) {
                replaced.push(name);
            }
        }
    }
    replaced
}

fn rename_inputs(node: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let replaced = replaced_columns(&node);
    // A subquery refers to the columns by their names.
    if replaced.is_empty() || has_expr(&node, is_correlated)? {
        return Ok(Transformed::no(node));
    }
    let prefix = config.alias_generator().next("__input");
    let new_name = |column: &Column| {
        let at = replaced.iter().position(|other| other == column)?;
        Some(Column::new_unqualified(format!("{prefix}_{at}")))
    };
    let node = node.map_children(|input| {
        let columns = input
            .schema()
            .columns()
            .into_iter()
            .map(|column| match new_name(&column) {
                Some(renamed) => Expr::Column(column).alias(renamed.name),
                None => Expr::Column(column),
            });
        LogicalPlanBuilder::from(input)
            .project(columns)?
            .build()
            .map(Transformed::yes)
    })?;
    rewrite_exprs(node.data, |item| {
        item.transform_up(|part| match part.try_as_col().and_then(new_name) {
            Some(renamed) => Ok(Transformed::yes(renamed.into())),
            None => Ok(Transformed::no(part)),
        })
    })
}

fn is_correlated(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(subquery) if !subquery.outer_ref_columns.is_empty())
}
