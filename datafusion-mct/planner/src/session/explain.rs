//! Keeps our rules out of the `EXPLAIN VERBOSE` of a query that they left alone.

use std::sync::Arc;

use datafusion::logical_expr::{PlanType, StringifiedPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;

const OUR_PREFIX: &str = "mct_";

fn is_ours(step: &StringifiedPlan) -> bool {
    match &step.plan_type {
        PlanType::AnalyzedLogicalPlan {
            analyzer_name: rule,
        }
        | PlanType::OptimizedLogicalPlan {
            optimizer_name: rule,
        }
        | PlanType::OptimizedPhysicalPlan {
            optimizer_name: rule,
        } => rule.starts_with(OUR_PREFIX),
        _ => false,
    }
}

/// An EXPLAIN without the lines of our rules. Any other plan is returned as it is.
pub(crate) fn without_our_steps(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    let Some(explain) = plan.downcast_ref::<ExplainExec>() else {
        return plan;
    };
    let mut steps = explain.stringified_plans().to_vec();
    steps.retain(|step| !is_ours(step));
    Arc::new(ExplainExec::new(plan.schema(), steps, explain.verbose()))
}
