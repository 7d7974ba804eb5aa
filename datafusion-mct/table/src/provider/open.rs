//! Opens a table that stands alone, from its configuration.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::Constraint;
use datafusion::datasource::file_format::FileFormat as DataFusionFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use futures::future::BoxFuture;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::properties::keys;
use mct_common::types::Column;
use mct_manifest::layout::FileRules;
use mct_scan::dataset::{Dataset, Environment, Label, Placement};
use mct_scan::definition::{ArrowTraits, TableDefinition, sort_keys};
use mct_scan::scan::SOURCE_KEY;
use mct_storage::{Location, Variables};

use super::config::FormatChoice;
use super::identity::{Identity, InferredSchema, Membership};
use super::infer::infer_schema;
use super::listing_options::translate;
use super::{FileFormat, ManifestTable, ManifestTableConfig};

impl ManifestTable {
    /// Opens a table. If its manifest is new, the folder is listed once to fill it, so the table has its rows at once.
    ///
    /// The table keeps the session's memory pool and registered stores, and can then be used by any session.
    pub async fn open_or_create(state: &dyn Session, config: ManifestTableConfig) -> Result<Self> {
        Draft::new(state, config)?
            .open(state, Freshness::AsKept)
            .await
    }
}

/// Which files and inferred columns a table has once it is opened, if its manifest exists.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    AsKept,
    Now,
}

/// A table whose settings are checked, but which may still lack its columns.
pub(super) struct Draft {
    pub config: ManifestTableConfig,
    /// The table with no data columns and no manifest, which is enough to list it.
    files: Arc<Dataset>,
    /// `None` where the schema is inferred as CREATE TABLE does it.
    inferring_format: Option<Arc<dyn DataFusionFormat>>,
}

impl Draft {
    /// Touches no store.
    pub fn new(state: &dyn Session, config: ManifestTableConfig) -> Result<Self> {
        let location = config.location.0.clone()?;
        let (mut definition, inferring_format) = definition_of_format(&config, state)?;
        definition.created = config.host.now();
        definition.location = Some(location.to_string());
        definition.properties.extend(&config.properties);
        definition.check_settings()?;
        set_columns(&mut definition, &config, &Schema::empty(), state);

        let variables = config
            .variables
            .clone()
            .unwrap_or_else(Variables::of_process);
        let env = Environment::new(
            config.host.clone(),
            Arc::clone(state.runtime_env()),
            variables,
        );
        let placement = Placement {
            name: label(&location),
            location,
            cache_folder: None,
            owner: None,
        };
        let mut uncached = definition.clone();
        uncached.properties = definition.properties.without_cache_settings();
        let files = Dataset::new(&env, uncached, placement)?;
        Ok(Self {
            config,
            files,
            inferring_format,
        })
    }

    pub fn files(&self) -> &Dataset {
        &self.files
    }

    pub fn membership(&self) -> Membership {
        let definition = &self.files.definition;
        let rules = definition.arrow.as_ref().map(|arrow| &arrow.file_rules);
        Membership {
            location: self.files.location.to_string(),
            format: definition.stored_as.name().into(),
            partition_keys: definition
                .partition_columns
                .iter()
                .map(|key| key.name.to_lowercase())
                .collect(),
            file_extension: self.config.file_extension.clone(),
            subfolders: !rules.is_some_and(|rules| rules.ignores_subfolders),
        }
    }

