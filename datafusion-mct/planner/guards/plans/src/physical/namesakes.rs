//! DataFusion pushes a physical filter down by the names of its columns, so it can end up on
//! another of the same name.
//!
//! That is so for both a WHERE and the filters that a join or a sort makes while it runs.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use itertools::Itertools;
use mct_guard_core::hooks::{Hook, Plan};

use super::barrier::with_barriers;

pub const HOOKS: &[Hook] = &[Hook::AroundPhysical {
    prefix: "FilterPushdown",
    around: push_down_with_barriers,
}];

fn name_of(expr: &Arc<dyn PhysicalExpr>) -> Option<&str> {
    expr.downcast_ref::<Column>().map(Column::name)
}

/// The names of an operator's columns that would lead to other values in or below it.
fn misleading_names(plan: &Plan) -> HashSet<String> {
    let schema = plan.schema();
    let mut names = schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .duplicates()
        .collect_vec();
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        // A filter on a semi join's key is given to both sides.
        let other_side = match join.join_type() {
            JoinType::LeftSemi => Some(join.right()),
            JoinType::RightSemi => Some(join.left()),
            _ => None,
        };
        if let Some(other_side) = other_side {
            for (left, right) in join.on() {
                if name_of(left) != name_of(right) {
                    let key_names = [name_of(left), name_of(right)].into_iter().flatten();
                    names.extend(
                        key_names.filter(|name| other_side.schema().index_of(name).is_ok()),
                    );
                }
            }
        }
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        // A computed key may have the name of a column that it reads.
        for (key, name) in aggregate.group_expr().expr() {
            if name_of(key) != Some(name) {
                names.push(name);
            }
        }
    }
    names.into_iter().map(String::from).collect()
}

fn push_down_with_barriers(stock: &dyn Fn(Plan) -> Result<Plan>, plan: Plan) -> Result<Plan> {
    with_barriers(stock, plan, |node| {
        Some(misleading_names(node)).filter(|names| !names.is_empty())
    })
}
