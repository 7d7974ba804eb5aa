//! DataFusion lets a DISTINCT below a LIMIT stop early, and fails to run it if its input later turns out to be sorted.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

/// Takes the limit from such a DISTINCT. The LIMIT above it stays.
#[derive(Debug)]
pub(super) struct SortedDistinct;

fn cannot_stop_early(distinct: &AggregateExec) -> bool {
    distinct.aggr_expr().is_empty()
        && distinct
            .limit_options()
            .is_some_and(|limit| limit.descending().is_none())
        && !distinct.is_unordered_unfiltered_group_by_distinct()
}

impl PhysicalOptimizerRule for SortedDistinct {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let unlimit = |node: Arc<dyn ExecutionPlan>| {
            Ok(
                match node
                    .downcast_ref()
                    .filter(|distinct| cannot_stop_early(distinct))
                {
                    Some(distinct) => {
                        Transformed::yes(Arc::new(distinct.with_new_limit_options(None)) as _)
                    }
                    None => Transformed::no(node),
                },
            )
        };
        plan.transform_up(unlimit).data()
    }

    fn name(&self) -> &str {
        "mct_sorted_distinct"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
