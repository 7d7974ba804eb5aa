//! CREATE TABLE, with or without a query.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::prelude::{DataFrame, ident};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::name::TableName;
use mct_common::tasks::Cancellation;
use mct_common::types::{Column, ColumnType, arrow_schema};
use mct_hive::command::{CreateTable, TableClauses};
use mct_query::{Parsed, Purpose, column_name};
use mct_scan::dataset::Dataset;
use mct_scan::definition::TableDefinition;
use mct_table::write::{Mode, Receipt, Staged, Written};

use super::ddl::check_compaction_order;
use super::insert::summary;
use super::insert_rows::as_own_column;
use super::{Output, Runner};
use crate::catalog::{Catalog, TemporaryTable};

impl Runner {
    pub(super) async fn create_table(
        &self,
        state: SessionState,
        create: CreateTable,
        query: Option<Parsed>,
    ) -> Result<Output> {
        if !self.is_name_free(&create).await? {
            return Ok(Output::Done);
        }
        let mut table = definition_of(create.definition)?;
        if let Some(other) = &create.like {
            let other = &self.catalog.dataset(other).await?.definition;
            table.columns = other.columns.clone();
            table.partition_columns = other.partition_columns.clone();
            table.stored_as = other.stored_as;
            table.serde_properties = other.all_properties().without_cache_settings();
        }
        let mut rows = None;
        if let Some(query) = &query {
            let frame = self
                .plan(state, query, Purpose::NewTable)
                .await?
                .into_frame();
            if table.columns.is_empty() {
                table.columns = columns_of(frame.schema())?;
                if !create.temporary {
                    // The query's last columns fill the partition keys.
                    let count = table.columns.len();
                    table
                        .columns
                        .truncate(count.saturating_sub(table.partition_columns.len()));
                }
            }
            rows = Some(named_as_columns(frame, &table)?);
        }
        for key in &create.key_names {
            table.partition_by(key)?;
        }
        check_compaction_order(&table)?;
        for notice in create.notices {
            self.notice(notice);
        }

        if create.temporary {
            return self.create_temporary(&create.name, &table, rows).await;
        }
        let new = NewTable {
            catalog: Arc::clone(&self.catalog),
            dataset: self.catalog.complete(&create.name, table).await?,
            name: create.name,
            if_not_exists: create.if_not_exists,
        };
        let Some(rows) = rows else {
            new.store().await?;
            return Ok(Output::Done);
        };
        let rows = typed(rows, &new.dataset.schema)?;
        let work = |cancellation| new.fill_and_store(rows, cancellation);
        let tasks = &self.catalog.warehouse.env.tasks;
        match tasks.run_to_completion(work).await? {
            Some(receipt) => summary(receipt.claim()),
            None => Ok(Output::Done),
        }
    }

    /// A name that is taken is an error, unless the statement says IF NOT EXISTS.
    async fn is_name_free(&self, create: &CreateTable) -> Result<bool> {
        let name = &create.name;
        let schema = self.catalog.schema(&name.schema).await?;
        if !create.temporary {
            return self.catalog.is_free(name, create.if_not_exists).await;
        }
        let is_taken = schema.temporary.lock().contains_key(&name.table);
        if is_taken && !create.if_not_exists {
            bail!(Invalid, "the temporary table {name} already exists");
        }
        Ok(!is_taken)
    }

    async fn create_temporary(
        &self,
        name: &TableName,
        table: &TableDefinition,
        rows: Option<DataFrame>,
    ) -> Result<Output> {
        if !table.partition_columns.is_empty() {
            bail!(
                Invalid,
                "a temporary table has no partitions. Make the keys plain columns"
            );
        }
        table.check()?;
        let temporary = TemporaryTable::with_columns(&table.columns);
        let mut output = Output::Done;
        if let Some(rows) = rows {
            let context = Arc::new(rows.task_ctx());
            let rows = typed(rows, &arrow_schema(&table.columns))?;
            let streams = rows.execute_stream_partitioned().await?;
            let overwrite = false;
            output = summary(Written {
                rows: temporary.write(streams, overwrite, &context).await?,
                ..Written::default()
            })?;
        }
        let schema = self.catalog.schema(&name.schema).await?;
        schema
            .temporary
            .lock()
            .insert(name.table.clone(), temporary);
        Ok(output)
    }
}

