//! Makes DataFusion's own `CREATE EXTERNAL TABLE` give a `ManifestTable`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::datasource::listing::{ListingOptions, ListingTableUrl};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use itertools::Itertools;
use mct_common::error::{Result, bail, error};
use mct_common::statement::ReadOnly;
use mct_manifest::layout::check_location;
use mct_storage::FileList;

use super::open::{Draft, Freshness};
use super::{ManifestTableConfig, TableLocation};

/// What follows STORED AS, for the formats that both DataFusion and we read.
const FILE_TYPES: [&str; 4] = ["PARQUET", "CSV", "JSON", "NDJSON"];

/// Serves `CREATE EXTERNAL TABLE .. STORED AS PARQUET`, `CSV` and `JSON` with a [`ManifestTable`](super::ManifestTable).
///
/// What that can't serve is left to the factory that the session had: single files, patterns, several locations,
/// `UNBOUNDED`, and format options that it would have to ignore.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ManifestTableFactory {
    manifests: Option<TableLocation>,
    fallback: Option<Arc<dyn TableProviderFactory>>,
}

impl ManifestTableFactory {
    /// Its tables have no manifest, and list their folder for each query.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each table a manifest, in a folder of its own below this one.
    ///
    /// A table that is created again, by any process, finds its manifest and refreshes it. After that, only its
    /// own writes and [`refresh`](super::ManifestTable::refresh) do.
    pub fn with_manifests(mut self, folder: impl Into<TableLocation>) -> Self {
        self.manifests = Some(folder.into());
        self
    }

    /// Makes a session's statements use it. Nothing else about the session changes.
    pub fn register(self, session: &SessionContext) {
        let state = session.state_ref();
        let mut state = state.write();
        for file_type in FILE_TYPES {
            let fallback = state.table_factories().get(file_type).cloned();
            let factory = Self {
                fallback,
                ..self.clone()
            };
            state
                .table_factories_mut()
                .insert(file_type.into(), Arc::new(factory));
        }
    }

    /// `None` for a table that only the fallback can serve.
    async fn draft(state: &dyn Session, command: &CreateExternalTable) -> Result<Option<Draft>> {
        let ([location], Some(session)) = (
            &command.locations[..],
            state.as_any().downcast_ref::<SessionState>(),
        ) else {
            return Ok(None);
        };
        let url = ListingTableUrl::parse(location)?;
        let format_factory = session.get_file_format_factory(&command.file_type);
        let is_unbounded = command.unbounded
            || command
                .options
                .keys()
                .any(|key| key.eq_ignore_ascii_case("unbounded"));
        let Some(format_factory) = format_factory.filter(|_| url.is_collection() && !is_unbounded)
        else {
            return Ok(None);
        };
        if command
            .order_exprs
            .iter()
            .flatten()
            .any(|key| key.expr.try_as_col().is_none())
        {
            return Ok(None);
        }
        let format = format_factory.create(state, &command.options)?;

        let mut options = ListingOptions::new(Arc::clone(&format))
            .with_file_sort_order(command.order_exprs.clone());
        // As DataFusion does: only a local folder with no declared columns is cut down to the
        // format's own files.
        options.file_extension = match format.compression_type() {
            _ if !command.schema.fields().is_empty() || !url.is_folder() => String::new(),
            Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
            None => format!(".{}", format.get_ext()),
        };
        let config = ManifestTableConfig::new(url)
            .with_listing_options(options)
            .with_constraints(command.constraints.clone())
            .with_column_defaults(command.column_defaults.clone());
        let Ok(unpartitioned) = Draft::new(state, config.clone()) else {
            return Ok(None);
        };
        if !command.schema.fields().is_empty() {
            return Draft::new(state, with_declared_columns(config, command)?).map(Some);
        }
        let mut keys = command.table_partition_cols.clone();
        if keys.is_empty()
            && state
                .config_options()
                .execution
                .listing_table_factory_infer_partitions
        {
            let files = unpartitioned.files();
            keys = partition_keys(&check_location(&files.folder()?, &files.layout).await?)?;
        }
        let text = DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
        let keys = keys.into_iter().map(|name| (name, text.clone())).collect();
        Draft::new(state, config.with_partition_cols(keys)).map(Some)
    }
}

#[async_trait]
impl TableProviderFactory for ManifestTableFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> datafusion::common::Result<Arc<dyn TableProvider>> {
        if ReadOnly::is_set(state) {
            return Err(ReadOnly::refusal().into());
        }
        let Some(mut draft) = Self::draft(state, command).await? else {
            return match &self.fallback {
                Some(fallback) => fallback.create(state, command).await,
                None => DefaultTableFactory::new().create(state, command).await,
            };
        };
        if let Some(root) = &self.manifests {
            let folder = root.0.clone()?.child(&draft.membership().digest()?);
            draft.config.manifest = Some(TableLocation(Ok(folder)));
        }
        // Whoever creates a table expects the files that are there now.
        let mut table = draft.open(state, Freshness::Now).await?;
        table.sql = command.definition.clone();
        Ok(Arc::new(table))
    }
}

fn with_declared_columns(
    config: ManifestTableConfig,
    command: &CreateExternalTable,
) -> Result<ManifestTableConfig> {
    let schema = command.schema.inner();
    let key = |name: &String| match schema.field_with_name(name) {
        Ok(field) => Ok((name.clone(), field.data_type().clone())),
        Err(_) => Err(error!(
            Invalid,
            "the partition key {name} is not one of the columns"
        )),
    };
    let keys = command.table_partition_cols.iter().map(key).try_collect()?;
    let of_files = schema
        .fields()
        .iter()
        .positions(|field| !command.table_partition_cols.contains(field.name()));
    Ok(config
        .with_schema(Arc::new(schema.project(&of_files.collect_vec())?))
        .with_partition_cols(keys))
}

/// The keys of the `key=value` folders that some files are in, which must be the same for all.
fn partition_keys(sample: &[FileList]) -> Result<Vec<String>> {
    let keys_of = |file: &str| -> Vec<String> {
        let folders = file.rsplit_once('/').map_or("", |(folders, _)| folders);
        folders
            .split('/')
            .filter_map(|folder| Some(folder.split_once('=')?.0.to_owned()))
            .collect()
    };
    let layouts = sample
        .iter()
        .flat_map(FileList::keys)
        .map(keys_of)
        .unique()
        .collect_vec();
    match &layouts[..] {
        [] => Ok(Vec::new()),
        [only] => Ok(only.clone()),
        [one, other, ..] => bail!(
            Invalid,
            "some files are partitioned by {one:?}, and others by {other:?}. Name the keys with PARTITIONED BY"
        ),
    }
}
