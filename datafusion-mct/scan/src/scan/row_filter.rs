//! Drops rows that a join or a top-k further up will reject, while that costs less than it saves.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use mct_common::error::Result;
use mct_common::predicates::true_rows;

use super::filter::{FileFilter, current_form, may_test_rows};

/// A predicate that doesn't pay is tried again after this many times more batches than the last time.
const BACKOFF_FACTOR: usize = 4;
const MAX_BACKOFF_BATCHES: usize = 64;
/// Fewer rows cost the operators above less than they would cost here.
const MIN_ROWS: usize = 256;
/// About what a value costs the operators above, on its way to being rejected there.
const SECONDS_PER_VALUE: f64 = 3e-9;

/// The dynamic filters of one partition of a scan.
pub(super) struct DynamicRowFilter {
    predicates: Vec<TimedPredicate>,
    is_guarded: bool,
}

struct TimedPredicate {
    predicate: Arc<dyn PhysicalExpr>,
    /// How many more batches pass untested.
    batches_to_skip: usize,
    /// What `batches_to_skip` was last set to.
    backoff: usize,
    /// The seconds that it last took for each value that it dropped.
    cost: f64,
}

impl DynamicRowFilter {
    /// Takes the dynamic ones of a scan's hints. A fixed one is tested just above the scan anyway.
    pub fn new(filter: &FileFilter, output: &SchemaRef) -> Self {
        let predicates = filter
            .hints
            .iter()
            .filter(|hint| snapshot_generation(hint) != 0 && may_test_rows(hint, output))
            .filter_map(|hint| reassign_expr_columns(Arc::clone(hint), output).ok())
            .map(|predicate| TimedPredicate {
                predicate,
                batches_to_skip: 0,
                backoff: 0,
                cost: 0.0,
            })
            .collect();
        Self {
            predicates,
            is_guarded: filter.is_guarded,
        }
    }

    pub fn apply(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        for timed in &mut self.predicates {
            let rows = batch.num_rows();
            if timed.batches_to_skip > 0 || rows < MIN_ROWS {
                timed.batches_to_skip = timed.batches_to_skip.saturating_sub(1);
                continue;
            }
            let began = Instant::now();
            // A hint is checked again further up, so one that fails here is only passed over.
            let passing = true_rows(&current_form(&timed.predicate, self.is_guarded)?, &batch);
            // Copying the rest pays only if at least half of the rows go.
            let keep = passing
                .map(BooleanArray::from)
                .filter(|keep| 2 * keep.true_count() <= rows);
            let dropped_rows = keep.as_ref().map_or(0, BooleanArray::false_count);
            timed.record(began, dropped_rows * batch.num_columns());
            if let Some(keep) = keep {
                batch = filter_record_batch(&batch, &keep)?;
            }
        }
        // Cheap predicates go first, so that expensive ones see few rows.
        self.predicates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        Ok(batch)
    }
}

impl TimedPredicate {
    fn record(&mut self, began: Instant, dropped_values: usize) {
        self.cost = began.elapsed().as_secs_f64() / dropped_values as f64;
        self.backoff = if self.cost < SECONDS_PER_VALUE {
            0
        } else {
            MAX_BACKOFF_BATCHES.min(BACKOFF_FACTOR * self.backoff + 1)
        };
        self.batches_to_skip = self.backoff;
    }
}
