//! `mct_files`, `mct_history` and `mct_tables`.

use std::sync::Arc;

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

pub(crate) fn table_functions(
    catalog: &Arc<Catalog>,
) -> [(&'static str, Arc<dyn TableFunctionImpl>); 3] {
    let all = [
        ("mct_files", Function::Files),
        ("mct_history", Function::History),
        ("mct_tables", Function::Tables),
    ];
    all.map(|(name, function)| {
        (
            name,
            Arc::new(Call {
                catalog: Arc::clone(catalog),
                name,
                function,
                table: None,
            }) as _,
        )
    })
}

/// A function, and once it is called its argument. Nothing is read until it is scanned.
#[derive(Debug, Clone)]
struct Call {
    catalog: Arc<Catalog>,
    name: &'static str,
    function: Function,
    table: Option<TableName>,
}

impl TableFunctionImpl for Call {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let text = arguments
            .exprs()
            .first()
            .and_then(Expr::as_literal)
            .and_then(|value| value.try_as_str().flatten());
        let table = match (self.function, arguments.exprs().len(), text) {
            (Function::Tables, 0, _) => None,
            (Function::Tables, ..) => bail!(Invalid, "mct_tables() takes no argument"),
            (_, 1, Some(text)) => Some(TableName::parse(
                text,
                &arguments.session().config_options().catalog,
            )),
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
        let in_memory = |rows: RecordBatch| {
            Ok(
                MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?
                    as _,
            )
        };
        let Some(name) = &self.table else {
            return in_memory(status::tables(&self.catalog.warehouse).await?);
        };
        let table = self.catalog.table(name).await?;
        let manifest = &table.dataset().cached()?.manifest;
        if self.function == Function::History {
            return in_memory(status::history(&table).await?);
        }
        let schema = projection.map_or_else(
            || Ok(self.schema()),
            |columns| self.schema().project(columns).map(Arc::new),
        )?;
        let chunks = manifest
            .log
            .latest()
            .await?
            .unwrap_or_default()
            .chunks
            .clone();
        let partitions = chunks.len().clamp(1, state.config().target_partitions());
        let share = |first| {
            let chunks = chunks
                .iter()
                .skip(first)
                .step_by(partitions)
                .cloned()
                .collect();
            Arc::new(Files {
                manifest: manifest.clone(),
                chunks,
                schema: Arc::clone(&schema),
            }) as _
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&schema),
            (0..partitions).map(share).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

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
        let batches = self
            .manifest
            .read(self.chunks.clone(), wanted)
            .map(move |slice| {
                let batch = slice?.files.batch().clone();
                let columns: Vec<_> = schema
                    .fields()
                    .iter()
                    .map(|field| batch.schema_ref().index_of(field.name()))
                    .collect::<Result<_, _>>()?;
                Ok(batch.project(&columns)?)
            });
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}
