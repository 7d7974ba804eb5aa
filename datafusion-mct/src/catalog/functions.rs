//! The table functions `mct_files`, `mct_history` and `mct_tables`.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use mct_common::error::bail;
use mct_common::name::TableName;
use mct_manifest::cache::{Chunk, Manifest, Wanted};
use mct_storage::FileList;

use super::{Catalog, status};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Function {
    Files,
    History,
    Tables,
}

/// The functions with their names, to register on a session.
pub(crate) fn table_functions(
    catalog: &Arc<Catalog>,
) -> [(&'static str, Arc<dyn TableFunctionImpl>); 3] {
    let all = [
        ("mct_files", Function::Files),
        ("mct_history", Function::History),
        ("mct_tables", Function::Tables),
    ];
    all.map(|(name, function)| {
        let call = Call {
            catalog: Arc::downgrade(catalog),
            name,
            function,
            table: None,
        };
        (name, Arc::new(call) as Arc<dyn TableFunctionImpl>)
    })
}

/// A function, and once it is called its argument. Nothing is read until it is scanned.
#[derive(Debug, Clone)]
struct Call {
    /// Weak, since a view in the application's catalog may hold a call.
    catalog: Weak<Catalog>,
    name: &'static str,
    function: Function,
    table: Option<TableName>,
}

impl TableFunctionImpl for Call {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let exprs = arguments.exprs();
        let text = exprs
            .first()
            .and_then(Expr::as_literal)
            .and_then(|value| value.try_as_str().flatten());
        let current = &arguments.session().config_options().catalog;
        let table = match (self.function, text) {
            (Function::Tables, _) if exprs.is_empty() => None,
            (Function::Tables, _) => bail!(Invalid, "mct_tables() takes no argument"),
            (_, Some(text)) if exprs.len() == 1 => Some(TableName::parse(text, current)),
            _ => bail!(
                Invalid,
                "{0} takes a table's name in quotes: {0}('events')",
                self.name
            ),
        };
        Ok(Arc::new(Self {
            table,
            ..self.clone()
        }))
    }
}

#[async_trait]
impl TableProvider for Call {
    fn schema(&self) -> SchemaRef {
        match self.function {
            Function::Files => FileList::schema(),
            Function::History => status::history_schema(),
            Function::Tables => status::tables_schema(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let in_memory = |rows: RecordBatch| -> Result<Arc<dyn ExecutionPlan>> {
            let plan = MemorySourceConfig::try_new_exec(
                &[vec![rows]],
                self.schema(),
                projection.cloned(),
            )?;
            Ok(plan)
        };
        let Some(catalog) = self.catalog.upgrade() else {
            bail!(Invalid, "the session of {} has been dropped", self.name)
        };
        let Some(name) = &self.table else {
            return in_memory(status::tables(&catalog.warehouse).await?);
        };
        let table = catalog.table(name).await?;
        let manifest = &table.dataset().cached()?.manifest;
        if self.function == Function::History {
            return in_memory(status::history(&table).await?);
        }
        let schema = match projection {
            Some(columns) => Arc::new(self.schema().project(columns)?),
            None => self.schema(),
        };
        let latest = manifest.log.latest().await?.unwrap_or_default();
        let count = latest
            .chunks
            .len()
            .clamp(1, state.config().target_partitions());
        let mut partitions: Vec<Arc<dyn PartitionStream>> = Vec::new();
        for first in 0..count {
            let chunks = latest.chunks.iter().skip(first).step_by(count);
            partitions.push(Arc::new(Files {
                manifest: manifest.clone(),
                chunks: chunks.cloned().collect(),
                schema: Arc::clone(&schema),
            }));
        }
        let plan = StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?;
        Ok(Arc::new(plan))
    }
}

/// One partition of `mct_files`: the entries of some of the manifest's chunks.
#[derive(Debug)]
struct Files {
    manifest: Manifest,
    chunks: Vec<Arc<Chunk>>,
    schema: SchemaRef,
}

impl PartitionStream for Files {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let wanted = Wanted::listed(schema.fields().iter().map(|field| field.name().as_str()));
        let slices = self.manifest.read(self.chunks.clone(), wanted);
        let batches = slices.map(move |slice| project_by_name(slice?.files.batch(), &schema));
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}

/// The batch's columns that the schema names, in the schema's order.
fn project_by_name(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut indices = Vec::new();
    for field in schema.fields() {
        indices.push(batch.schema_ref().index_of(field.name())?);
    }
    Ok(batch.project(&indices)?)
}
