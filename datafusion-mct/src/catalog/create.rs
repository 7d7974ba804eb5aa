//! Checks, completes and stores definitions, and changes them.

use std::borrow::Cow;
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
use mct_scan::dataset::Dataset;
use mct_scan::definition::TableDefinition;
use mct_storage::{FileList, Location};
use mct_table::provider::infer_from_sample;

use super::Catalog;
use crate::warehouse::Entry;

/// The option of `STORED AS MCT` that names the files' format.
const FORMAT_OPTION: &str = "mct.format";

impl Catalog {
    /// Completes and stores a definition. Returns `None` if the name is taken and that is allowed.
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
        let is_stored = self.store_table(name, &dataset, if_not_exists).await?;
        Ok(is_stored.then_some(dataset))
    }

    /// Whether no table or view has the name. One that does is an error, unless `if_not_exists`.
    pub async fn is_free(self: &Arc<Self>, name: &TableName, if_not_exists: bool) -> Result<bool> {
        let schema = self.schema(&name.schema).await?;
        let is_hosts =
            schema.shadows(&name.table) && !schema.temporary.lock().contains_key(&name.table);
        let is_taken = is_hosts || self.warehouse.find(name).await?.is_some();
        check_free(name, is_taken, if_not_exists)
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
        if let Some(written) = table.location.clone() {
            self.complete_external(&mut table, &written).await?;
        } else if table.cache_options()?.is_some() {
            bail!(
                Invalid,
                "only an external table can be cached, because a cached table is read-only. Write \
                 CREATE EXTERNAL TABLE with a LOCATION"
            );
        }
        table.has_folder = table.location.is_none();
        self.notice_ineffective_properties(&table);
        self.warehouse.dataset(name.clone(), table)
    }

    /// Checks the location as it was `written`, and stores it in its full form.
    async fn complete_external(&self, table: &mut TableDefinition, written: &str) -> Result<()> {
        let location = Location::parse(written)?;
        let warehouse = self.warehouse.location();
        if location.path_to(warehouse).is_some() || warehouse.path_to(&location).is_some() {
            bail!(
                Invalid,
                "the location {location} contains the warehouse {warehouse} or lies inside it. \
                 Choose another for one of them"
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
            table.columns = infer_from_sample(table, &folder, &sample).await?;
            if table.partition_columns.is_empty() {
                table.partition_columns = infer_partitions(&sample);
            }
            // Files may hold a partition key as a column too. The folder's value is the one read.
            let keys = &table.partition_columns;
            table
                .columns
                .retain(|column| keys.iter().all(|key| key.name != column.name));
            table.check()?;
        }
        table.location = Some(location.to_string());
        Ok(())
    }

    /// Tells the user of properties that are kept, but do nothing.
    fn notice_ineffective_properties(&self, table: &TableDefinition) {
        let host = &self.warehouse.env.host;
        for key in table.files().ignored_properties() {
            host.notice(format!(
                "'{key}' belongs to another SerDe, and has no effect here, as in Hive"
            ));
        }
        if table.all_properties().get(keys::ROLE_ARN).is_some() {
            host.notice(format!(
                "'{}' is kept, but grants nothing: credentials come from the environment",
                keys::ROLE_ARN
            ));
        }
    }

    /// Stores a completed table, with its folder or its cache. Returns false if the name is taken
    /// and that is allowed.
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
        let entry = Entry::Table(dataset.definition.clone());
        let stored = self.store(name, entry, if_not_exists).await?;
        if stored {
            make_cache(dataset).await;
        }
        Ok(stored)
    }

    /// Stores a table or a view. Returns false if the name is taken and that is allowed.
    pub async fn store(
        self: &Arc<Self>,
        name: &TableName,
        entry: Entry,
        if_not_exists: bool,
    ) -> Result<bool> {
        self.store_schema_of(name).await?;
        let created = self.warehouse.create(name, entry).await?;
        self.stored_schema(&name.schema).note(&name.table, true);
        check_free(name, !created, if_not_exists)
    }

    /// Other processes must know of a schema that only the application has made, or they'd miss its
    /// stored tables.
    pub async fn store_schema_of(&self, name: &TableName) -> Result<()> {
        let is_built_in = name.schema.project == "datafusion" && name.schema.schema == "public";
        if !is_built_in {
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
            let is_cached = after.cache_options()?.is_some();
            if is_cached && !was_cached && after.location.is_none() {
                bail!(
                    Invalid,
                    "only an external table can be cached, and {name} is not one"
                );
            }
            if was_cached && !is_cached {
                // Under a new id, no process mistakes a later cache for the one that it remembers.
                after.id = TableDefinition::new(after.stored_as).id;
            }
            if after != *before {
                let entry = Entry::Table(after.clone());
                if !warehouse.replace(name, &found, entry).await? {
                    continue;
                }
            }
            if after.id != before.id {
                warehouse.delete_contents(before).await?;
            }
            let dataset = warehouse.dataset(name.clone(), after)?;
            if !was_cached {
                make_cache(&dataset).await;
            }
            return Ok(dataset);
        }
    }
}

/// Returns whether the name is free. A taken one is an error, unless `if_not_exists`.
fn check_free(name: &TableName, is_taken: bool, if_not_exists: bool) -> Result<bool> {
    if is_taken && !if_not_exists {
        bail!(Invalid, "{name} already exists");
    }
    Ok(!is_taken)
}

/// Makes a cached table's first snapshot. The definition is the commit point. If this fails, the
/// first refresh makes the cache.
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
    let paths = sample
        .iter()
        .flat_map(FileList::keys)
        .map(partition_folders)
        .collect_vec();
    let Some(first) = paths.first() else {
        return Vec::new();
    };
    let mut columns = Vec::new();
    for (depth, (name, _)) in first.iter().enumerate() {
        // A partition key would leave out every file that lacks it.
        let is_common = paths
            .iter()
            .all(|path| path.get(depth).is_some_and(|(other, _)| other == name));
        if !is_common {
            break;
        }
        let values = paths
            .iter()
            .map(|path| &*path[depth].1)
            .filter(|value| *value != DEFAULT_PARTITION);
        columns.push(Column::new(name, infer_text_type(values)));
    }
    columns
}

/// The name and value of each `name=value` folder that a file's key starts with.
fn partition_folders(key: &str) -> Vec<(String, Cow<'_, str>)> {
    let folders = key.rsplit_once('/').map_or("", |(folders, _)| folders);
    folders.split('/').map_while(split_segment).collect()
}

/// The definition that a `CREATE EXTERNAL TABLE .. STORED AS MCT` of DataFusion's own asks for.
pub(crate) fn from_datafusion(command: &CreateExternalTable) -> Result<TableDefinition> {
    let format = command.options.get(FORMAT_OPTION);
    let (Some(format), [location]) = (format, &command.locations[..]) else {
        bail!(
            Invalid,
            "STORED AS MCT needs one LOCATION, and the files' format: OPTIONS ('{FORMAT_OPTION}' \
             'json')"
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
    let options = command
        .options
        .iter()
        .filter(|(key, _)| *key != FORMAT_OPTION)
        .map(|(key, value)| (key.as_str(), value.as_str()));
    table.properties = options_as_properties(options)?;
    for field in command.schema.fields() {
        table.columns.push(Column::from_arrow(field)?);
    }
    for name in &command.table_partition_cols {
        table.partition_by(&name.to_lowercase())?;
    }
    Ok(table)
}
