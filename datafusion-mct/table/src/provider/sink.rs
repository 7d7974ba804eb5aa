//! The end of DataFusion's own INSERT and `DataFrame::write_table`.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use itertools::Itertools;
use mct_common::error::Result;
use mct_common::statement::StatementState;
use mct_scan::dataset::{Dataset, Reads};
use mct_scan::scan::FileFilter;

use super::freshness::refresh_table;
use crate::refresh::Trigger;
use crate::write::{Mode, Staged};

/// After a write to more partitions than this, the whole folder is listed. That is done in parallel anyway.
const MAX_PARTITIONS_TO_NAME: usize = 100;

/// Writes all of its rows or none.
#[derive(Debug)]
pub(crate) struct Sink {
    pub dataset: Arc<Dataset>,
    pub overwrites: bool,
    pub statement: Arc<StatementState>,
}

impl Sink {
    pub fn into_plan(self, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let order = self.dataset.order_within_files().map(Into::into);
        Arc::new(DataSinkExec::new(input, Arc::new(self), order))
    }

    /// Brings the partitions that were written into the manifest, so that the writer reads its own rows.
    async fn refresh(&self, folders: HashSet<String>, context: &Arc<TaskContext>) -> Result<()> {
        let dataset = &self.dataset;
        let is_filled = dataset.latest_or_create().await?.last_full_refresh > 0;
        let is_partial =
            is_filled && !dataset.layout.keys.is_empty() && folders.len() <= MAX_PARTITIONS_TO_NAME;
        let mut partitions = None;
        if is_partial {
            let values = dataset.layout.parse(&folders.into_iter().collect_vec())?;
            let first_key = dataset.definition.columns.len();
            let of_row = |row| {
                let of_key = |(key, values)| {
                    Ok((first_key + key, ScalarValue::try_from_array(values, row)?))
                };
                values
                    .columns()
                    .iter()
                    .map(AsRef::as_ref)
                    .enumerate()
                    .map(of_key)
                    .collect::<Result<Vec<_>>>()
            };
            let rows: Vec<_> = (0..values.num_rows()).map(of_row).try_collect()?;
            partitions = Some(FileFilter::of_any_partition(dataset, &rows));
        }
        refresh_table(dataset, &Trigger::Statement(partitions), context)
            .await
            .map(drop)
    }
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={}", self.dataset.name)
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.dataset.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> datafusion::common::Result<u64> {
        let reads = self.statement.part::<Reads>();
        let mut mode = Mode::Append;
        if self.overwrites {
            reads.check_sources_exist(Some(&self.dataset)).await?;
            // A table with no partitions is replaced even by no rows.
            mode = Mode::Overwrite(self.dataset.layout.keys.is_empty().then(String::new));
        }
        let mut staged = Staged::new(&self.dataset)?;
        staged
            .add(&self.dataset, vec![rows], &mode, context)
            .await?;
        let folders = staged.partition_folders();
        let receipt = staged.commit(reads).await?;
        let mut refreshed = Ok(());
        if self.dataset.cache.is_some() && !folders.is_empty() {
            refreshed = self.refresh(folders, context).await;
        }
        let written = receipt.claim();
        refreshed.map_err(|error| {
            error.advise("The rows are written, so don't write them again. Refresh the table")
        })?;
        Ok(written.rows)
    }
}
