//! The maintenance procedures, with the arguments and results of Iceberg's.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::DFSchema;
use mct_common::error::{Result, bail};
use mct_query::parse_expression;
use mct_scan::definition::parse_sort_order;
use mct_table::provider::{
    CompactOptions, ExpireOptions, ManifestTable, RemoveOrphansOptions, RewriteManifestsOptions,
};

use super::Runner;
use super::call::Arguments;
use crate::rows::Rows;

impl Runner {
    pub(super) async fn expire_snapshots(
        &self,
        table: &ManifestTable,
        arguments: &Arguments<'_>,
    ) -> Result<RecordBatch> {
        let settings = arguments.settings()?;
        let options = ExpireOptions {
            older_than: arguments.older_than()?,
            retain_last: settings
                .retain_last
                .unwrap_or(ExpireOptions::default().retain_last),
            dry_run: settings.dry_run,
        };
        let report = table.expire_snapshots(options).await?;
        if report.lingering_snapshots > 0 {
            self.notice(format!(
                "The files of {} expired snapshots stay until their grace period ends",
                report.lingering_snapshots
            ));
        }
        Rows::of(&[report])
            .count("deleted_data_files_count", |report| report.deleted_copies)
            .count("deleted_position_delete_files_count", |_| 0)
            .count("deleted_equality_delete_files_count", |_| 0)
            .count("deleted_manifest_files_count", |report| {
                report.deleted_manifest_files
            })
            .count("deleted_manifest_lists_count", |report| {
                report.deleted_log_files
            })
            .count("deleted_statistics_files_count", |_| 0)
            .finish()
    }
}

pub(super) async fn remove_orphan_files(
    table: &ManifestTable,
    arguments: &Arguments<'_>,
) -> Result<RecordBatch> {
    let options = RemoveOrphansOptions {
        dry_run: arguments.settings()?.dry_run,
        older_than: arguments.older_than()?,
    };
    let orphans = table.remove_orphan_files(options).await?;
    Rows::of(&orphans)
        .text("orphan_file_location", Clone::clone)
        .finish()
}

pub(super) async fn rewrite_manifests(
    table: &ManifestTable,
    arguments: &Arguments<'_>,
) -> Result<RecordBatch> {
    let settings = arguments.settings()?;
    let defaults = RewriteManifestsOptions::default();
    let options = RewriteManifestsOptions {
        rewrite_all: settings.rewrite_all,
        min_input_files: settings.min_input_files.unwrap_or(defaults.min_input_files),
        target_file_bytes: settings
            .target_file_bytes
            .unwrap_or(defaults.target_file_bytes),
        dry_run: settings.dry_run,
    };
    Rows::of(&[table.rewrite_manifests(options).await?])
        .count("rewritten_manifests_count", |report| report.rewritten_files)
        .count("added_manifests_count", |report| report.added_files)
        .finish()
}

pub(super) async fn rewrite_data_files(
    table: &ManifestTable,
    arguments: &Arguments<'_>,
) -> Result<RecordBatch> {
    let settings = arguments.settings()?;
    let dataset = table.dataset();
    let order_of_table = dataset
        .cached()?
        .options
        .compaction_order
        .clone()
        .filter(|_| settings.sorts == Some(true));
    let sort_order = match (
        settings.sorts,
        arguments.text("sort_order")?.or(order_of_table),
    ) {
        (Some(true), None) => bail!(
            Invalid,
            "the sort strategy needs sort_order => 'a ASC, b DESC'"
        ),
        (Some(false), Some(_)) => bail!(Invalid, "sort_order goes with strategy => 'sort'"),
        (_, Some(order)) => parse_sort_order(&order, &dataset.definition)?,
        (_, None) => Vec::new(),
    };
    let schema = DFSchema::try_from(Arc::clone(&dataset.schema))?;
    let parse = |condition: String| {
        let parsed = parse_expression(&condition, &schema, &arguments.state);
        parsed.map_err(|error| error.about("where").without_position())
    };
    let defaults = CompactOptions::default();
    let options = CompactOptions {
        filter: arguments.text("where")?.map(parse).transpose()?,
        sort_order,
        rewrite_all: settings.rewrite_all,
        min_input_files: settings.min_input_files.unwrap_or(defaults.min_input_files),
        target_file_bytes: settings
            .target_file_bytes
            .unwrap_or(defaults.target_file_bytes),
    };
    Rows::of(&[table.compact(&arguments.state, options).await?])
        .count("rewritten_data_files_count", |report| {
            report.rewritten_files
        })
        .count("added_data_files_count", |report| report.added_files)
        .count("rewritten_bytes_count", |report| report.rewritten_bytes)
        .count("failed_data_files_count", |report| report.failed_files)
        .count("removed_delete_files_count", |_| 0)
        .finish()
}
