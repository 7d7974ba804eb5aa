//! DataFusion pushes a sort's LIMIT down to any sort below that gives the same order, past an
//! OFFSET, a DISTINCT or a window. And it pushes a sort below another LIMIT.
//!
//! So an operator that needs an order is told nothing of its input's, where a limit is involved.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::constants::ForgetConstantsExec;
use super::hooks::{Hook, Place, Plan};

pub(super) const HOOKS: &[Hook] = &[Hook::Physical {
    name: "mct_limits",
    place: Place::Before("EnsureRequirements"),
    rewrite: |plan| plan.transform_up(keep_apart).data(),
}];

fn has_limit(node: &Plan) -> bool {
    node.fetch().is_some() || node.is::<GlobalLimitExec>()
}

/// Whether an operator sorts its input, or may have it sorted.
fn needs_order(node: &Plan) -> bool {
    // That one only repeats the query's own ORDER BY, which lies below it.
    if node.is::<OutputRequirementExec>() {
        return false;
    }
    node.is::<SortExec>() || node.required_input_ordering().iter().any(Option::is_some)
}

fn keep_apart(node: Plan) -> Result<Transformed<Plan>> {
    if !needs_order(&node) {
        return Ok(Transformed::no(node));
    }
    let is_top_k = has_limit(&node);
    node.map_children(|input| {
        let is_at_risk = |below: &Plan| Ok(has_limit(below) || (is_top_k && needs_order(below)));
        // An endless stream can't be sorted anew.
        let is_left_alone = input.is::<ForgetConstantsExec>() || input.boundedness().is_unbounded();
        if is_left_alone || !input.exists(is_at_risk)? {
            return Ok(Transformed::no(input));
        }
        Ok(Transformed::yes(ForgetConstantsExec::over(input)))
    })
}
