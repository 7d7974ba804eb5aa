//! DataFusion calls a cast by the name of what it casts, and finds unique keys by name. So if `ts`
//! is unique, `CAST(ts AS DATE)` seems to be too, and later keys of a GROUP BY or ORDER BY are dropped.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, Query, Select, SelectItem, TableFactor};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::syntax::{alias, parenthesize, selects_of};
use mct_value_guards::time::far_times::TO_TIMESTAMP;

use crate::logical::unnested_keys::{has_keys, without_keys};

pub const HOOKS: &[Hook] = &[
    // The SQL planner adds to a GROUP BY all the columns that its keys seem to determine. So what
    // such a query reads must have no known keys from the start.
    Hook::SqlQuery(mark_relations),
    Hook::Relation(plan_marked),
    Hook::AroundOptimizer {
        rule: "eliminate_duplicated_expr",
        around: AroundOptimizer::EachCall(keep_sort_keys),
    },
];

const MARK: &str = "mct#no keys";

fn is_cast(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Nested(inner) => is_cast(inner),
        ast::Expr::Function(call) => call.name.to_string() == TO_TIMESTAMP,
        other => matches!(other, ast::Expr::Cast { .. }),
    }
}

/// A key may also be the position or the alias of an item.
fn may_group_by_cast(select: &Select) -> bool {
    let keys = match &select.group_by {
        GroupByExpr::Expressions(keys, _) if keys.is_empty() => return false,
        GroupByExpr::Expressions(keys, _) => &keys[..],
        GroupByExpr::All(_) => &[],
    };
    let is_cast_column = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => is_cast(expr),
        _ => false,
    };
    keys.iter().any(is_cast) || select.projection.iter().any(is_cast_column)
}

fn mark_relations(query: &mut Query) -> Result<()> {
    for select in selects_of(&mut query.body) {
        if !may_group_by_cast(select) {
            continue;
        }
        for tables in &mut select.from {
            let joined = tables.joins.iter_mut().map(|join| &mut join.relation);
            for factor in joined.chain([&mut tables.relation]) {
                if let TableFactor::Table { .. }
                | TableFactor::Derived { lateral: false, .. }
                | TableFactor::NestedJoin { .. } = factor
                {
                    parenthesize(factor, Vec::new(), alias(MARK, Vec::new()));
                }
            }
        }
    }
    Ok(())
}

fn plan_marked(
    factor: TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<RelationPlanning> {
    let mut plan = match factor {
        TableFactor::NestedJoin {
            table_with_joins,
            alias: Some(alias),
        } if alias.name.value == MARK => context.plan(table_with_joins.relation)?,
        other => return Ok(RelationPlanning::Original(Box::new(other))),
    };
    if has_keys(&plan) {
        plan = without_keys(plan)?.data;
    }
    Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
        plan, None,
    ))))
}

fn keep_sort_keys(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    if let LogicalPlan::Sort(sort) = &node
        && !sort.input.schema().functional_dependencies().is_empty()
    {
        let columns = sort.input.schema().field_names();
        let poses_as_column = |key: &Expr| {
            key.try_as_col().is_none() && columns.contains(&key.schema_name().to_string())
        };
        if sort.expr.iter().any(|key| poses_as_column(&key.expr)) {
            return Ok(Transformed::no(node));
        }
    }
    stock.rewrite(node, config)
}