    /// An `async fn` would be compiled again, with all that it calls, in every crate that awaits it.
    pub fn open(
        self,
        state: &dyn Session,
        freshness: Freshness,
    ) -> BoxFuture<'_, Result<ManifestTable>> {
        Box::pin(self.open_and_fill(state, freshness))
    }

    async fn open_and_fill(
        self,
        state: &dyn Session,
        freshness: Freshness,
    ) -> Result<ManifestTable> {
        let dataset = match self.config.manifest.clone() {
            Some(folder) => {
                self.open_cached(
                    folder.0.map_err(|error| error.about("the manifest"))?,
                    state,
                    freshness,
                )
                .await?
            }
            None => self.open_plain(state).await?,
        };
        let mut table = ManifestTable::new(dataset);
        table.column_defaults = self.config.column_defaults;
        let needs_refresh = match &table.dataset.cache {
            Some(_) if freshness == Freshness::Now => true,
            Some(_) => table.dataset.latest_or_create().await?.last_full_refresh == 0,
            None => false,
        };
        // A folder that doesn't exist yet is made by the first write.
        if needs_refresh && !table.dataset.folder()?.is_missing() {
            table.refresh(state).await?;
        }
        Ok(table)
    }

    async fn open_plain(&self, state: &dyn Session) -> Result<Arc<Dataset>> {
        self.check_is_folder().await?;
        let definition = self.definition(&*self.schema(state).await?, state)?;
        if definition.cache_options()?.is_some() {
            bail!(
                Invalid,
                "'{}' needs a folder for the manifest: call with_manifest",
                keys::CACHE_MODE
            );
        }
        self.files.redefined(definition)
    }

    async fn open_cached(
        &self,
        manifest: Location,
        state: &dyn Session,
        freshness: Freshness,
    ) -> Result<Arc<Dataset>> {
        self.check_apart_from(&manifest)?;
        let folder = self.files.env.stores.open(&manifest)?;
        let membership = self.membership();
        let is_inferred = self.config.schema.is_none();
        let existing = Identity::read(&folder, &membership).await?;
        let kept_schema = match &existing {
            Some(identity) if is_inferred && freshness == Freshness::AsKept => {
                identity.inferred_schema(&self.inference_options())?
            }
            _ => None,
        };
        let schema = match kept_schema {
            Some(kept) => kept,
            None => self.schema(state).await?,
        };
        // Checked first, so that a table that can't be opened leaves nothing behind.
        let mut definition = self.definition(&schema, state)?;
        definition.id = match existing {
            Some(identity) => identity.id,
            None => {
                self.check_is_folder().await?;
                let inferred =
                    is_inferred.then(|| InferredSchema::new(&schema, self.inference_options()));
                Identity::create(&folder, &membership, inferred.transpose()?)
                    .await?
                    .id
            }
        };
        let placement = Placement {
            cache_folder: Some(manifest),
            ..self.files.placement()
        };
        Dataset::new(&self.files.env, definition, placement)
    }

    /// All that bears on which schema is inferred from the files.
    fn inference_options(&self) -> BTreeMap<String, String> {
        let properties = self.files.definition.properties.iter();
        let mut options: BTreeMap<_, _> = properties
            .map(|(key, value)| (key.to_lowercase(), value.to_owned()))
            .collect();
        let format = self.inferring_format.as_deref();
        if let Some(parquet) = format.and_then(|format| format.downcast_ref::<ParquetFormat>()) {
            let global = &parquet.options().global;
            let of_parquet = [
                ("binary_as_string", global.binary_as_string.to_string()),
                (
                    "coerce_int96",
                    global.coerce_int96.clone().unwrap_or_default(),
                ),
                (
                    "schema_force_view_types",
                    global.schema_force_view_types.to_string(),
                ),
                ("skip_metadata", global.skip_metadata.to_string()),
            ];
            options.extend(of_parquet.map(|(key, value)| (key.to_owned(), value)));
        }
        options
    }

    async fn schema(&self, state: &dyn Session) -> Result<SchemaRef> {
        match &self.config.schema {
            Some(given) => Ok(Arc::clone(given)),
            None => infer_schema(&self.files, self.inferring_format.as_deref(), state).await,
        }
    }

    /// The whole definition, checked.
    fn definition(&self, file_schema: &Schema, state: &dyn Session) -> Result<TableDefinition> {
        let config = &self.config;
        let mut definition = self.files.definition.clone();
        if config.manifest.is_some() {
            definition.properties.set(keys::CACHE_MODE, "manual");
        }
        definition.properties.extend(&config.properties);
        set_columns(&mut definition, config, file_schema, state);
        definition.check()?;
        if definition
            .all_columns()
            .any(|column| column.name == SOURCE_KEY)
        {
            bail!(
                Invalid,
                "the column name {SOURCE_KEY} is reserved for compacted copies"
            );
        }
        let width = definition.all_columns().count();
        for Constraint::PrimaryKey(columns) | Constraint::Unique(columns) in
            config.constraints.iter()
        {
            if let Some(column) = columns.iter().find(|&&column| column >= width) {
                bail!(
                    Invalid,
                    "a constraint names column {column}, but the table has only {width}"
                );
            }
        }
        let sort_orders = config
            .file_sort_order
            .iter()
            .map(|order| sort_keys(order, &definition))
            .try_collect()?;
        if let Some(arrow) = &mut definition.arrow {
            arrow.sort_orders = sort_orders;
        }
        Ok(definition)
    }

    async fn check_is_folder(&self) -> Result<()> {
        if self.files.folder()?.is_file().await? {
            bail!(
                Invalid,
                "{} is a file. Give the folder that holds a table's files",
                self.files.name
            );
        }
        Ok(())
    }

    /// The manifest's files must not count as the table's, nor the other way round. A hidden folder inside is fine.
    fn check_apart_from(&self, manifest: &Location) -> Result<()> {
        let location = &self.files.location;
        let is_hidden = |path: &str| {
            path.split('/')
                .any(|name| !self.files.layout.may_enter(name))
        };
        let is_visible_inside = location
            .path_to(manifest)
            .is_some_and(|path| !is_hidden(&path));
        if is_visible_inside || manifest.path_to(location).is_some() {
            bail!(
                Invalid,
                "the manifest {manifest} contains the table {location} or lies inside it. Put it elsewhere, or in a folder whose name starts with _"
            );
        }
        Ok(())
    }
}

