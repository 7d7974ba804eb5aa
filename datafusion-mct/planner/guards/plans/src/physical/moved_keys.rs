//! DataFusion knows that the keys of a GROUP BY are unique, and remembers them by their positions.
//! Above a projection or another GROUP BY, other columns are in those positions. Rows in order of
//! such a column then pass for sorted by any further key, and a sort is left out.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Constraint, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::projection::ProjectionExec;
use mct_guard_core::hooks::{Hook, Place, Plan};

use super::constants::ForgetConstantsExec;

pub const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_moved_keys",
    place: Place::Before("EnsureRequirements"),
    rewrite: |plan| plan.transform_up(forget_false_keys).data(),
}];

fn forget_false_keys(plan: Plan) -> Result<Transformed<Plan>> {
    let schema = plan.schema();
    let is_misleading = |constraint: &Constraint| match constraint {
        Constraint::PrimaryKey(key) => is_false(&plan, key),
        // Nothing is concluded from a key that can be NULL.
        Constraint::Unique(key) => {
            let is_nullable = |&at: &usize| schema.fields().get(at).is_none_or(|f| f.is_nullable());
            !key.iter().any(is_nullable) && is_false(&plan, key)
        }
    };
    let constraints = plan.equivalence_properties().constraints();
    if constraints.iter().any(is_misleading) {
        return ForgetConstantsExec::hide(plan);
    }
    Ok(Transformed::no(plan))
}

/// Whether an operator may have put other columns into the positions of a key.
fn is_false(plan: &Plan, key: &[usize]) -> bool {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let stays = |&at: &usize| {
            let column = projection.expr().get(at);
            let column = column.and_then(|item| item.expr.downcast_ref::<Column>());
            column.is_some_and(|column| column.index() == at)
        };
        return !key.iter().all(stays);
    }
    plan.downcast_ref::<AggregateExec>().is_some_and(|groups| {
        groups.mode().output_mode() == AggregateOutputMode::Final
            && (key.len() < groups.group_expr().expr().len() || !groups.group_expr().is_single())
    })
}
