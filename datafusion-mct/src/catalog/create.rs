//! Checks, completes and stores definitions, and changes them.

use std::sync::Arc;

use datafusion::logical_expr::CreateExternalTable;
use itertools::Itertools;
use mct_common::error::{Result, bail, quoted};
use mct_common::name::TableName;
use mct_common::properties::keys;
use mct_common::types::Column;
use mct_formats::infer_text_type;
use mct_formats::options::StoredAs;
use mct_hive::options::options_as_properties;
use mct_manifest::layout::{DEFAULT_PARTITION, WriteLog, check_location, split_segment};
use mct_storage::{FileList, Location};
use mct_table::dataset::Dataset;
use mct_table::definition::TableDefinition;
use mct_table::provider::infer_from_sample;

use super::Catalog;
use crate::warehouse::Entry;

impl Catalog {
    /// Returns `None` if the name is taken and that is allowed.
    pub async fn create_table(
        self: &Arc<Self>,
        name: &TableName,
        definition: TableDefinition,
        if_not_exists: bool,
    ) -> Result<Option<Arc<Dataset>>> {
        if !self.is_free(name, if_not_exists).await? {
            return Ok(None);
        }
        let dataset = self.complete(name, definition).await?;
        Ok(self
            .store_table(name, &dataset, if_not_exists)
            .await?
            .then_some(dataset))
    }

    pub async fn is_free(self: &Arc<Self>, name: &TableName, if_not_exists: bool) -> Result<bool> {
        let schema = self.schema(&name.schema).await?;
        let is_hosts =
            schema.shadows(&name.table) && !schema.temporary.lock().contains_key(&name.table);
        taken_or_free(
            name,
            is_hosts || self.warehouse.find(name).await?.is_some(),
            if_not_exists,
        )
    }

    /// Checks a new table's definition against its location, and infers what it leaves out.
    pub async fn complete(
        &self,
        name: &TableName,
        mut table: TableDefinition,
    ) -> Result<Arc<Dataset>> {
        table.created = self.warehouse.env.host.now();
        table.check_settings()?;
        if !table.columns.is_empty() || table.location.is_none() {
            table.check()?;
        }
        if let Some(written) = &table.location {
            let (location, warehouse) = (Location::parse(written)?, self.warehouse.location());
            if location.path_to(warehouse).is_some() || warehouse.path_to(&location).is_some() {
                bail!(
                    Invalid,
                    "the location {location} contains the warehouse {warehouse} or lies inside it. Choose another for one of them"
                );
            }
            let folder = self.warehouse.env.stores.open(&location)?;
            let sample = check_location(&folder, &table.layout()?).await?;
            if sample.is_empty() && written.contains('*') {
                bail!(
                    Invalid,
                    "the location {} has a wildcard. Give a folder: all that is below it is read",
                    quoted(written)
                );
            }
            if table.columns.is_empty() {
                table.columns = infer_from_sample(&table, &folder, &sample).await?;
                if table.partition_columns.is_empty() {
                    table.partition_columns = infer_partitions(&sample);
                }
                table.columns.retain(|column| {
                    !table
                        .partition_columns
                        .iter()
                        .any(|key| key.name == column.name)
                });
                table.check()?;
            }
            table.location = Some(location.to_string());
        } else if table.cache_options()?.is_some() {
            bail!(
                Invalid,
                "only an external table can be cached, because a cached table is read-only. Write CREATE EXTERNAL TABLE with a LOCATION"
            );
        }
        table.has_folder = table.location.is_none();
        for key in table.files().ignored_properties() {
            self.warehouse.env.host.notice(format!(
                "'{key}' belongs to another SerDe, and has no effect here, as in Hive"
            ));
        }
        if table.all_properties().get(keys::ROLE_ARN).is_some() {
            self.warehouse.env.host.notice(format!(
                "'{}' is kept, but grants nothing: credentials come from the environment",
                keys::ROLE_ARN
            ));
        }
        self.warehouse.dataset(name.clone(), table)
    }

    pub async fn store_table(
        self: &Arc<Self>,
        name: &TableName,
        dataset: &Dataset,
        if_not_exists: bool,
    ) -> Result<bool> {
        if dataset.definition.has_folder {
            self.warehouse.prepare().await?;
            WriteLog::new(&dataset.folder()?).prepare().await?;
        }
        let stored = self
            .store(
                name,
                Entry::Table(dataset.definition.clone()),
                if_not_exists,
            )
            .await?;
        if stored {
            make_cache(dataset).await;
        }
        Ok(stored)
    }

    pub async fn store(
        self: &Arc<Self>,
        name: &TableName,
        entry: Entry,
        if_not_exists: bool,
    ) -> Result<bool> {
        self.store_schema_of(name).await?;
        let created = self.warehouse.create(name, entry).await?;
        self.stored_schema(&name.schema).note(&name.table, true);
        taken_or_free(name, !created, if_not_exists)
    }

