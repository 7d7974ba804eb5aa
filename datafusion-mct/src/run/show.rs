//! SHOW.

use std::collections::BTreeSet;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::ilike;
use futures::TryStreamExt;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::name::{SchemaName, TableName};
use mct_hive::command::PartitionSpec;
use mct_manifest::cache::Wanted;
use mct_scan::scan::FileFilter;
use mct_storage::FileList;

use super::show_create::{create_table, create_view};
use super::{Output, Runner};
use crate::rows::Rows;
use crate::warehouse::Entry;

/// A pattern may use SQL's `%` and `_`, or Hive's `*` and `|`.
fn matches_pattern(name: &str, pattern: &str) -> bool {
    let name = StringArray::from(vec![name]);
    pattern.split('|').any(|choice| {
        let choice = StringArray::new_scalar(choice.replace('*', "%"));
        ilike(&name, &choice).is_ok_and(|found| found.value(0))
    })
}

impl Runner {
    /// One column of the names that match a pattern, or of all if there is none.
    fn names(
        &self,
        column: &str,
        mut names: Vec<String>,
        pattern: Option<String>,
    ) -> Result<Output> {
        if let Some(pattern) = pattern {
            names.retain(|name| matches_pattern(name, &pattern));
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
        let fixed = self.partition_values(&dataset, &partition)?;
        let values = fixed
            .into_iter()
            .map(|key| (key.column, key.value))
            .collect_vec();
        let scope = FileFilter::of_partitions(&dataset, &values).scope()?;
        let layout = &dataset.layout;
        let mut folders = BTreeSet::new();
        let mut add = |files: &FileList| -> Result<()> {
            let covered = files.filter(&scope.covers(layout, files)?)?;
            let values = layout.values(&covered)?.partitions;
            for row in 0..values.num_rows() {
                folders.insert(layout.folder_for(values.columns(), row)?);
            }
            Ok(())
        };
        if let Some(cache) = &dataset.cache {
            let latest = cache.manifest.log.latest().await?.unwrap_or_default();
            let mut slices = cache
                .manifest
                .read(latest.chunks.clone(), Wanted::listed([]));
            while let Some(slice) = slices.try_next().await? {
                add(&slice.files)?;
            }
        } else {
            for page in dataset.list(&scope, None).await?.files.pages() {
                add(&page?)?;
            }
        }
        let names = folders
            .iter()
            .map(|folder| folder.trim_end_matches('/').into());
        self.names("partition", names.collect(), None)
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
                .text("key", |&(key, _)| key.to_owned())
                .text("value", |&(_, value)| value.to_owned())
                .finish()?,
        )
    }
}
