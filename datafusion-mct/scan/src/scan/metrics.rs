//! What EXPLAIN ANALYZE shows of a scan.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};

/// A scan's counters. Those without a unit in their name count files.
#[derive(Debug, Clone)]
pub(super) struct ScanMetrics {
    pub considered: Count,
    pub skipped_by_partition: Count,
    pub skipped_by_statistics: Count,
    /// Files whose row count was all that was needed.
    pub counted: Count,
    pub files_read: Count,
    pub copies_read: Count,
    pub groups_skipped: Count,
    bytes_read: Count,
    requests: Count,
}

impl ScanMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet) -> Self {
        let counter = |name| {
            MetricBuilder::new(set)
                .with_type(MetricType::Summary)
                .global_counter(name)
        };
        Self {
            considered: counter("files_considered"),
            skipped_by_partition: counter("files_skipped_by_partition"),
            skipped_by_statistics: counter("files_skipped_by_statistics"),
            counted: counter("files_counted_from_statistics"),
            files_read: counter("files_read"),
            copies_read: counter("copies_read"),
            groups_skipped: counter("row_groups_skipped"),
            bytes_read: counter("bytes_read"),
            requests: counter("requests"),
        }
    }

    /// Adds the cost of some reads, as a columnar file reports it.
    pub fn spent(&self, (requests, bytes): (usize, u64)) {
        self.requests.add(requests);
        self.bytes_read.add(bytes as usize);
    }
}
