//! Creates views and schemas, and changes and drops them and tables.

use datafusion::catalog::SchemaProvider;
use mct_common::error::{ErrorKind, Result, bail};
use mct_common::name::{SchemaName, TableName};
use mct_common::properties::keys;
use mct_hive::command::{Alteration, CreateView, DropSchema, DropTable};
use mct_scan::definition::{TableDefinition, parse_sort_order};

use super::Runner;
use crate::warehouse::{Entry, ViewDefinition};

impl Runner {
    pub(super) async fn create_view(&self, create: CreateView) -> Result<()> {
        let CreateView {
            name,
            column_names,
            comment,
            query,
            if_not_exists,
            or_replace,
        } = create;
        let mut view = ViewDefinition {
            id: uuid::Uuid::new_v4().simple().to_string(),
            query,
            current_schema: SchemaName::current(&self.current()),
            column_names,
            sources: Vec::new(),
            tables: Vec::new(),
            keeps_field_paths: false,
            comment,
        };
        if !or_replace && !self.catalog.is_free(&name, if_not_exists).await? {
            return Ok(());
        }
        self.catalog.schema(&name.schema).await?;
        self.catalog.sync_schemas().await?;
        let planned = self.catalog.plan_view(&name, &view).await?;
        view.sources = planned.sources;
        view.tables = planned.tables;
        let warehouse = &self.catalog.warehouse;
        // Another process may change the view between the two calls, and then we look again.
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

    pub(super) async fn drop_schema(&self, statement: DropSchema) -> Result<()> {
        let DropSchema {
            name,
            if_exists,
            cascade,
        } = statement;
        match self.catalog.drop_schema(&name, cascade).await {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn drop_table(&self, statement: DropTable) -> Result<()> {
        let DropTable {
            name,
            is_view,
            if_exists,
        } = statement;
        let schema = match self.catalog.schema(&name.schema).await {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        // A temporary table, or the application's own, hides a stored one and goes first.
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
            apply(&alteration, table);
            check_compaction_order(table)
        };
        self.catalog.alter(&name, change).await.map(drop)
    }

    pub(super) async fn rename(&self, from: TableName, to: TableName) -> Result<()> {
        let old_schema = self.catalog.schema(&from.schema).await?;
        let new_schema = self.catalog.schema(&to.schema).await?;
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

fn apply(alteration: &Alteration, table: &mut TableDefinition) {
    match alteration {
        Alteration::SetProperties(properties) => {
            table.properties.extend(properties);
            // Hive keeps a table's comment among its properties, and we keep it apart.
            if let Some(comment) = properties.get("comment") {
                table.comment = Some(comment.into());
            }
            table.properties.remove("comment");
        }
        Alteration::SetSerdeProperties(properties) => {
            table.serde_properties.extend(properties);
            // A table property of the same name would win, and the statement would change nothing.
            for (key, _) in properties.iter() {
                table.properties.remove(key);
            }
        }
        Alteration::UnsetProperties(names) => {
            for name in names {
                if name.eq_ignore_ascii_case(keys::CACHE_MODE) {
                    table.properties = table.properties.without_cache_settings();
                }
                table.properties.remove(name);
                table.serde_properties.remove(name);
            }
        }
        Alteration::AddColumns(columns) => table.columns.extend(columns.iter().cloned()),
    }
}

/// Refuses a sort order that names no column. A table whose columns are yet to be inferred passes.
pub(super) fn check_compaction_order(table: &TableDefinition) -> Result<()> {
    match table.properties.get(keys::COMPACT_ORDER) {
        Some(order) if !table.columns.is_empty() => parse_sort_order(order, table).map(drop),
        _ => Ok(()),
    }
}
