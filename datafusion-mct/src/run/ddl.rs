//! Creates, changes and drops tables, views and schemas.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::SchemaProvider;
use datafusion::logical_expr::Expr;
use datafusion::prelude::DataFrame;
use itertools::Itertools;
use mct_common::error::{ErrorKind, Result, bail};
use mct_common::name::{SchemaName, TableName};
use mct_common::properties::keys;
use mct_common::tasks::Cancellation;
use mct_common::types::{Column, ColumnType, arrow_schema};
use mct_hive::command::{Alteration, CreateTable};
use mct_planner::query::column_name;
use mct_table::dataset::Dataset;
use mct_table::definition::{TableDefinition, parse_sort_order};
use mct_table::write::{Mode, Receipt, Staged, Written};

use super::insert::summary;
use super::insert_rows::as_column;
use super::{Output, Runner};
use crate::catalog::{Catalog, TemporaryTable};
use crate::warehouse::{Entry, ViewDefinition};

impl Runner {
    pub(super) async fn create_table(&self, create: CreateTable, text: &str) -> Result<Output> {
        let CreateTable {
            name,
            definition,
            if_not_exists,
            temporary,
            key_names,
            like,
            query,
            notices,
        } = create;
        let stored_as = super::table_format::stored_as(&definition)?;
        let mut definition = TableDefinition {
            columns: definition.columns,
            partition_columns: definition.partition_columns,
            comment: definition.comment,
            serde_properties: definition.serde_properties,
            location: definition.location,
            properties: definition.properties,
            ..TableDefinition::new(stored_as)
        };
        let (name, table) = (&name, &mut definition);
        let schema = self.catalog.schema(&name.schema).await?;
        let is_free = match temporary {
            true if schema.temporary.lock().contains_key(&name.table) && !if_not_exists => {
                bail!(Invalid, "the temporary table {name} already exists")
            }
            true => !schema.temporary.lock().contains_key(&name.table),
            false => self.catalog.is_free(name, if_not_exists).await?,
        };
        if !is_free {
            return Ok(Output::Done);
        }
        if let Some(other) = &like {
            let other = &self.catalog.dataset(other).await?.definition;
            (table.columns, table.partition_columns, table.stored_as) = (
                other.columns.clone(),
                other.partition_columns.clone(),
                other.stored_as,
            );
            table.serde_properties = other.all_properties().without_cache_settings();
        }
        let source = match query {
            Some(start) => Some(
                self.source_of_new_table(text, start, table, temporary)
                    .await?,
            ),
            None => None,
        };
        key_names
            .iter()
            .try_for_each(|key| table.partition_by(key))?;
        check_compaction_order(table)?;
        notices.iter().for_each(|notice| self.notice(notice));

        if temporary {
            if !table.partition_columns.is_empty() {
                bail!(
                    Invalid,
                    "a temporary table has no partitions. Make the keys plain columns"
                );
            }
            table.check()?;
            let temporary = TemporaryTable::with_columns(&table.columns);
            let mut written = None;
            if let Some(frame) = source {
                let context = Arc::new(frame.task_ctx());
                written = Some(
                    temporary
                        .write(
                            typed(frame, &arrow_schema(&table.columns))?
                                .execute_stream_partitioned()
                                .await?,
                            false,
                            &context,
                        )
                        .await?,
                );
            }
            schema
                .temporary
                .lock()
                .insert(name.table.clone(), temporary);
            return written.map_or(Ok(Output::Done), |rows| {
                summary(Written {
                    rows,
                    ..Written::default()
                })
            });
        }
        let dataset = self.catalog.complete(name, table.clone()).await?;
        let Some(frame) = source else {
            return self
                .catalog
                .store_table(name, &dataset, if_not_exists)
                .await
                .map(|_| Output::Done);
        };

        let (catalog, rows) = (Arc::clone(&self.catalog), typed(frame, &dataset.schema)?);
        let work = |cancellation| {
            fill_and_store(
                catalog,
                name.clone(),
                dataset,
                rows,
                if_not_exists,
                cancellation,
            )
        };
        self.catalog
            .warehouse
            .env
            .tasks
            .run_to_completion(work)
            .await?
            .map(Receipt::claim)
            .map_or(Ok(Output::Done), summary)
    }

