//! Drops rows that a join or a top-k further up will reject, while that pays.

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

use super::filter::may_test_rows;

const LONGEST_REST: usize = 64;
/// Fewer rows cost the operators above less than they would cost here.
const MIN_ROWS: usize = 256;

/// About what a value costs the operators above, on its way to being rejected there.
const SECONDS_PER_VALUE: f64 = 3e-9;

struct Test {
    predicate: Arc<dyn PhysicalExpr>,
    /// The batches to let pass untested, and how many that was the last time.
    rest: usize,
    last_rest: usize,
    /// The seconds that it last took for each value that it dropped.
    price: f64,
}

pub(super) struct DynamicRowFilter(Vec<Test>);

impl DynamicRowFilter {
    /// Takes the dynamic ones of a scan's hints. A fixed one is tested just above the scan anyway.
    pub fn new(hints: &[Arc<dyn PhysicalExpr>], output: &SchemaRef) -> Self {
        let dynamic = hints.iter().filter(|hint| snapshot_generation(hint) != 0);
        let usable = dynamic.filter(|hint| may_test_rows(hint, output));
        Self(
            usable
                .filter_map(|hint| reassign_expr_columns(Arc::clone(hint), output).ok())
                .map(|predicate| Test {
                    predicate,
                    rest: 0,
                    last_rest: 0,
                    price: 0.0,
                })
                .collect(),
        )
    }

    pub fn apply(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        for test in &mut self.0 {
            let rows = batch.num_rows();
            if test.rest > 0 || rows < MIN_ROWS {
                test.rest = test.rest.saturating_sub(1);
                continue;
            }
            let began = Instant::now();
            // A hint is checked again further up, so one that fails here is only passed over.
            let keep = true_rows(&test.predicate, &batch)
                .map(BooleanArray::from)
                .filter(|keep| 2 * keep.true_count() <= rows);
            let saved = keep
                .as_ref()
                .map_or(0, |keep| (rows - keep.true_count()) * batch.num_columns());
            test.price = began.elapsed().as_secs_f64() / saved as f64;
            test.last_rest = if test.price < SECONDS_PER_VALUE {
                0
            } else {
                LONGEST_REST.min(4 * test.last_rest + 1)
            };
            test.rest = test.last_rest;
            if let Some(keep) = keep {
                batch = filter_record_batch(&batch, &keep)?;
            }
        }
        // Cheap tests go first, so that dear ones see few rows.
        self.0.sort_by(|a, b| a.price.total_cmp(&b.price));
        Ok(batch)
    }
}
