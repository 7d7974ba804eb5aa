//! The work that a table's properties call for as time passes: its refresh, and then its compaction.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::execution::TaskContext;
use mct_common::error::Result;
use mct_scan::dataset::Dataset;
use mct_scan::definition::parse_sort_order;
use mct_scan::scan::FileFilter;

use super::freshness::refresh_if_due;
use super::{CompactOptions, ManifestTable};
use crate::refresh::{Claim, ClaimOutcome};

/// How soon a table is looked at again for files to compact, since others may refresh it.
const COMPACTION_RECHECK: TimeDelta = TimeDelta::minutes(1);

/// What a scheduler keeps of a table between two calls of [`run_due_work`].
#[derive(Debug, Clone, Copy, Default)]
pub struct DueWorkOutcome {
    /// When to call again. `None` is never.
    pub next: Option<DateTime<Utc>>,
    /// The number of the refresh after which it was last compacted.
    pub compacted_after: Option<u64>,
}

/// Does what is due, unless another process is at it.
pub async fn run_due_work(
    dataset: Arc<Dataset>,
    compacted_after: Option<u64>,
    context: Arc<TaskContext>,
) -> Result<DueWorkOutcome> {
    let cache = dataset.cached()?;
    let next_refresh = refresh_if_due(&dataset, &context).await?;
    if !cache.options.compaction {
        return Ok(DueWorkOutcome {
            next: next_refresh,
            compacted_after: None,
        });
    }
    let recheck = dataset.host().now() + COMPACTION_RECHECK;
    let next = Some(next_refresh.map_or(recheck, |next| next.min(recheck)));
    let unchanged = DueWorkOutcome {
        next,
        compacted_after,
    };

    let latest = cache.manifest.latest_existing().await?;
    let uncopied = latest.total(|chunk| chunk.small_files.saturating_sub(chunk.copied_files()));
    if compacted_after == Some(latest.refreshes) || uncopied == 0 {
        return Ok(unchanged);
    }
    let ClaimOutcome::Granted(claim) = Claim::take(&cache.manifest, "compaction", &latest).await?
    else {
        return Ok(unchanged);
    };
    let mut options = CompactOptions::default();
    if let Some(order) = &cache.options.compaction_order {
        options.sort_order = parse_sort_order(order, &dataset.definition)?;
    }
    let table = ManifestTable::new(Arc::clone(&dataset));
    let compacting = table.compact_files(FileFilter::none(&dataset), &options, &context);
    claim
        .hold_while(compacting)
        .await
        .map_err(|error| error.about(format!("compacting {}", dataset.name)))?;
    Ok(DueWorkOutcome {
        next,
        compacted_after: Some(latest.refreshes),
    })
}
