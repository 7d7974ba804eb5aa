//! SHOW and DESCRIBE.

use std::collections::BTreeSet;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::ilike;
use futures::TryStreamExt;
use mct_common::error::{Result, bail};
use mct_common::name::{SchemaName, TableName};
use mct_common::types::ColumnType;
use mct_hive::command::PartitionSpec;
use mct_manifest::cache::Wanted;
use mct_storage::FileList;
use mct_table::dataset::Dataset;
use mct_table::provider::ManifestTable;
use mct_table::scan::FileFilter;

use super::show_create::{create_table, create_view};
use super::{Output, Runner};
use crate::rows::Rows;
use crate::warehouse::Entry;

impl Runner {
    /// A pattern may use SQL's `%` and `_`, or Hive's `*` and `|`.
    fn names(
        &self,
        column: &str,
        mut names: Vec<String>,
        pattern: Option<String>,
    ) -> Result<Output> {
        if let Some(pattern) = pattern {
            let matches = |name: &str, choice: &str| {
                ilike(
                    &StringArray::from(vec![name]),
                    &StringArray::new_scalar(choice.replace('*', "%")),
                )
                .is_ok_and(|found| found.value(0))
            };
            names.retain(|name| pattern.split('|').any(|choice| matches(name, choice)));
        }
        self.rows(Rows::of(&names).text(column, Clone::clone).finish()?)
    }

    pub(super) async fn show_tables(
        &self,
        schema: SchemaName,
        pattern: Option<String>,
    ) -> Result<Output> {
        self.names(
            "table_name",
            self.catalog.schema(&schema).await?.all_names().await?,
            pattern,
        )
    }

    pub(super) async fn show_schemas(
        &self,
        project: String,
        pattern: Option<String>,
    ) -> Result<Output> {
        let names = self
            .catalog
            .schema_names()
            .await?
            .into_iter()
            .filter(|name| name.project == project);
        self.names(
            "schema_name",
            names.map(|name| name.schema).collect(),
            pattern,
        )
    }

    pub(super) async fn show_partitions(
        &self,
        name: TableName,
        partition: PartitionSpec,
    ) -> Result<Output> {
        let dataset = self.catalog.dataset(&name).await?;
        if dataset.layout.keys.is_empty() {
            bail!(Invalid, "{name} is not partitioned");
        }
        let scope =
            FileFilter::of_partitions(&dataset, &self.partition_values(&dataset, &partition)?)
                .scope()?;
        let mut folders = BTreeSet::new();
        let mut add = |files: &FileList| {
            let values = dataset
                .layout
                .values(&files.filter(&scope.covers(&dataset.layout, files)?)?)?
                .partitions;
            (0..values.num_rows()).try_for_each(|row| {
                dataset
                    .layout
                    .folder_for(values.columns(), row)
                    .map(|folder| _ = folders.insert(folder))
            })
        };
        if let Some(cache) = &dataset.cache {
            let mut slices = cache.manifest.read(
                cache
                    .manifest
                    .log
                    .latest()
                    .await?
                    .unwrap_or_default()
                    .chunks
                    .clone(),
                Wanted::listed([]),
            );
            while let Some(slice) = slices.try_next().await? {
                add(&slice.files)?;
            }
        } else {
            dataset
                .list(&scope, None)
                .await?
                .files
                .pages()
                .try_for_each(|page| add(&page?))?;
        }
        self.names(
            "partition",
            folders
                .iter()
                .map(|folder| folder.trim_end_matches('/').into())
                .collect(),
            None,
        )
    }

    pub(super) async fn show_create(&self, name: TableName) -> Result<Output> {
        self.catalog.check_not_shadowed(&name)?;
        let statement = match self
            .catalog
            .warehouse
            .find(&name)
            .await?
            .map(|found| found.entry)
        {
            Some(Entry::Table(table)) => create_table(&name, &table, &self.current()),
            Some(Entry::View(view)) => create_view(&name, &view, &self.current()),
            None => return Err(self.catalog.not_found(&name).await),
        };
        self.names("createtab_stmt", vec![statement], None)
    }

