//! Makes staged files count, and those that they replace stop counting, in one step.
//!
//! A write takes three steps in the table's log, and only one writer can take each of the first
//! two:
//! 1. *Publishing* names the new files, which readers then pass over while they are put in place.
//! 2. *Committed* is the commit point. It names the replaced files, which readers pass over
//!    instead.
//! 3. It *ends* once those are deleted.
//!
//! The next writer rolls back a write that stopped after the first step, and ends one that stopped
//! after the second.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use itertools::Itertools;
use mct_common::error::{Error, ErrorKind, Result, error};
use mct_common::tasks::Cancellation;
use mct_manifest::layout::{
    History, Outcome, Record, Replacement, Scope, Step, TIME_TO_PUBLISH, WriteLog,
};
use mct_scan::dataset::Reads;

use super::conflicts::{check_reads_are_current, check_table_is_unchanged};
use super::recovery::{delete_abandoned_staging, roll_back, settle};
use super::{Staged, ownership};

/// What publishing may take for each file, beyond [`TIME_TO_PUBLISH`].
const MILLIS_PER_FILE: i64 = 10;
/// The assumed speed of publishing in a bucket, where a move is a copy.
const BYTES_PER_MILLI: u64 = 20_000;
/// How many files are put in place at once.
const CONCURRENT_MOVES: usize = 64;

/// A write that has taken the first step.
struct Publishing {
    history: History,
    /// When `history` was read.
    read_at: DateTime<Utc>,
    replacement: Replacement,
}

/// Takes all three steps, and returns how many files were replaced. `reads` is `None` for a new
/// table, which the catalog doesn't hold yet.
pub(super) async fn commit(
    staged: &Staged,
    reads: Option<&Reads>,
    cancellation: &Cancellation,
) -> Result<u64> {
    let folder = &staged.folder;
    let log = WriteLog::new(folder);
    let added = staged
        .files
        .iter()
        .map(|file| file.key.clone())
        .collect_vec();
    if added.is_empty() && !staged.replaces_files() {
        // Even a write of no rows makes the folder, so that it isn't taken for a source that has
        // gone missing.
        if folder.is_missing() {
            prepare(staged, &log, reads).await?;
        }
        return Ok(0);
    }
    if reads.is_some()
        && let Some(owner) = &staged.dataset.owner
    {
        owner.before_write().await?;
    }
    let Publishing {
        mut history,
        read_at,
        replacement,
    } = begin(staged, &log, &added, reads, cancellation).await?;
    let removed = replacement.removed.keys().cloned().collect_vec();
    let files_removed = removed.len() as u64;

    let publish_and_commit = async {
        publish(staged, cancellation).await?;
        if reads.is_some() {
            check_table_is_unchanged(&staged.dataset).await?;
        }
        cancellation.check()?;
        let record = Record::new(&staged.id, Step::Committed(replacement));
        log.append(&mut history, record, read_at).await
    };
    let committed = publish_and_commit.await;
    if !matches!(committed, Ok(true)) {
        recover(staged, &log, added, committed.err()).await?;
        return Ok(files_removed);
    }

    let tidy = async {
        folder.delete(removed).await?;
        tokio::try_join!(log.end(&history), delete_abandoned_staging(folder))
    };
    if let Err(error) = tidy.await {
        staged.dataset.host().notice(format!(
            "The write is committed. The next one will finish deleting the files that it replaced: \
             {error}"
        ));
    }
    Ok(files_removed)
}

/// Makes the log's marker, unless its absence shows that a managed table's files are gone.
async fn prepare(staged: &Staged, log: &WriteLog, reads: Option<&Reads>) -> Result<()> {
    if reads.is_some() && staged.dataset.definition.location.is_none() {
        staged.dataset.list(&Scope::default(), None).await?;
    }
    log.prepare().await
}

