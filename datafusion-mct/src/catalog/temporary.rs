//! A table that lives in memory, spills to local disk, and ends with its session.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::StreamExt;
use mct_common::buffer::{Buffer, BufferSource};
use mct_common::types::{Column, arrow_schema};
use mct_table::write::conform_inserted;
use parking_lot::Mutex;

/// Clones share their rows.
#[derive(Debug, Clone)]
pub(crate) struct TemporaryTable {
    schema: SchemaRef,
    /// The declared types, if it has them, which rows are checked against.
    pub columns: Option<Arc<[Column]>>,
    buffers: Arc<Mutex<Vec<Arc<Buffer>>>>,
}

impl TemporaryTable {
    /// An empty table that takes rows of this schema as they come.
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            schema,
            columns: None,
            buffers: Arc::default(),
        }
    }

    /// An empty table that converts rows to the declared types.
    pub fn with_columns(columns: &[Column]) -> Self {
        Self {
            columns: Some(columns.into()),
            ..Self::new(arrow_schema(columns))
        }
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let values = match &self.columns {
            Some(columns) => conform_inserted(batch, columns.iter())?,
            None => batch.columns().to_vec(),
        };
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), values)?)
    }

    /// Adds or replaces rows. The table changes only once all of them are in. Returns how many
    /// there were.
    pub async fn write(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
        overwrite: bool,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let conformed = |input: SendableRecordBatchStream| {
            let table = self.clone();
            let batches = input.map(move |batch| table.conform(&batch?));
            Box::pin(RecordBatchStreamAdapter::new(
                Arc::clone(&self.schema),
                batches,
            )) as _
        };
        let written =
            Buffer::collect_all(inputs.into_iter().map(conformed).collect(), context).await?;
        let rows = written.iter().map(|buffer| buffer.rows as u64).sum();
        let mut buffers = self.buffers.lock();
        if overwrite {
            buffers.clear();
        }
        buffers.extend(written.into_iter().filter(|buffer| buffer.rows > 0));
        Ok(rows)
    }
}

#[async_trait]
impl TableProvider for TemporaryTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        BufferSource::of(
            self.buffers.lock().clone(),
            &self.schema,
            projection,
            state.config().target_partitions(),
        )
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let sink = Sink {
            table: self.clone(),
            overwrite: operation == InsertOp::Overwrite,
        };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}

/// Takes the rows of an INSERT that DataFusion has planned.
#[derive(Debug)]
struct Sink {
    table: TemporaryTable,
    overwrite: bool,
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("temporary table")
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.table.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        self.table.write(vec![rows], self.overwrite, context).await
    }
}
