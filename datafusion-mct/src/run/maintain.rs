//! REFRESH METADATA, MSCK REPAIR and ANALYZE.

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{ident, lit};
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::properties::keys;
use mct_hive::command::PartitionSpec;
use mct_scan::definition::TableDefinition;
use mct_table::provider::{AnalyzeReport, ManifestTable};

use super::partition::FixedKey;
use super::{Output, Runner};
use crate::rows::Rows;

impl Runner {
    /// Refreshes a cached table, or the partitions with these values, and returns the summary.
    pub async fn refresh(&self, name: TableName, partition: PartitionSpec) -> Result<RecordBatch> {
        let table = self.catalog.table(&name).await?;
        let dataset = table.dataset();
        let has_value = |FixedKey { column, value, .. }| {
            let key = ident(dataset.schema.field(column).name());
            if value.is_null() {
                key.is_null()
            } else {
                key.eq(lit(value))
            }
        };
        let values = self.partition_values(dataset, &partition)?;
        let state = self.session.state();
        let report = match conjunction(values.into_iter().map(has_value)) {
            Some(filter) => table.refresh_partitions(&state, filter).await?,
            None => table.refresh(&state).await?,
        };
        Rows::of(&[report])
            .count("version", |report| report.version)
            .count("files", |report| report.files)
            .count("bytes", |report| report.bytes)
            .count("added", |report| report.added)
            .count("changed", |report| report.changed)
            .count("removed", |report| report.removed)
            .count("skipped_empty", |report| report.skipped_empty)
            .count("skipped_hidden", |report| report.skipped_hidden)
            .count("skipped_outside_layout", |report| {
                report.skipped_outside_layout
            })
            .count("unreadable", |report| report.unreadable)
            .finish()
    }

    /// MSCK REPAIR and ADD PARTITION, which for a cached table are a refresh.
    pub(super) async fn repair(&self, name: TableName, partition: PartitionSpec) -> Result<Output> {
        let table = self.catalog.table(&name).await?;
        if table.dataset().cache.is_some() {
            return self.refresh(name, partition).await.map(Output::Summary);
        }
        self.partition_values(table.dataset(), &partition)?;
        self.notice(format!(
            "Nothing to do: {name} is a plain table, which finds its partitions at each query"
        ));
        Ok(Output::Done)
    }

    /// `columns` is a list with commas, or `*`.
    pub(super) async fn analyze(&self, name: TableName, columns: Option<String>) -> Result<Output> {
        let table = self.catalog.table(&name).await?;
        let state = self.session.state();
        let report = match columns.as_deref() {
            _ if table.dataset().owner.is_some() => {
                self.analyze_stored(&name, &table, columns).await?
            }
            None | Some("*") => table.analyze(&state).await?,
            Some(list) => {
                table
                    .analyze_columns(&state, &list.split(',').map(str::trim).collect::<Vec<_>>())
                    .await?
            }
        };
        let summary = Rows::of(&[report])
            .count("files_analyzed", |report| report.files_analyzed)
            .count("unreadable", |report| report.unreadable)
            .finish();
        summary.map(Output::Summary)
    }

    /// Records the columns in the table's properties first, so that every process's refreshes keep
    /// them up.
    async fn analyze_stored(
        &self,
        name: &TableName,
        table: &ManifestTable,
        columns: Option<String>,
    ) -> Result<AnalyzeReport> {
        let latest = table.dataset().latest_or_create().await?;
        let choose = |table: &mut TableDefinition| {
            if columns.is_some()
                || table
                    .all_properties()
                    .get(keys::STATISTICS_COLUMNS)
                    .is_none()
            {
                table
                    .properties
                    .set(keys::STATISTICS_COLUMNS, columns.as_deref().unwrap_or("*"));
            }
            Ok(())
        };
        let dataset = self.catalog.alter(name, choose).await?;
        if latest.refreshes == 0 {
            self.notice(format!(
                "{name} has no files until its first refresh, which will collect statistics. Run: {}",
                dataset.refresh_statement()
            ));
        }
        ManifestTable::new(dataset)
            .analyze_columns(&self.session.state(), &[])
            .await
    }
}
