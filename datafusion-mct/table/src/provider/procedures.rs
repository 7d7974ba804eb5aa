//! The methods that keep a manifest up to date, small and fast. SQL's statements call these.
//!
//! None of them changes or deletes a file under the table's location.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction_owned;
use futures::TryStreamExt;
use mct_common::error::{Result, bail, error, quoted};
use mct_common::predicates::is_pushable;
use mct_scan::definition::{position_of, sort_keys, with_bounds};
use mct_scan::scan::FileFilter;

use super::freshness::{refresh_table, statistics_columns};
use super::table::is_on_partition_keys;
use super::{
    AnalyzeReport, CompactOptions, CompactReport, ExpireOptions, ExpireReport, ManifestTable,
    RefreshReport, RemoveOrphansOptions, RewriteManifestsOptions, RewriteManifestsReport,
    SnapshotInfo,
};
use crate::maintenance::{
    self, Compaction, Expiry, ManifestRewrite, ORPHAN_AGE, SNAPSHOT_RETENTION,
};
use crate::refresh::{Trigger, analyze};

/// Far more than any store takes in one file, and small enough that sums of it can't overflow.
const MAX_TARGET_BYTES: u64 = i64::MAX as u64 / 8;

/// Maintenance. Each of these needs a manifest, and is safe beside queries and other processes.
impl ManifestTable {
    /// Lists the folder, and commits what has changed. New files get the statistics that the others have.
    pub async fn refresh(&self, state: &dyn Session) -> Result<RefreshReport> {
        refresh_table(&self.dataset, &Trigger::Statement(None), &state.task_ctx()).await
    }

    /// Refreshes only the partitions that pass a filter on the partition columns, new ones included.
    pub async fn refresh_partitions(
        &self,
        state: &dyn Session,
        filter: Expr,
    ) -> Result<RefreshReport> {
        let is_on_keys = |part: &Expr| is_on_partition_keys(&self.dataset, part);
        if !split_conjunction_owned(filter.clone())
            .iter()
            .all(is_on_keys)
        {
            bail!(
                Invalid,
                "{filter} is not a condition on the partition keys of {}",
                self.dataset.name
            );
        }
        let trigger = Trigger::Statement(Some(self.condition(state, filter)?));
        refresh_table(&self.dataset, &trigger, &state.task_ctx()).await
    }

    /// Collects each file's row count, and the bounds of all columns. Queries then skip files by them.
    pub async fn analyze(&self, state: &dyn Session) -> Result<AnalyzeReport> {
        self.analyze_positions(state, (0..self.dataset.definition.columns.len()).collect())
            .await
    }

    /// Collects each file's row count, and the bounds of these columns besides those that have them.
    pub async fn analyze_columns(
        &self,
        state: &dyn Session,
        columns: &[&str],
    ) -> Result<AnalyzeReport> {
        let definition = &self.dataset.definition;
        let mut positions = Vec::new();
        // A partition key's bounds come with the row count.
        for name in columns
            .iter()
            .filter(|name| position_of(name, &definition.partition_columns).is_none())
        {
            let unknown = || {
                error!(
                    Invalid,
                    "{} is not a column of {}",
                    quoted(name),
                    self.dataset.name
                )
            };
            positions.push(position_of(name, &definition.columns).ok_or_else(unknown)?);
        }
        self.analyze_positions(state, positions).await
    }

    async fn analyze_positions(
        &self,
        state: &dyn Session,
        mut positions: Vec<usize>,
    ) -> Result<AnalyzeReport> {
        let latest = self.dataset.latest_or_create().await?;
        // A file's statistics are replaced as a whole.
        positions.extend(statistics_columns(&self.dataset, &latest)?.unwrap_or_default());
        let positions = with_bounds(positions, &self.dataset.definition.columns);
        let analyzed = analyze(&self.dataset, &positions, &state.task_ctx()).await?;
        Ok(AnalyzeReport {
            files_analyzed: analyzed.files,
            unreadable: analyzed.unreadable.count,
        })
    }

    /// Copies the rows of small files into large Parquet files beside the manifest, which queries then read instead.
    pub async fn compact(
        &self,
        state: &dyn Session,
        options: CompactOptions,
    ) -> Result<CompactReport> {
        let filter = match options.filter.clone() {
            Some(filter) => self.condition(state, filter)?,
            None => FileFilter::none(&self.dataset),
        };
        self.compact_files(filter, &options, &state.task_ctx())
            .await
    }