    pub(super) async fn show_properties(&self, name: TableName) -> Result<Output> {
        let properties = self
            .catalog
            .dataset(&name)
            .await?
            .definition
            .all_properties();
        let pairs: Vec<_> = properties.iter().collect();
        self.rows(
            Rows::of(&pairs)
                .text("key", |pair| pair.0.to_owned())
                .text("value", |pair| pair.1.to_owned())
                .finish()?,
        )
    }

    pub(super) async fn describe(&self, name: TableName, formatted: bool) -> Result<Output> {
        let Some(provider) = self
            .catalog
            .schema(&name.schema)
            .await?
            .find(&name.table)
            .await?
        else {
            return Err(self.catalog.not_found(&name).await);
        };
        let mut rows: Vec<(String, Option<String>, Option<String>)> = Vec::new();
        if let Some(table) = provider.downcast_ref::<ManifestTable>() {
            rows.extend(table.dataset().definition.all_columns().map(|column| {
                (
                    column.name.clone(),
                    Some(column.kind.to_string()),
                    column.comment.clone(),
                )
            }));
            if formatted {
                rows.extend(
                    details(&table.dataset())
                        .await?
                        .into_iter()
                        .map(|(name, value)| (name, value, None)),
                );
            }
        } else {
            let spelled = |data_type| {
                ColumnType::from_arrow(data_type)
                    .map_or_else(|_| data_type.to_string(), |kind| kind.to_string())
            };
            let schema = provider.schema();
            rows.extend(
                schema
                    .fields()
                    .iter()
                    .map(|field| (field.name().clone(), Some(spelled(field.data_type())), None)),
            );
            if let Some(query) = provider.get_table_definition().filter(|_| formatted) {
                rows.push(("View Text:".into(), Some(query.into()), None));
            }
        }
        self.rows(
            Rows::of(&rows)
                .text("col_name", |row| row.0.clone())
                .text("data_type", |row| row.1.clone())
                .text("comment", |row| row.2.clone())
                .finish()?,
        )
    }
}

async fn details(dataset: &Dataset) -> Result<Vec<(String, Option<String>)>> {
    let (table, mut rows) = (&dataset.definition, Vec::new());
    let mut section = |title: &str, entries: Vec<(&str, String)>| {
        rows.extend((!entries.is_empty()).then(|| (format!("# {title}"), None)));
        rows.extend(
            entries
                .into_iter()
                .map(|(name, value)| (name.to_owned(), Some(value))),
        );
    };
    section(
        "Partition Information",
        table
            .partition_columns
            .iter()
            .map(|key| (key.name.as_str(), key.kind.to_string()))
            .collect(),
    );
    let mut general = vec![
        ("Table:", dataset.name.to_string()),
        (
            "Table Type:",
            if table.location.is_some() {
                "EXTERNAL_TABLE"
            } else {
                "MANAGED_TABLE"
            }
            .into(),
        ),
        ("CreateTime:", table.created.format("%F %T UTC").to_string()),
        ("Location:", dataset.location.to_string()),
        ("Format:", table.stored_as.name().into()),
    ];
    general.extend(table.comment.clone().map(|comment| ("Comment:", comment)));
    section("Detailed Table Information", general);
    if let Some(cache) = &dataset.cache {
        let latest = cache.manifest.log.latest().await?.unwrap_or_default();
        let entries = vec![
            (
                "Cache Location:",
                cache
                    .manifest
                    .log
                    .folder()
                    .location()
                    .child(mct_manifest::cache::CHUNKS)
                    .to_string(),
            ),
            ("Version:", latest.version.to_string()),
            ("Files:", latest.files().to_string()),
            ("Bytes:", latest.total(|chunk| chunk.bytes).to_string()),
            (
                "Last Refresh:",
                latest
                    .refreshed_at
                    .map_or("never".into(), |at| at.format("%F %T UTC").to_string()),
            ),
        ];
        section("Metadata Cache", entries);
    }
    section(
        "Table Parameters",
        table
            .properties
            .iter()
            .map(|(key, value)| (key, value.into()))
            .collect(),
    );
    section(
        "SerDe Parameters",
        table
            .serde_properties
            .iter()
            .map(|(key, value)| (key, value.into()))
            .collect(),
    );
    Ok(rows)
}
