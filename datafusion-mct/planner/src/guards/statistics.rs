//! DataFusion answers COUNT, MIN and MAX from statistics that are not those of the aggregate's input.
//!
//! It looks past an aggregate with a FILTER to another below it, and it takes the bounds of a cast for the casts of bounds.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateOutputMode,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

type Plan = Arc<dyn ExecutionPlan>;

/// DataFusion's rule, for the aggregates whose input is the rows of scans as they are.
#[derive(Debug)]
pub(super) struct OfScansOnly(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

/// What the last stage of an aggregate with no groups reads, below its first stage.
fn input_of_total(plan: &Plan) -> Option<&Plan> {
    let last = plan.downcast_ref::<AggregateExec>()?;
    let first = match last.mode().input_mode() {
        AggregateInputMode::Raw => last,
        AggregateInputMode::Partial => last.input().downcast_ref::<AggregateExec>()?,
    };
    let is_last = last.mode().output_mode() == AggregateOutputMode::Final;
    (is_last && first.group_expr().is_true_no_grouping()).then(|| first.input())
}

fn changes_rows(plan: &Plan) -> bool {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => !projection
            .expr()
            .iter()
            .all(|it| it.expr.is::<Column>() || it.expr.is::<Literal>()),
        None => !plan.children().is_empty() && !plan.is::<UnionExec>(),
    }
}

impl PhysicalOptimizerRule for OfScansOnly {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let answer = |node: Plan| match input_of_total(&node) {
            Some(input) if !input.exists(|below| Ok(changes_rows(below)))? => Ok(Transformed::new(
                self.0.optimize(node, config)?,
                true,
                TreeNodeRecursion::Jump,
            )),
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_down(answer).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