    /// Plans the query of CREATE TABLE AS, gives the table its columns, and names the query's after them.
    async fn source_of_new_table(
        &self,
        text: &str,
        start: usize,
        table: &mut TableDefinition,
        temporary: bool,
    ) -> Result<DataFrame> {
        let state = self.state()?;
        let tokens = Self::tokens_from(text, start, &state)?;
        let (state, plan) = self.plan_source(state, &tokens, None).await?;
        if table.columns.is_empty() {
            for (position, field) in plan.schema().fields().iter().enumerate() {
                let field = &field
                    .as_ref()
                    .clone()
                    .with_name(column_name(field.name(), position));
                // These come from DataFusion's counters, such as row_number().
                let column = if field.data_type() == &DataType::UInt64 {
                    Column::new(field.name(), ColumnType::Bigint)
                } else {
                    Column::from_arrow(field)?
                };
                table.columns.push(column);
            }
            if !temporary {
                table.columns.truncate(
                    table
                        .columns
                        .len()
                        .saturating_sub(table.partition_columns.len()),
                );
            }
        }
        let (given, names) = (
            plan.schema().columns(),
            table
                .all_columns()
                .map(|column| column.name.clone())
                .collect_vec(),
        );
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
        Ok(DataFrame::new(state, plan).select(
            given
                .into_iter()
                .zip(names)
                .map(|(column, name)| Expr::Column(column).alias(name))
                .collect_vec(),
        )?)
    }

    pub(super) fn view(
        &self,
        query: &str,
        column_names: Vec<String>,
        comment: Option<String>,
    ) -> ViewDefinition {
        let id = uuid::Uuid::new_v4().simple().to_string();
        ViewDefinition {
            id,
            query: query.into(),
            current_schema: SchemaName::current(&self.current()),
            column_names,
            sources: Vec::new(),
            tables: Vec::new(),
            keeps_field_paths: false,
            comment,
        }
    }

    pub(super) async fn create_view(
        &self,
        name: TableName,
        mut view: ViewDefinition,
        if_not_exists: bool,
        or_replace: bool,
    ) -> Result<()> {
        if !or_replace && !self.catalog.is_free(&name, if_not_exists).await? {
            return Ok(());
        }
        self.catalog.schema(&name.schema).await?;
        self.catalog.sync_schemas().await?;
        let planned = self.catalog.plan_view(&name, &view).await?;
        view.sources = planned.sources;
        view.tables = planned.tables;
        let warehouse = &self.catalog.warehouse;
        while or_replace && let Some(found) = warehouse.find(&name).await? {
            if matches!(found.entry, Entry::Table(_)) {
                bail!(Invalid, "{name} is a table, and a view can't replace it");
            }
            if warehouse
                .replace(&name, &found, Entry::View(view.clone()))
                .await?
            {
                return Ok(());
            }
        }
        self.catalog
            .store(&name, Entry::View(view), if_not_exists)
            .await
            .map(drop)
    }

    pub(super) async fn create_schema(&self, name: SchemaName, if_not_exists: bool) -> Result<()> {
        if !self.catalog.create_schema(&name).await? && !if_not_exists {
            bail!(Invalid, "the schema {name} already exists");
        }
        Ok(())
    }