    pub(super) async fn compact_files(
        &self,
        filter: FileFilter,
        options: &CompactOptions,
        context: &Arc<TaskContext>,
    ) -> Result<CompactReport> {
        let compaction = Compaction {
            filter,
            order: sort_keys(&options.sort_order, &self.dataset.definition)?,
            all: options.rewrite_all,
            min_inputs: options.min_input_files,
            target_bytes: options.target_file_bytes.clamp(1, MAX_TARGET_BYTES),
        };
        let done = maintenance::compact(&self.dataset, &compaction, context).await?;
        Ok(CompactReport {
            rewritten_files: done.sources,
            rewritten_bytes: done.source_bytes,
            added_files: done.copies,
            failed_files: done.unreadable.count,
        })
    }

    /// Merges the manifest's own small files. A refresh does this by itself once there are many.
    pub async fn rewrite_manifests(
        &self,
        options: RewriteManifestsOptions,
    ) -> Result<RewriteManifestsReport> {
        self.dataset.latest_or_create().await?;
        let rewrite = ManifestRewrite {
            all: options.rewrite_all,
            min_inputs: options.min_input_files,
            max_bytes: options.target_file_bytes,
            dry_run: options.dry_run,
        };
        let manifest = &self.dataset.cached()?.manifest;
        let (rewritten, added) = maintenance::rewrite_manifests(manifest, &rewrite).await?;
        Ok(RewriteManifestsReport {
            rewritten_files: rewritten as u64,
            added_files: added as u64,
        })
    }

    /// Ends time travel to old versions, and deletes what only they needed. A refresh does this by itself.
    pub async fn expire_snapshots(&self, options: ExpireOptions) -> Result<ExpireReport> {
        let expiry = Expiry {
            older_than: options
                .older_than
                .unwrap_or(self.dataset.host().now() - SNAPSHOT_RETENTION),
            retain_last: options.retain_last.max(1),
            dry_run: options.dry_run,
        };
        let expired = maintenance::expire(self.dataset.cached()?, &expiry).await?;
        Ok(ExpireReport {
            deleted_copies: expired.copies,
            deleted_manifest_files: expired.chunks,
            deleted_log_files: expired.log_files,
            lingering_snapshots: expired.lingering,
        })
    }

    /// Deletes what failed or killed writers left in the manifest's folder, and returns those files' full names.
    pub async fn remove_orphan_files(&self, options: RemoveOrphansOptions) -> Result<Vec<String>> {
        self.dataset.latest_or_create().await?;
        let older_than = options
            .older_than
            .unwrap_or(self.dataset.host().now() - ORPHAN_AGE);
        maintenance::remove_orphans(self.dataset.cached()?, older_than, options.dry_run).await
    }

    /// The versions that can be queried, oldest first.
    pub async fn history(&self) -> Result<Vec<SnapshotInfo>> {
        let log = &self.dataset.cached()?.manifest.log;
        let snapshots = log.read_many(log.live_versions().await?);
        snapshots
            .map_ok(|snapshot| SnapshotInfo::new(&snapshot))
            .try_collect()
            .await
    }

    /// Waits until no write to the table is under way or cleaning up.
    ///
    /// Dropping a write's future cancels it, and it then undoes itself in the background. Call this before shutting
    /// the runtime down, or its files are left for a later write to delete.
    pub async fn wait_for_writes(&self) {
        self.dataset.env.tasks.wait().await;
    }

    /// A condition on the table's columns, in the form that files are tested by.
    fn condition(&self, state: &dyn Session, condition: Expr) -> Result<FileFilter> {
        let schema = DFSchema::try_from(Arc::clone(&self.dataset.schema))?;
        let mut filter = FileFilter::none(&self.dataset);
        for part in split_conjunction_owned(unnormalize_col(condition)) {
            let predicate = state.create_physical_expr(part.clone(), &schema)?;
            if !is_pushable(&part)
                || predicate.data_type(&self.dataset.schema)? != DataType::Boolean
            {
                bail!(Invalid, "{part} is not a condition on the table's columns");
            }
            filter.add(predicate);
        }
        Ok(filter)
    }
}