/// Waits for its turn, finds the files to replace, and takes the first step.
async fn begin(
    staged: &Staged,
    log: &WriteLog,
    added: &[String],
    reads: Option<&Reads>,
    cancellation: &Cancellation,
) -> Result<Publishing> {
    loop {
        let mut history = cancellation
            .unless_cancelled(settle(&staged.folder, log))
            .await?;
        let read_at = Utc::now();
        let listing = replacement(staged, Some(history.number));
        let mut replacement = match cancellation.unless_cancelled(listing).await {
            // Another overwrite has committed meanwhile.
            Err(error) if matches!(error.kind(), ErrorKind::Conflict) => continue,
            other => other?,
        };
        ownership::check_stays_inside(
            &staged.dataset,
            added.iter().chain(replacement.removed.keys()),
        )?;
        if staged.replaces_files()
            && let Some(reads) = reads
        {
            let check = check_reads_are_current(&staged.dataset, reads, &replacement);
            cancellation.unless_cancelled(check).await?;
        }
        if !history.is_marked {
            prepare(staged, log, reads).await?;
        }
        if !replacement.sizes.is_empty() {
            replacement.marker_modified = log.marker_modified().await?;
        }
        let step = Step::Publishing {
            added: added.to_vec(),
            until: Utc::now() + time_to_publish(staged),
        };
        let record = Record::new(&staged.id, step);
        match log.append(&mut history, record, read_at).await {
            Ok(true) => {
                return Ok(Publishing {
                    history,
                    read_at,
                    replacement,
                });
            }
            // Another writer took the step first.
            Ok(false) => {}
            Err(error) => {
                roll_back(&staged.folder, log, &staged.id).await;
                return Err(error);
            }
        }
    }
}

/// How long other writers must wait for this one before they may roll it back.
fn time_to_publish(staged: &Staged) -> TimeDelta {
    let copied_bytes: u64 = if staged.folder.publishes_by_rename() {
        0
    } else {
        staged.files.iter().map(|file| file.size).sum()
    };
    let millis =
        MILLIS_PER_FILE * staged.files.len() as i64 + (copied_bytes / BYTES_PER_MILLI) as i64;
    TIME_TO_PUBLISH + TimeDelta::milliseconds(millis)
}

/// Moves the staged files to their places in the table.
async fn publish(staged: &Staged, cancellation: &Cancellation) -> Result<()> {
    let staging = &WriteLog::staging_prefix(&staged.id);
    let moves = staged.files.iter().map(|file| async move {
        cancellation.check()?;
        staged
            .folder
            .publish(&format!("{staging}/{}", file.name), &file.key)
            .await
    });
    // Every move is waited for, so that none lands after a rollback.
    let outcomes: Vec<_> = stream::iter(moves.collect_vec())
        .buffer_unordered(CONCURRENT_MOVES)
        .collect()
        .await;
    outcomes.into_iter().collect()
}

/// Finds out what became of a write whose commit point was refused or failed. It is `Ok` if it
/// committed after all.
async fn recover(
    staged: &Staged,
    log: &WriteLog,
    added: Vec<String>,
    failure: Option<Error>,
) -> Result<()> {
    let outcome = async || log.read().await.ok()?.outcome_of(&staged.id);
    let was_overtaken = outcome().await == Some(Outcome::RolledBack);
    let failure = match failure {
        Some(failure) if !was_overtaken => failure,
        _ => error!(
            Conflict,
            "another write to {} took this one for dead and rolled it back. Nothing changed; run \
             it again",
            staged.dataset.name
        ),
    };
    roll_back(&staged.folder, log, &staged.id).await;
    match outcome().await {
        Some(Outcome::Appended | Outcome::Replaced) => Ok(()),
        Some(Outcome::RolledBack) => {
            staged.folder.delete(added).await?;
            Err(failure)
        }
        None => Err(failure.with_kind(ErrorKind::Storage).advise(
            "The table holds all the old rows or all the new ones; check which before repeating an \
             INSERT INTO",
        )),
    }
}

/// All files in the replaced partitions, however their folders spell the values.
pub(super) async fn replacement(staged: &Staged, as_of: Option<u64>) -> Result<Replacement> {
    if !staged.replaces_files() {
        return Ok(Replacement::default());
    }
    let layout = staged.dataset.layout.clone();
    let depth = layout.keys.len();
    // The listing asks about each level of folders, so `a=1/b=2/` needs `a=1/` too.
    let mut prefixes = HashSet::new();
    for name in &staged.replaced {
        for (slash, _) in name.match_indices('/') {
            prefixes.insert(name[..=slash].to_owned());
        }
    }
    let is_replaced = move |values: &RecordBatch| {
        let is_in_prefixes = |row| {
            layout
                .partition_name(values.columns(), row)
                .is_ok_and(|name| prefixes.contains(&name))
        };
        Ok((0..values.num_rows())
            .map(is_in_prefixes)
            .map(Some)
            .collect())
    };
    let scope = Scope {
        partitions: (depth > 0).then(|| (depth, Arc::new(is_replaced) as _)),
        as_of,
        ..Scope::default()
    };
    let listing = staged.dataset.list(&scope, None).await?;
    let pages: Vec<_> = listing.files.pages().try_collect()?;
    ownership::check_may_delete(&staged.dataset, &pages).await?;
    let mut replacement = Replacement {
        folders: listing.folders,
        ..Replacement::default()
    };
    for page in &pages {
        replacement.add(page);
    }
    Ok(replacement)
}
