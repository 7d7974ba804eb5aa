//! DataFusion moves the reading of a struct's field down to its scan, and breaks the plan at a join or an UNNEST.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

pub(super) const RULES: [&str; 2] = ["extract_leaf_expressions", "push_down_leaf_projections"];

/// One of those rules, for the plans that have neither.
#[derive(Debug)]
pub(super) struct WithoutJoins(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for WithoutJoins {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let search = plan.apply_with_subqueries(|node| match node {
            LogicalPlan::Join(_) | LogicalPlan::Unnest(_) => Ok(TreeNodeRecursion::Stop),
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        match self.0.apply_order() {
            _ if search == TreeNodeRecursion::Stop => Ok(Transformed::no(plan)),
            Some(_) => plan.transform_down_with_subqueries(|node| self.0.rewrite(node, config)),
            None => self.0.rewrite(plan, config),
        }
    }
}
