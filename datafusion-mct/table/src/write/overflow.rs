//! Writes the buffered rows of the partitions that could not keep a file open.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::runtime::JoinSet;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::TryStreamExt;
use mct_common::buffer::{Buffer, BufferSource};
use mct_common::error::Result;

use super::route::Router;

/// How many files may be finishing their uploads while the next is written.
const MAX_CLOSING: usize = 32;

/// Sorts a buffer's rows by partition, and writes one partition at a time.
pub(super) async fn write_sorted(
    router: Arc<Router>,
    buffer: Arc<Buffer>,
    context: Arc<TaskContext>,
) -> Result<()> {
    let files = &router.files;
    let schema = &router.overflow_schema;
    let number_index = schema.fields().len() - 1;
    let number_column = Column::new(schema.field(number_index).name(), number_index);
    let mut ordering = LexOrdering::from([PhysicalSortExpr::new_default(Arc::new(number_column))]);
    // Sorting by partition would otherwise undo the order that each file must have.
    ordering.extend(files.dataset.order_within_files().into_iter().flatten());
    let mut sorted = SortExec::new(ordering, BufferSource::of(vec![buffer], schema, None, 1)?)
        .execute(0, context)?;

    let mut slot = None;
    let mut current_number = None;
    let mut closing = JoinSet::new();
    while let Some(batch) = sorted.try_next().await? {
        let data_columns = batch.columns()[..number_index].to_vec();
        let data = RecordBatch::try_new(Arc::clone(&files.plan.schema), data_columns)?;
        let numbers = batch.column(number_index).as_primitive::<UInt32Type>();
        let mut start = 0;
        for run in numbers.values().chunk_by(|a, b| a == b) {
            let number = run[0];
            if current_number != Some(number) {
                current_number = Some(number);
                let files = Arc::clone(files);
                let finished = slot.take();
                closing.spawn(async move { files.close(finished).await });
            }
            if closing.len() > MAX_CLOSING
                && let Some(closed) = closing.join_next().await
            {
                closed??;
            }
            let folder = router.folder(number);
            let rows = data.slice(start, run.len());
            files.write(&mut slot, &folder, &rows).await?;
            start += run.len();
        }
    }
    files.close(slot).await?;
    while let Some(closed) = closing.join_next().await {
        closed??;
    }
    Ok(())
}
