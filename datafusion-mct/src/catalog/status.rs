//! The rows of `mct_history` and `mct_tables`.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_manifest::cache::{CHUNK_FILES, COPIES, Manifest, Snapshot};
use mct_scan::dataset::Dataset;
use mct_storage::ListRequest;
use mct_table::maintenance::SNAPSHOT_RETENTION;
use mct_table::provider::{ManifestTable, SnapshotInfo};
use mct_table::refresh::Failure;

use crate::rows::Rows;
use crate::warehouse::{Entry, Warehouse};

/// How many tables are inspected at once.
const CONCURRENT_TABLES: usize = 32;
/// A refresh is advised once a scheduled one is this late.
const OVERDUE_AFTER: TimeDelta = TimeDelta::minutes(5);
/// Rewriting the manifest is advised with more small chunks than this. Upkeep leaves fewer.
const MAX_SMALL_CHUNKS: usize = 16;
/// Expiry is advised for a cache with more files of metadata than this.
const MAX_METADATA_FILES: u64 = 1000;
/// It is also advised for one that holds this many times the metadata that its latest snapshot
/// needs, if that passes [`NEGLIGIBLE_METADATA_BYTES`].
const MAX_METADATA_RATIO: u64 = 10;
const NEGLIGIBLE_METADATA_BYTES: u64 = 16 << 20;
/// Compaction is advised once this many small files have no copy.
const MIN_FILES_TO_COMPACT: u64 = 1000;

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

/// One row of `mct_tables`.
#[derive(Default)]
struct Status {
    name: String,
    mode: Option<String>,
    format: Option<String>,
    location: Option<String>,
    /// `None` for a plain table, and for one whose cache can't be read.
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
    // A count that is NULL unless the table has a cache.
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
        let inspected = match dataset {
            Ok(dataset) => inspect(&dataset, &mut status).await,
            Err(error) => Err(error),
        };
        if let Err(error) = inspected {
            status.error = Some(error.to_string());
        }
        Some(status)
    };
    let rows: Vec<_> = stream::iter(warehouse.all().await?)
        .map(row)
        .buffered(CONCURRENT_TABLES)
        .filter_map(std::future::ready)
        .collect()
        .await;
    table_rows(&rows).finish()
}

/// Fills in the status. What it has filled in before an error is still shown.
async fn inspect(dataset: &Dataset, status: &mut Status) -> Result<()> {
    let mode = match &dataset.cache {
        Some(cache) => cache.options.schedule.mode(),
        None => "plain",
    };
    status.mode = Some(mode.into());
    status.format = Some(dataset.definition.stored_as.name().into());
    status.location = Some(dataset.location.to_string());
    let Some(cache) = &dataset.cache else {
        return Ok(());
    };
    let latest = cache.manifest.log.latest().await?.unwrap_or_default();
    status.next_refresh = dataset.next_refresh(Some(&latest));
    if let Some(failure) = Failure::read(&cache.manifest, &latest).await? {
        status.error = Some(failure.message);
        status.failures = failure.count;
    }
    let mut pages = cache.manifest.log.folder().list(ListRequest::default());
    while let Some(page) = pages.try_next().await? {
        for (key, &size) in page.keys().zip(page.sizes()) {
            if key.starts_with(COPIES) {
                status.copy_bytes += size as u64;
            } else {
                status.metadata_files += 1;
                status.metadata_bytes += size as u64;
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
        let table = dataset.name.to_string().replace('\'', "''");
        Some(format!("CALL system.{procedure}(table => '{table}')"))
    };
    let now = dataset.host().now();
    let chunks = &latest.chunks;

    let is_overdue = status
        .next_refresh
        .is_some_and(|due| due + OVERDUE_AFTER < now);
    let has_outdated_chunks = chunks.iter().any(|chunk| !manifest.is_current(chunk));
    if latest.refreshes == 0 || status.failures > 0 || is_overdue || has_outdated_chunks {
        return Some(dataset.refresh_statement().into());
    }

    let small_chunks = chunks
        .iter()
        .filter(|chunk| (chunk.files as usize) < CHUNK_FILES / 2);
    if small_chunks.count() > MAX_SMALL_CHUNKS {
        return call("rewrite_manifests");
    }

    let live_bytes = latest.total(|chunk| chunk.size);
    let max_bytes = (MAX_METADATA_RATIO * live_bytes).max(NEGLIGIBLE_METADATA_BYTES);
    let is_bloated =
        status.metadata_files > MAX_METADATA_FILES || status.metadata_bytes > max_bytes;
    if is_bloated && latest.swept_at + SNAPSHOT_RETENTION < now {
        return call("expire_snapshots");
    }

    let uncopied = latest.total(|chunk| chunk.small_files.saturating_sub(chunk.copied_files()));
    let has_dead_rows = latest.copies.iter().any(|set| latest.has_dead_rows(set));
    if uncopied >= MIN_FILES_TO_COMPACT || has_dead_rows {
        return call("rewrite_data_files");
    }
    None
}