fn definition_of(clauses: TableClauses) -> Result<TableDefinition> {
    let stored_as = super::table_format::stored_as(&clauses)?;
    Ok(TableDefinition {
        columns: clauses.columns,
        partition_columns: clauses.partition_columns,
        comment: clauses.comment,
        serde_properties: clauses.serde_properties,
        location: clauses.location,
        properties: clauses.properties,
        ..TableDefinition::new(stored_as)
    })
}

/// The columns of a table that holds a query's rows.
fn columns_of(query: &DFSchema) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (position, field) in query.fields().iter().enumerate() {
        let name = column_name(field.name(), position);
        columns.push(match field.data_type() {
            // These come from DataFusion's counters, such as row_number().
            DataType::UInt64 => Column::new(&name, ColumnType::Bigint),
            _ => Column::from_arrow(&field.as_ref().clone().with_name(name))?,
        });
    }
    Ok(columns)
}

/// Names a query's columns after the table's, by position.
fn named_as_columns(frame: DataFrame, table: &TableDefinition) -> Result<DataFrame> {
    let given = frame.schema().columns();
    let names = table.all_columns().map(|column| &column.name).collect_vec();
    if given.len() != names.len() {
        bail!(
            Invalid,
            "the table has {} columns, but the query has {}",
            names.len(),
            given.len()
        );
    }
    if let Some(repeated) = names.iter().duplicates().next() {
        bail!(
            Invalid,
            "the column {repeated} appears twice. Give one of them an alias"
        );
    }
    let rename = |(column, name)| Expr::Column(column).alias(name);
    Ok(frame.select(given.into_iter().zip(names).map(rename))?)
}

/// The frame's columns of a schema's names, in its order and of its types.
fn typed(frame: DataFrame, schema: &Schema) -> Result<DataFrame> {
    let mut columns = Vec::new();
    for field in schema.fields() {
        columns.push(as_own_column(ident(field.name()), field, frame.schema())?);
    }
    Ok(frame.select(columns)?)
}

/// A table that is not in the warehouse yet.
struct NewTable {
    catalog: Arc<Catalog>,
    name: TableName,
    dataset: Arc<Dataset>,
    if_not_exists: bool,
}

impl NewTable {
    /// Returns false if the name has been taken meanwhile, and that is allowed.
    async fn store(&self) -> Result<bool> {
        self.catalog
            .store_table(&self.name, &self.dataset, self.if_not_exists)
            .await
    }

    /// The rows are written first, so the table appears whole or not at all. `None` if it doesn't
    /// appear.
    async fn fill_and_store(
        self,
        rows: DataFrame,
        cancellation: Cancellation,
    ) -> Result<Option<Receipt>> {
        let outcome = self.try_fill_and_store(rows, &cancellation).await;
        if !matches!(outcome, Ok(Some(_))) {
            let warehouse = &self.catalog.warehouse;
            let table = &self.dataset.definition;
            // An error may have come after the definition was stored.
            if let Ok(None) = warehouse.find_with_id(&self.name, &table.id).await {
                _ = warehouse.delete_contents(table).await;
            }
        }
        outcome
    }

    async fn try_fill_and_store(
        &self,
        rows: DataFrame,
        cancellation: &Cancellation,
    ) -> Result<Option<Receipt>> {
        self.catalog.warehouse.prepare().await?;
        let context = Arc::new(rows.task_ctx());
        let mut staged = Staged::new(&self.dataset)?;
        let stage = async {
            let streams = rows.execute_stream_partitioned().await?;
            staged
                .add(&self.dataset, streams, &Mode::Append, &context)
                .await
        };
        cancellation.unless_cancelled(stage).await?;
        let written = staged.commit_for(cancellation, None).await?;
        cancellation.check()?;
        let is_stored = self.store().await?;
        Ok(is_stored.then(|| Receipt::new(Arc::clone(&self.dataset), written)))
    }
}