    pub(super) async fn drop_schema(
        &self,
        name: SchemaName,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        match self.catalog.drop_schema(&name, cascade).await {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn drop_table(
        &self,
        name: TableName,
        is_view: bool,
        if_exists: bool,
    ) -> Result<()> {
        let schema = match self.catalog.schema(&name.schema).await {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        if schema.shadows(&name.table)
            && !(is_view && schema.temporary.lock().contains_key(&name.table))
        {
            return Ok(schema.deregister_table(&name.table).map(drop)?);
        }
        let warehouse = &self.catalog.warehouse;
        match warehouse.find(&name).await?.map(|found| found.entry) {
            Some(Entry::View(_)) if !is_view => bail!(Invalid, "{name} is a view. Write DROP VIEW"),
            Some(Entry::Table(_)) if is_view => {
                bail!(Invalid, "{name} is a table. Write DROP TABLE")
            }
            _ => schema.note(&name.table, false),
        }
        if self.catalog.remove(&name).await? || if_exists {
            Ok(())
        } else {
            Err(self.catalog.not_found(&name).await)
        }
    }

    pub(super) async fn alter(&self, name: TableName, alteration: Alteration) -> Result<()> {
        let change = |table: &mut TableDefinition| {
            match &alteration {
                Alteration::SetProperties(properties) => {
                    table.properties.extend(properties);
                    table.comment = properties
                        .get("comment")
                        .map(Into::into)
                        .or(table.comment.take());
                    table.properties.remove("comment");
                }
                Alteration::SetSerdeProperties(properties) => {
                    table.serde_properties.extend(properties);
                    // A table property of the same name would win, and the statement would change nothing.
                    properties
                        .iter()
                        .for_each(|(key, _)| table.properties.remove(key));
                }
                Alteration::UnsetProperties(keys) => {
                    for key in keys {
                        if key.eq_ignore_ascii_case(keys::CACHE_MODE) {
                            table.properties = table.properties.without_cache_settings();
                        }
                        table.properties.remove(key);
                        table.serde_properties.remove(key);
                    }
                }
                Alteration::AddColumns(columns) => table.columns.extend(columns.iter().cloned()),
            }
            check_compaction_order(table)
        };
        self.catalog.alter(&name, change).await.map(drop)
    }

    pub(super) async fn rename(&self, from: TableName, to: TableName) -> Result<()> {
        let (old_schema, new_schema) = (
            self.catalog.schema(&from.schema).await?,
            self.catalog.schema(&to.schema).await?,
        );
        if old_schema.temporary.lock().contains_key(&from.table) {
            if new_schema.temporary.lock().contains_key(&to.table) {
                bail!(Invalid, "the temporary table {to} already exists");
            }
            let moved = old_schema.temporary.lock().remove(&from.table);
            new_schema
                .temporary
                .lock()
                .extend(moved.map(|moved| (to.table, moved)));
            return Ok(());
        }
        self.catalog.check_not_shadowed(&from)?;
        let warehouse = &self.catalog.warehouse;
        let Some(found) = warehouse.find(&from).await? else {
            return Err(self.catalog.not_found(&from).await);
        };
        self.catalog.is_free(&to, false).await?;
        self.catalog.store_schema_of(&to).await?;
        warehouse.rename(&from, found, &to).await?;
        old_schema.note(&from.table, false);
        new_schema.note(&to.table, true);
        Ok(())
    }
}

fn check_compaction_order(table: &TableDefinition) -> Result<()> {
    match table.properties.get(keys::COMPACT_ORDER) {
        Some(order) if !table.columns.is_empty() => parse_sort_order(order, table).map(drop),
        _ => Ok(()),
    }
}

/// The frame's columns of these names, in this order and of these types.
fn typed(frame: DataFrame, schema: &Schema) -> Result<DataFrame> {
    let column = |field: &Arc<datafusion::arrow::datatypes::Field>| {
        as_column(
            datafusion::prelude::ident(field.name()),
            field,
            frame.schema(),
            true,
        )
    };
    let columns: Vec<Expr> = schema.fields().iter().map(column).collect::<Result<_>>()?;
    Ok(frame.select(columns)?)
}

/// The rows are written first, so the table appears whole or not at all. `None` if the name is taken and that is allowed.
async fn fill_and_store(
    catalog: Arc<Catalog>,
    name: TableName,
    dataset: Arc<Dataset>,
    rows: DataFrame,
    if_not_exists: bool,
    cancellation: Cancellation,
) -> Result<Option<Receipt>> {
    let warehouse = &catalog.warehouse;
    let attempt = async {
        warehouse.prepare().await?;
        let context = Arc::new(rows.task_ctx());
        let mut staged = Staged::new(&dataset)?;
        let stage = async {
            staged
                .add(
                    &dataset,
                    rows.execute_stream_partitioned().await?,
                    &Mode::Append,
                    &context,
                )
                .await
        };
        cancellation.unless_cancelled(stage).await?;
        let written = staged.commit_for(&cancellation, None).await?;
        cancellation.check()?;
        Ok(catalog
            .store_table(&name, &dataset, if_not_exists)
            .await?
            .then(|| Receipt::new(Arc::clone(&dataset), written)))
    };
    let outcome = attempt.await;
    // An error may have come after the definition was stored.
    if !matches!(outcome, Ok(Some(_)))
        && matches!(
            warehouse.find_with_id(&name, &dataset.definition.id).await,
            Ok(None)
        )
    {
        _ = warehouse.delete_contents(&dataset.definition).await;
    }
    outcome
}
