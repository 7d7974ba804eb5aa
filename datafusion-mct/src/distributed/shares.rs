//! Tells `datafusion-distributed` how a scan is divided among workers.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedLeafExec,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
};
use mct_scan::scan::ScanSource;

pub(super) fn scan_in(plan: &Arc<dyn ExecutionPlan>) -> Option<&ScanSource> {
    plan.downcast_ref::<DataSourceExec>()?
        .data_source()
        .downcast_ref()
}

pub(super) fn desired_tasks(
    event: DesiredTaskCountEvent<'_>,
) -> Option<Result<DesiredTaskCountEventResponse>> {
    Some(Ok(match scan_in(event.plan)?.scan.divisibility() {
        1 => DesiredTaskCountEventResponse::maximum(1),
        tasks => DesiredTaskCountEventResponse::desired(tasks),
    }))
}

pub(super) fn scale_up(
    event: ScaleUpLeafNodeEvent<'_>,
) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let source = scan_in(event.plan)?;
    let scale = || {
        let parts = source.scan.divide(event.task_count)?.into_iter();
        let plans = parts.map(|part| DataSourceExec::from_data_source(source.with_scan(part)) as _);
        let leaf = DistributedLeafExec::try_new(Arc::clone(event.plan), plans)?;
        Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(leaf)))
    };
    Some(scale())
}