    /// Other processes must know of a schema that only the application has made, or they'd miss its stored tables.
    pub async fn store_schema_of(&self, name: &TableName) -> Result<()> {
        if (name.schema.project.as_str(), name.schema.schema.as_str()) != ("datafusion", "public") {
            self.warehouse.set_schema_exists(&name.schema, true).await?;
            self.contents(&name.schema).set_stored(true);
        }
        Ok(())
    }

    /// Applies a change to the latest definition, again if another process changes that meanwhile.
    pub async fn alter(
        self: &Arc<Self>,
        name: &TableName,
        change: impl Fn(&mut TableDefinition) -> Result<()>,
    ) -> Result<Arc<Dataset>> {
        self.check_not_shadowed(name)?;
        let warehouse = &self.warehouse;
        loop {
            let Some(found) = warehouse.find(name).await? else {
                return Err(self.not_found(name).await);
            };
            let Entry::Table(before) = &found.entry else {
                bail!(Invalid, "{name} is a view, not a table")
            };
            let mut after = before.clone();
            change(&mut after)?;
            after.check()?;
            let was_cached = before.cache_options()?.is_some();
            match (was_cached, after.cache_options()?.is_some()) {
                (false, true) if after.location.is_none() => {
                    bail!(
                        Invalid,
                        "only an external table can be cached, and {name} is not one"
                    )
                }
                // Under a new id, no process mistakes a later cache for the one that it remembers.
                (true, false) => after.id = TableDefinition::new(after.stored_as).id,
                _ => {}
            }
            if after == *before
                || warehouse
                    .replace(name, &found, Entry::Table(after.clone()))
                    .await?
            {
                if after.id != before.id {
                    warehouse.delete_contents(before).await?;
                }
                let dataset = self.warehouse.dataset(name.clone(), after)?;
                if !was_cached {
                    make_cache(&dataset).await;
                }
                return Ok(dataset);
            }
        }
    }
}

fn taken_or_free(name: &TableName, taken: bool, allowed: bool) -> Result<bool> {
    if taken && !allowed {
        bail!(Invalid, "{name} already exists");
    }
    Ok(!taken)
}

/// The definition is the commit point. If this fails, the first refresh makes the cache.
async fn make_cache(dataset: &Dataset) {
    if let Some(cache) = &dataset.cache
        && let Err(error) = cache.manifest.create().await
    {
        tracing::warn!(
            "the cache of {} is left for its first refresh to make: {error}",
            dataset.name
        );
    }
}

/// The `key=value` folders that all files of the sample start with.
fn infer_partitions(sample: &[FileList]) -> Vec<Column> {
    let segments = |key| {
        let folders = str::rsplit_once(key, '/').map_or("", |(folders, _)| folders);
        folders.split('/').map_while(split_segment).collect_vec()
    };
    let paths = sample
        .iter()
        .flat_map(FileList::keys)
        .map(segments)
        .collect_vec();
    let names = |path: &Vec<(String, _)>| path.iter().map(|(name, _)| name.clone()).collect_vec();
    // Partitions would leave out every file that lacks them, so they are inferred only from what all files have.
    let common = paths.iter().map(names).reduce(|a, b| {
        a.into_iter()
            .zip(b)
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a)
            .collect()
    });
    let column = |(depth, name): (usize, String)| {
        Column::new(
            &name,
            infer_text_type(
                paths
                    .iter()
                    .map(|path| &*path[depth].1)
                    .filter(|value| *value != DEFAULT_PARTITION),
            ),
        )
    };
    common
        .unwrap_or_default()
        .into_iter()
        .enumerate()
        .map(column)
        .collect()
}

/// The definition that a `CREATE EXTERNAL TABLE .. STORED AS MCT` of DataFusion's own asks for.
pub(crate) fn from_datafusion(command: &CreateExternalTable) -> Result<TableDefinition> {
    const FORMAT: &str = "mct.format";
    let (Some(format), [location]) = (command.options.get(FORMAT), &command.locations[..]) else {
        bail!(
            Invalid,
            "STORED AS MCT needs one LOCATION, and the files' format: OPTIONS ('{FORMAT}' 'json')"
        );
    };
    if command.temporary
        || command.unbounded
        || command.or_replace
        || !command.order_exprs.is_empty()
        || !command.column_defaults.is_empty()
    {
        bail!(
            Invalid,
            "STORED AS MCT takes neither TEMPORARY, UNBOUNDED, OR REPLACE, WITH ORDER nor DEFAULT"
        );
    }
    let mut table = TableDefinition::new(StoredAs::from_keyword(format)?);
    table.location = Some(location.clone());
    table.properties = options_as_properties(
        command
            .options
            .iter()
            .filter(|(key, _)| *key != FORMAT)
            .map(|(key, value)| (key.as_str(), value.as_str())),
    )?;
    table.columns = command
        .schema
        .fields()
        .iter()
        .map(|field| Column::from_arrow(field))
        .try_collect()?;
    command
        .table_partition_cols
        .iter()
        .try_for_each(|name| table.partition_by(&name.to_lowercase()))?;
    Ok(table)
}
