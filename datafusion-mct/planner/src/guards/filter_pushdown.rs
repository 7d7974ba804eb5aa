//! DataFusion pushes a filter that reads no column below any aggregate.
//!
//! A total has its row even with no input, so `WHERE n = 1 AND n = 2`, which becomes `false`, would keep it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion's rule, which leaves a filter above an aggregate that has a total.
#[derive(Debug)]
pub(super) struct AboveTotals(pub Arc<dyn OptimizerRule + Send + Sync>);

/// Whether an aggregate may have a row for no input.
pub(super) fn has_total(aggregate: &Aggregate) -> bool {
    aggregate
        .group_expr
        .iter()
        .all(|key| matches!(key, Expr::GroupingSet(_)))
}

impl OptimizerRule for AboveTotals {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut below = &plan;
        while let LogicalPlan::Filter(filter) = below {
            below = &filter.input;
        }
        if matches!(below, LogicalPlan::Aggregate(aggregate) if has_total(aggregate)) {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}