/// A definition that has only a format, and DataFusion's form of that if it is to infer the schema.
fn definition_of_format(
    config: &ManifestTableConfig,
    state: &dyn Session,
) -> Result<(TableDefinition, Option<Arc<dyn DataFusionFormat>>)> {
    match &config.format {
        None => bail!(
            Invalid,
            "a table needs a format: call with_format or with_listing_options"
        ),
        Some(FormatChoice::DataFusion {
            declares_partitioning: true,
            ..
        }) => {
            bail!(Invalid, "the option output_partitioning is not supported")
        }
        Some(FormatChoice::DataFusion { format, .. }) => {
            let translation = translate(&**format, state)?;
            let definition = TableDefinition {
                properties: translation.properties,
                ..TableDefinition::new(translation.stored_as)
            };
            Ok((definition, Some(Arc::clone(format))))
        }
        Some(FormatChoice::Ours(FileFormat::Parquet)) => {
            let format = ParquetFormat::new().with_options(state.default_table_options().parquet);
            Ok((
                TableDefinition::new(FileFormat::Parquet.stored_as()),
                Some(Arc::new(format)),
            ))
        }
        Some(FormatChoice::Ours(format)) => Ok((TableDefinition::new(format.stored_as()), None)),
    }
}

/// Gives a definition the schema that a `ListingTable` would have: that of the files, then the partition columns.
fn set_columns(
    definition: &mut TableDefinition,
    config: &ManifestTableConfig,
    file_schema: &Schema,
    state: &dyn Session,
) {
    let keys = config
        .partition_cols
        .iter()
        .map(|(name, data_type)| Arc::new(Field::new(name, data_type.clone(), true)))
        .collect_vec();
    definition.columns = file_schema
        .fields()
        .iter()
        .map(|field| Column::exactly(field))
        .collect();
    definition.partition_columns = keys.iter().map(|field| Column::exactly(field)).collect();
    let fields = file_schema
        .fields()
        .iter()
        .cloned()
        .chain(keys)
        .collect_vec();
    let session_ignores_subfolders = state
        .config_options()
        .execution
        .listing_table_ignore_subdirectory;
    definition.arrow = Some(ArrowTraits {
        schema: Arc::new(Schema::new_with_metadata(
            fields,
            file_schema.metadata().clone(),
        )),
        file_rules: FileRules {
            extension: config.file_extension.clone(),
            ignores_subfolders: !config.subfolders.unwrap_or(!session_ignores_subfolders),
        },
        sort_orders: Vec::new(),
        constraints: config.constraints.iter().map(Into::into).collect(),
    });
}

fn label(location: &Location) -> Label {
    let full = location.to_string().trim_end_matches('/').to_owned();
    Label {
        short: full.rsplit('/').next().unwrap_or_default().to_owned(),
        full,
        refresh_command: "ManifestTable::refresh".into(),
        cache_command: "ManifestTableConfig::with_manifest".into(),
    }
}
