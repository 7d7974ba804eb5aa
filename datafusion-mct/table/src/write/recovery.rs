//! Waits for other writes, and ends those whose writers have stopped.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_manifest::layout::{History, Replacement, Step, WriteLog};
use mct_storage::{Folder, ListRequest};

/// Where no lock tells, a staged file this old belongs to a write that was killed.
const STAGING_LIFE: TimeDelta = TimeDelta::days(3);
/// A writer may hang, or its clock be ahead of ours, so the wait for it is bounded.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Returns the history once no write is under way, after waiting for it or ending it.
pub(super) async fn settle(folder: &Folder, log: &WriteLog) -> Result<History> {
    let mut waiting: Option<(u64, Instant)> = None;
    loop {
        let mut history = log.read().await?;
        let Some(record) = history.open.clone() else {
            return Ok(history);
        };
        let staging = folder.child(&WriteLog::staging_prefix(&record.write));
        match &record.step {
            Step::Publishing { added, until } => {
                let (_, since) = *waiting.insert(
                    waiting
                        .filter(|(at, _)| *at == history.number)
                        .unwrap_or((history.number, Instant::now())),
                );
                let is_alive = Utc::now() < *until || staging.is_locked() == Some(true);
                if is_alive && since.elapsed() < LONGEST_WAIT {
                    tokio::time::sleep((since.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                        .await;
                } else {
                    let rolled_back = record.followed_by(Step::RolledBack {
                        added: added.clone(),
                    });
                    log.append(&mut history, rolled_back, Utc::now()).await?;
                }
                continue;
            }
            Step::RolledBack { added } => {
                // Without its staged files, a stalled writer can publish no more.
                staging.delete_all().await?;
                folder.delete(added.clone()).await?;
            }
            Step::Committed(replacement) => {
                delete_replaced(folder, replacement).await?;
                staging.delete_all().await?;
            }
            Step::Settled => {}
        }
        log.end(&history).await?;
    }
}

/// They are listed again, because another engine may since have put a new file under an old name.
async fn delete_replaced(folder: &Folder, replacement: &Replacement) -> Result<()> {
    if replacement.removed.is_empty() {
        return Ok(());
    }
    let mut pages = folder.list(ListRequest {
        prefixes: replacement.folders.clone(),
        ..ListRequest::default()
    });
    while let Some(page) = pages.try_next().await? {
        let replaced = (0..page.len()).filter(|&row| replacement.includes(&page, row));
        folder
            .delete(replaced.map(|row| page.key(row).to_owned()).collect())
            .await?;
    }
    Ok(())
}

/// Rolls back a write of our own, to spare the next writer the wait. If this fails too, that writer does it.
pub(super) async fn roll_back(folder: &Folder, log: &WriteLog, write: &str) {
    let attempt = async {
        let mut history = log.read().await?;
        let Some(record) = history.open.clone().filter(|record| record.write == write) else {
            return Ok(());
        };
        if let Step::Publishing { added, .. } = &record.step {
            let rolled_back = record.followed_by(Step::RolledBack {
                added: added.clone(),
            });
            log.append(&mut history, rolled_back, Utc::now()).await?;
        }
        settle(folder, log).await.map(drop)
    };
    if let Err(error) = attempt.await {
        tracing::warn!("the next write will end this one: {error}");
    }
}

pub(super) async fn delete_abandoned_staging(folder: &Folder) -> Result<()> {
    let staging = folder.child(&WriteLog::staging_prefix(""));
    let cutoff = (Utc::now() - STAGING_LIFE).timestamp_micros();
    let pages = staging.list_all(ListRequest::default()).await?;
    let has_stopped = |key: &str| Some(!staging.child(key.split_once('/')?.0).is_locked()?);
    let abandoned = pages.iter().flat_map(|page| {
        let is_abandoned =
            |row: &usize| has_stopped(page.key(*row)).unwrap_or(page.modified(*row) < cutoff);
        (0..page.len())
            .filter(is_abandoned)
            .map(|row| page.key(row).to_owned())
    });
    staging.delete(abandoned.collect()).await
}
