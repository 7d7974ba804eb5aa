//! REFRESH METADATA, MSCK REPAIR and ANALYZE.

use datafusion::arrow::array::RecordBatch;
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::properties::keys;
use mct_hive::command::PartitionSpec;
use mct_table::definition::TableDefinition;
use mct_table::provider::refresh_table;
use mct_table::refresh::{Trigger, analyze};
use mct_table::scan::FileFilter;

use super::{Output, Runner};
use crate::rows::Rows;

impl Runner {
    pub async fn refresh(&self, name: TableName, partition: PartitionSpec) -> Result<RecordBatch> {
        let dataset = self.catalog.dataset(&name).await?;
        let values = self.partition_values(&dataset, &partition)?;
        let trigger = Trigger::Statement(
            (!values.is_empty()).then(|| FileFilter::of_partitions(&dataset, &values)),
        );
        let report = [refresh_table(&dataset, &trigger, &self.session.task_ctx()).await?];
        Rows::of(&report)
            .count("version", |it| it.refreshed.snapshot.version)
            .count("files", |it| it.refreshed.snapshot.files())
            .count("bytes", |it| {
                it.refreshed.snapshot.total(|chunk| chunk.bytes)
            })
            .count("added", |it| it.refreshed.changes.added)
            .count("changed", |it| it.refreshed.changes.changed)
            .count("removed", |it| it.refreshed.changes.removed)
            .count("skipped_empty", |it| it.refreshed.skipped.empty)
            .count("skipped_hidden", |it| it.refreshed.skipped.hidden)
            .count("skipped_outside_layout", |it| {
                it.refreshed.skipped.outside_layout
            })
            .count("unreadable", |it| it.analyzed.unreadable.count)
            .finish()
    }

    pub(super) async fn repair(&self, name: TableName, partition: PartitionSpec) -> Result<Output> {
        let dataset = self.catalog.dataset(&name).await?;
        if dataset.cache.is_some() {
            return self.refresh(name, partition).await.map(Output::Summary);
        }
        self.partition_values(&dataset, &partition)?;
        self.notice(format!(
            "Nothing to do: {name} is a plain table, which finds its partitions at each query"
        ));
        Ok(Output::Done)
    }

    pub(super) async fn analyze(&self, name: TableName, columns: Option<String>) -> Result<Output> {
        let latest = self
            .catalog
            .dataset(&name)
            .await?
            .latest_or_create()
            .await?;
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
        let dataset = self.catalog.alter(&name, choose).await?;
        if latest.refreshes == 0 {
            self.notice(format!(
                "{name} has no files until its first refresh, which will collect statistics. Run: {}",
                dataset.refresh_statement()
            ));
        }
        let report = [analyze(&dataset, &self.session.task_ctx()).await?];
        Rows::of(&report)
            .count("files_analyzed", |it| it.files)
            .count("unreadable", |it| it.unreadable.count)
            .finish()
            .map(Output::Summary)
    }
}
