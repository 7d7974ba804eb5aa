//! Where DataFusion has planned such a join itself, as for `SessionContext::sql`, `k` and `a.k` look
//! the same. A plan that may have meant the merged key by a padded one is refused.

use datafusion::common::{Column, JoinConstraint, JoinType, Result, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use mct_guard_core::walk::{has_expr, has_node};

pub(super) fn check(plan: LogicalPlan) -> Result<LogicalPlan> {
    if has_node(&plan, reads_padded_key)? {
        return not_impl_err!(
            "the key of an outer join with USING or NATURAL is not supported through SessionContext::sql. \
             Use Mct::sql, or write the join with ON"
        );
    }
    Ok(plan)
}

fn reads_padded_key(node: &LogicalPlan) -> Result<bool> {
    if !matches!(
        node,
        LogicalPlan::Projection(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Window(_)
    ) {
        return Ok(false);
    }
    let reads = |key: &Column| {
        has_expr(
            node,
            |expr| matches!(expr, Expr::Column(read) if read == key),
        )
    };
    let mut below = node.inputs();
    while let Some(input) = below.pop() {
        let join = match input {
            LogicalPlan::Join(join) => join,
            LogicalPlan::Filter(_) | LogicalPlan::Window(_) => {
                below.extend(input.inputs());
                continue;
            }
            _ => continue,
        };
        below.extend(input.inputs());
        if join.join_constraint != JoinConstraint::Using {
            continue;
        }
        for (left, right) in &join.on {
            let (Some(left), Some(right)) = (left.try_as_col(), right.try_as_col()) else {
                continue;
            };
            // A `*` shows the right side's key if that table's name sorts first.
            let is_wide =
                node.schema().fields().len() + join.on.len() >= join.schema.fields().len();
            let shows_right = right < left && is_wide && reads(right)? && !reads(left)?;
            let is_in_doubt = match join.join_type {
                JoinType::Left => shows_right,
                JoinType::Right => reads(left)?,
                JoinType::Full => shows_right || reads(left)?,
                _ => false,
            };
            if is_in_doubt {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
