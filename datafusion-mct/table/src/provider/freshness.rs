//! Refreshes a table with all that follows, when asked or when it is due.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::execution::TaskContext;
use itertools::Itertools;
use mct_common::error::Result;
use mct_common::host::human_duration;
use mct_manifest::cache::Snapshot;
use mct_scan::dataset::Dataset;
use mct_scan::definition::{Schedule, with_bounds};

use super::RefreshReport;
use crate::maintenance::upkeep;
use crate::refresh::{Analyzed, Claim, ClaimOutcome, Failure, Trigger, analyze, refresh};

/// The columns whose statistics a refresh keeps complete. `None` if the table has no statistics.
///
/// A catalog records ANALYZE in the table's properties. Without one, the cache itself shows what
/// was analyzed.
pub(super) fn statistics_columns(
    dataset: &Dataset,
    latest: &Snapshot,
) -> Result<Option<Vec<usize>>> {
    let cache = dataset.cached()?;
    if dataset.owner.is_some() {
        return Ok(cache.options.statistics.clone());
    }
    let analyzed = cache.manifest.analyzed_columns(&latest.chunks);
    if analyzed.is_empty() {
        return Ok(cache.options.statistics.clone());
    }
    let columns = &dataset.definition.columns;
    let declared = cache.options.statistics.iter().flatten().copied();
    let found = columns.iter().positions(|column| analyzed.contains(column));
    Ok(Some(with_bounds(declared.chain(found), columns)))
}

/// Refreshes the cache, collects statistics for its new files, and runs its upkeep.
///
/// Statistics and upkeep come after the commit, so their failure is only a notice.
pub(super) async fn refresh_table(
    dataset: &Arc<Dataset>,
    trigger: &Trigger,
    context: &Arc<TaskContext>,
) -> Result<RefreshReport> {
    let cache = dataset.cached()?;
    let host = dataset.host();
    let refreshed = match refresh(dataset, trigger).await {
        Ok(refreshed) => refreshed,
        Err(error) => {
            Failure::record(&cache.manifest, &error).await;
            return Err(error.about(format!("refreshing {}", dataset.name)));
        }
    };
    if refreshed.snapshot.files() == 0 {
        let mut notice = format!(
            "Found no files for {} in {}",
            dataset.name, dataset.location
        );
        let reasons = refreshed.skipped.to_string();
        if !reasons.is_empty() {
            notice += &format!(". Skipped: {reasons}");
        }
        host.notice(notice);
    }
    // The snapshot before is asked, since the refresh may have replaced every file that had
    // statistics.
    let analyzed = match statistics_columns(dataset, &refreshed.before)? {
        Some(columns) => analyze(dataset, &columns, context).await,
        None => Ok(Analyzed::default()),
    };
    let analyzed = analyzed.unwrap_or_else(|error| {
        host.notice(format!(
            "{} is refreshed, but some files got no statistics: {error}",
            dataset.name
        ));
        Analyzed::default()
    });
    if cache.options.upkeep
        && let Err(error) = upkeep(dataset, refreshed.sweeps, context).await
    {
        host.notice(format!(
            "{} is refreshed, but its upkeep is put off to the next refresh: {error}",
            dataset.name
        ));
    }
    Ok(RefreshReport::new(&refreshed, &analyzed))
}

/// Refreshes unless that is not due or another process is at it. Returns when to look again, if
/// ever.
pub(super) async fn refresh_if_due(
    dataset: &Arc<Dataset>,
    context: &Arc<TaskContext>,
) -> Result<Option<DateTime<Utc>>> {
    let manifest = &dataset.cached()?.manifest;

    let mut latest = dataset.latest_or_create().await?;
    if dataset.is_refresh_due(&latest) {
        let claim = match Claim::take(manifest, "refresh", &latest).await? {
            ClaimOutcome::Granted(claim) => claim,
            ClaimOutcome::HeldUntil(held_until) => return Ok(Some(held_until)),
        };
        let work = async {
            // The last holder may have finished between our reading the snapshot and claiming.
            let current = manifest.latest_existing().await?;
            if dataset.is_refresh_due(&current) {
                refresh_table(dataset, &Trigger::Schedule, context).await?;
                manifest.latest_existing().await
            } else {
                Ok(current)
            }
        };
        latest = claim.hold_while(work).await?;
    }
    Ok(dataset.next_refresh(Some(&latest)))
}

/// The snapshot for a query, after refreshing an overdue `periodic` table if `may_refresh`.
pub(super) async fn snapshot_for_query(
    dataset: &Arc<Dataset>,
    may_refresh: bool,
    context: impl FnOnce() -> Arc<TaskContext>,
) -> Result<Arc<Snapshot>> {
    let cache = dataset.cached()?;
    let host = dataset.host();
    let mut latest = cache.manifest.log.latest().await?.unwrap_or_default();
    let is_periodic = matches!(cache.options.schedule, Schedule::Periodic(_));
    let mut why = String::from("its scheduled refresh has not run");
    if may_refresh && is_periodic && dataset.is_refresh_due(&latest) {
        // With no snapshot to answer from, the query doesn't give way to a process that holds the
        // claim.
        let outcome = match latest.refreshes {
            0 => refresh_table(dataset, &Trigger::Schedule, &context())
                .await
                .map(drop),
            _ => refresh_if_due(dataset, &context()).await.map(drop),
        };
        match outcome {
            Err(error) if latest.refreshes == 0 => return Err(error),
            Err(error) => why = error.to_string(),
            Ok(()) => {
                latest = cache.manifest.latest_existing().await?;
                if !dataset.is_refresh_due(&latest) {
                    return Ok(latest);
                }
                why = match Failure::read(&cache.manifest, &latest).await? {
                    Some(failure) => format!("its last refresh failed: {}", failure.message),
                    None => "another process is refreshing it".into(),
                };
            }
        }
    }
    if latest.refreshes == 0 {
        // A dropped table has no cache either.
        dataset.stored_definition().await?;
        host.notice(format!(
            "{} is empty because its cache has never been refreshed. Run: {}",
            dataset.name,
            dataset.refresh_statement()
        ));
    } else if dataset.is_refresh_due(&latest) {
        let age = human_duration(host.now() - latest.refreshed_at.unwrap_or(latest.committed_at));
        host.notice(format!(
            "{} answers from a snapshot that is {age} old: {why}",
            dataset.name
        ));
    }
    Ok(latest)
}
