//! Hands `input_file_name()` to the scan, which alone can answer it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::ScanSource;

/// Pushes a projection that calls `input_file_name()` into the scan below it.
///
/// It runs first, because DataFusion's own rule comes after a repartition has been put between the
/// two.
#[derive(Debug)]
pub struct BindFileNames;

impl PhysicalOptimizerRule for BindFileNames {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let bind = |node: Arc<dyn ExecutionPlan>| {
            if let Some(projection) = node.downcast_ref::<ProjectionExec>()
                && let Some(source) = projection.input().downcast_ref::<DataSourceExec>()
                && source.data_source().is::<ScanSource>()
                && let Some(bound) = source.try_swapping_with_projection(projection)?
            {
                return Ok(Transformed::yes(bound));
            }
            Ok(Transformed::no(node))
        };
        plan.transform_up(bind).data()
    }

    fn name(&self) -> &str {
        "mct_bind_file_names"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
