//! Waits for other writes, and ends those whose writers have stopped.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_manifest::layout::{History, Replacement, Step, WriteLog};
use mct_storage::{Folder, ListRequest};

/// In a store without locks, a staged file this old is taken to belong to a write that was killed.
const STAGING_LIFE: TimeDelta = TimeDelta::days(3);
/// A writer may hang, or its clock be ahead of ours, so the wait for it is bounded.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// Between looks at the log, a writer pauses for a quarter of its wait so far, within these limits.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// A wait for another write to leave its first step.
#[derive(Clone, Copy)]
struct Wait {
    /// The number of that step's record.
    number: u64,
    since: Instant,
}

/// Returns the history once no write is under way, after waiting for it or ending it.
pub(super) async fn settle(folder: &Folder, log: &WriteLog) -> Result<History> {
    let mut waiting: Option<Wait> = None;
    loop {
        let mut history = log.read().await?;
        let Some(record) = history.open.clone() else {
            return Ok(history);
        };
        let staging = folder.child(&WriteLog::staging_prefix(&record.write));
        match &record.step {
            Step::Publishing { added, until } => {
                let since = match waiting {
                    Some(wait) if wait.number == history.number => wait.since,
                    _ => Instant::now(),
                };
                waiting = Some(Wait {
                    number: history.number,
                    since,
                });
                let is_alive = Utc::now() < *until || staging.is_locked() == Some(true);
                if is_alive && since.elapsed() < MAX_WAIT {
                    let pause = (since.elapsed() / 4).clamp(MIN_PAUSE, MAX_PAUSE);
                    tokio::time::sleep(pause).await;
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

/// Deletes the files that a committed write replaced. They are listed again, because another engine
/// may since have put a new file under an old name.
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

/// Rolls back a write of our own, to spare the next writer the wait. If this fails too, that writer
/// does it.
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

/// Deletes the staged files of writes that were killed before their first step.
pub(super) async fn delete_abandoned_staging(folder: &Folder) -> Result<()> {
    let staging = folder.child(&WriteLog::staging_prefix(""));
    let cutoff = (Utc::now() - STAGING_LIFE).timestamp_micros();
    let pages = staging.list_all(ListRequest::default()).await?;
    let mut abandoned = Vec::new();
    for page in &pages {
        for (row, key) in page.keys().enumerate() {
            let is_locked = key
                .split_once('/')
                .and_then(|(write, _)| staging.child(write).is_locked());
            let is_abandoned = match is_locked {
                Some(is_locked) => !is_locked,
                None => page.modified(row) < cutoff,
            };
            if is_abandoned {
                abandoned.push(key.to_owned());
            }
        }
    }
    staging.delete(abandoned).await
}
