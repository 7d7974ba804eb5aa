//! The rows of `mct_history` and `mct_tables`.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_manifest::cache::{CHUNK_FILES, COPIES, Manifest, Snapshot};
use mct_storage::ListRequest;
use mct_table::dataset::Dataset;
use mct_table::maintenance::SNAPSHOT_RETENTION;
use mct_table::provider::{ManifestTable, SnapshotInfo};
use mct_table::refresh::Failure;

use crate::rows::Rows;
use crate::warehouse::{Entry, Warehouse};

fn history_rows(versions: &[SnapshotInfo]) -> Rows<'_, SnapshotInfo> {
    Rows::of(versions)
        .count("version", |snapshot| snapshot.version)
        .time("committed_at", |snapshot| snapshot.committed_at)
        .text("operation", |snapshot| snapshot.operation.to_owned())
        .count("files", |snapshot| snapshot.files)
        .count("bytes", |snapshot| snapshot.bytes)
        .count("files_added", |snapshot| snapshot.files_added)
        .count("files_changed", |snapshot| snapshot.files_changed)
        .count("files_removed", |snapshot| snapshot.files_removed)
        .count("duration_ms", |snapshot| snapshot.duration_ms)
}

pub(super) fn history_schema() -> SchemaRef {
    history_rows(&[]).schema()
}

pub(super) async fn history(table: &ManifestTable) -> Result<RecordBatch> {
    history_rows(&table.history().await?).finish()
}

#[derive(Default)]
struct Status {
    name: String,
    mode: Option<String>,
    format: Option<String>,
    location: Option<String>,
    latest: Option<Arc<Snapshot>>,
    next_refresh: Option<DateTime<Utc>>,
    error: Option<String>,
    failures: u64,
    metadata_files: u64,
    metadata_bytes: u64,
    copy_bytes: u64,
    advice: Option<String>,
}

fn table_rows(tables: &[Status]) -> Rows<'_, Status> {
    let cached = |value: fn(&Status, &Snapshot) -> u64| {
        move |table: &Status| table.latest.as_deref().map(|latest| value(table, latest))
    };
    Rows::of(tables)
        .text("table_name", |table| table.name.clone())
        .text("mode", |table| table.mode.clone())
        .text("format", |table| table.format.clone())
        .text("location", |table| table.location.clone())
        .count("version", cached(|_, latest| latest.version))
        .count("files", cached(|_, latest| latest.files()))
        .count(
            "bytes",
            cached(|_, latest| latest.total(|chunk| chunk.bytes)),
        )
        .time("last_refresh", |table| {
            table.latest.as_ref().and_then(|latest| latest.refreshed_at)
        })
        .time("next_refresh", |table| table.next_refresh)
        .text("last_error", |table| table.error.clone())
        .count("failures", cached(|table, _| table.failures))
        .count("metadata_files", cached(|table, _| table.metadata_files))
        .count("metadata_bytes", cached(|table, _| table.metadata_bytes))
        .count(
            "live_metadata_bytes",
            cached(|_, latest| latest.total(|chunk| chunk.size)),
        )
        .count("copy_bytes", cached(|table, _| table.copy_bytes))
        .ratio("small_file_share", |table| {
            let latest = table.latest.as_ref().filter(|latest| latest.files() > 0)?;
            Some(latest.total(|chunk| chunk.small_files) as f64 / latest.files() as f64)
        })
        .text("advice", |table| table.advice.clone())
}

pub(super) fn tables_schema() -> SchemaRef {
    table_rows(&[]).schema()
}

/// A table that can't be read shows why in its row, and hides no other.
pub(super) async fn tables(warehouse: &Arc<Warehouse>) -> Result<RecordBatch> {
    let row = |(name, entry): (TableName, Result<Arc<Entry>>)| async move {
        let mut status = Status {
            name: name.to_string(),
            ..Status::default()
        };
        let dataset = match entry.as_deref() {
            Ok(Entry::View(_)) => return None,
            Ok(Entry::Table(definition)) => warehouse.dataset(name, definition.clone()),
            Err(error) => Err(error.clone()),
        };
        if let Err(error) = async { inspect(&*dataset?, &mut status).await }.await {
            status.error = Some(error.to_string());
        }
        Some(status)
    };
    let rows: Vec<_> = stream::iter(warehouse.all().await?)
        .map(row)
        .buffered(32)
        .filter_map(std::future::ready)
        .collect()
        .await;
    table_rows(&rows).finish()
}

async fn inspect(dataset: &Dataset, status: &mut Status) -> Result<()> {
    status.mode = Some(
        dataset
            .cache
            .as_ref()
            .map_or("plain", |cache| cache.options.schedule.mode())
            .into(),
    );
    (status.format, status.location) = (
        Some(dataset.definition.stored_as.name().into()),
        Some(dataset.location.to_string()),
    );
    let Some(cache) = &dataset.cache else {
        return Ok(());
    };
    let latest = cache.manifest.log.latest().await?.unwrap_or_default();
    status.next_refresh = dataset.next_refresh(Some(&latest));
    if let Some(failure) = Failure::read(&cache.manifest, &latest).await? {
        (status.error, status.failures) = (Some(failure.message), failure.count);
    }
    let mut pages = cache.manifest.log.folder().list(ListRequest::default());
    while let Some(page) = pages.try_next().await? {
        for (key, &size) in page.keys().zip(page.sizes()) {
            if key.starts_with(COPIES) {
                status.copy_bytes += size as u64;
            } else {
                (status.metadata_files, status.metadata_bytes) = (
                    status.metadata_files + 1,
                    status.metadata_bytes + size as u64,
                );
            }
        }
    }
    status.advice = advice(dataset, &cache.manifest, &latest, status);
    status.latest = Some(latest);
    Ok(())
}

/// The one statement that would help most.
fn advice(
    dataset: &Dataset,
    manifest: &Manifest,
    latest: &Snapshot,
    status: &Status,
) -> Option<String> {
    let call = |procedure| {
        Some(format!(
            "CALL system.{procedure}(table => '{}')",
            dataset.name.to_string().replace('\'', "''")
        ))
    };
    let now = dataset.host().now();
    let uncopied = latest.total(|chunk| chunk.small_files.saturating_sub(chunk.copied_files()));
    let is_overdue = status
        .next_refresh
        .is_some_and(|due| due + chrono::TimeDelta::minutes(5) < now);
    let is_bloated = status.metadata_files > 1000
        || status.metadata_bytes > (10 * latest.total(|chunk| chunk.size)).max(16 << 20);
    if latest.refreshes == 0
        || status.failures > 0
        || is_overdue
        || latest
            .chunks
            .iter()
            .any(|chunk| !manifest.is_current(chunk))
    {
        Some(dataset.refresh_statement().into())
    } else if latest
        .chunks
        .iter()
        .filter(|chunk| (chunk.files as usize) < CHUNK_FILES / 2)
        .count()
        > 16
    {
        call("rewrite_manifests")
    } else if is_bloated && latest.swept_at + SNAPSHOT_RETENTION < now {
        call("expire_snapshots")
    } else if uncopied >= 1000 || latest.copies.iter().any(|set| latest.has_dead_rows(set)) {
        call("rewrite_data_files")
    } else {
        None
    }
}
