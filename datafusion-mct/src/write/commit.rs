//! Makes staged files count, and those that they replace stop counting, in one step.
//!
//! Each step is a record that only one writer can append:
//! 1. *Publishing* names the new files, which readers then pass over while they are put in place.
//! 2. *Committed* is the commit point. It names the replaced files, which readers pass over instead.
//! 3. *Settled* follows once those are deleted.
//!
//! The next writer rolls back a write that stopped after the first step, and finishes one that stopped after the second.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Mode, Staged};
use crate::error::{Error, Result, bail, error};
use crate::layout::{Record, Scope, Step, WriteLog, is_removed};
use crate::pending::Caller;
use crate::storage::{Folder, ListRequest, Revision};
use crate::warehouse::Entry;

/// A staged file this old belongs to a write that was killed.
const STAGING_LIFE: TimeDelta = TimeDelta::days(3);

/// Returns how many files were replaced.
pub(super) async fn commit(staged: &Staged, mode: &Mode, caller: &Caller) -> Result<u64> {
    let (folder, log) = (&staged.folder, WriteLog::new(&staged.folder));
    let added = staged.files.iter().map(|file| format!("{}{}", file.folder, file.name)).collect_vec();
    let mut partitions: HashSet<String> = HashSet::new();
    if let Mode::Overwrite(named) = mode {
        partitions.extend(staged.files.iter().map(|file| &file.folder).chain(named).cloned());
    }
    if added.is_empty() && partitions.is_empty() {
        return Ok(0);
    }
    let _alive = staged.staging().lock();
    let (publishing, record, committed) = loop {
        let (revision, record) = caller.while_waiting(settle(folder, &log)).await?;
        let committed = match caller.while_waiting(replaced_files(staged, &partitions, revision.number)).await {
            Err(error) if error.kind() == crate::ErrorKind::Conflict => continue,
            other => other?,
        };
        check_stays_inside(staged, &added, &committed).await?;
        if revision.number == 0 {
            log.prepare().await?;
        }
        let bytes: u64 = if folder.is_local() { 0 } else { staged.files.iter().map(|file| file.size).sum() };
        let until = Utc::now() + TimeDelta::milliseconds(3000 + 10 * added.len() as i64 + (bytes / 20_000) as i64);
        let record = record.next(&staged.id, Step::Publishing { added: added.clone(), until });
        match log.append(&revision, &record).await {
            Ok(Some(revision)) => break (revision, record, committed),
            Ok(None) => {}
            Err(error) => {
                roll_back_own(staged, &log).await;
                return Err(error);
            }
        }
    };

    let committed = record.next(&staged.id, committed);
    let publish_and_commit = async {
        let moves = staged
            .files
            .iter()
            .zip(&added)
            .map(|(file, key)| (format!("{}/{}", WriteLog::staging_prefix(&staged.id), file.name), key.clone()));
        let publish = |(from, to): (String, String)| async move {
            caller.check()?;
            folder.publish(&from, &to).await
        };
        // Every move is waited for, so that none lands after a rollback.
        let outcomes: Vec<_> = stream::iter(moves.collect_vec()).map(publish).buffer_unordered(64).collect().await;
        outcomes.into_iter().collect::<Result<()>>()?;
        caller.check()?;
        log.append(&publishing, &committed).await
    };
    let revision = match publish_and_commit.await {
        Ok(Some(revision)) => revision,
        Ok(None) => return folder.delete(added).await.and(Err(taken_for_dead(staged))),
        Err(error) => {
            let was_overtaken =
                log.at(publishing.number + 1).await.is_ok_and(|next| matches!(next.step, Step::RolledBack { .. }));
            let error = if was_overtaken { taken_for_dead(staged) } else { error };
            roll_back_own(staged, &log).await;
            return match log.at(publishing.number + 1).await.map(|next| next.step) {
                Ok(Step::Committed { removed, .. }) => Ok(removed.len() as u64),
                Ok(_) => folder.delete(added).await.and(Err(error)),
                Err(_) => Err(error.advise(
                    "The table holds all the old rows or all the new ones; check which before repeating an INSERT INTO",
                )),
            };
        }
    };

    let Step::Committed { removed, .. } = &committed.step else { return Ok(0) };
    let tidy = async {
        folder.delete(removed.keys().cloned().collect()).await?;
        log.append(&revision, &committed.next(&staged.id, Step::Settled)).await?;
        delete_abandoned_staging(folder).await
    };
    if let Err(error) = tidy.await {
        staged.dataset.host().notice(format!(
            "The write is committed. The next one will finish deleting the files that it replaced: {error}"
        ));
    }
    Ok(removed.len() as u64)
}

fn taken_for_dead(staged: &Staged) -> Error {
    error!(
        Conflict,
        "another write to {} took this one for dead and rolled it back. Nothing changed; run it again",
        staged.dataset.name
    )
}

/// Returns the latest record once no write is under way, after waiting for it or seeing it through.
async fn settle(folder: &Folder, log: &WriteLog) -> Result<(Revision, Record)> {
    let mut waiting: Option<(u64, Instant)> = None;
    loop {
        let (revision, record) = log.latest().await?;
        let next = match &record.step {
            Step::Settled => return Ok((revision, record)),
            Step::Publishing { added, until } => {
                let since = waiting
                    .filter(|(number, _)| *number == revision.number)
                    .map_or_else(Instant::now, |(_, since)| since);
                waiting = Some((revision.number, since));
                let is_alive =
                    Utc::now() < *until || folder.child(&WriteLog::staging_prefix(&record.write)).is_locked();
                // The writer may hang, or its clock be ahead of ours, so the wait is bounded too.
                if is_alive && since.elapsed() < Duration::from_secs(600) {
                    tokio::time::sleep(
                        (since.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(500)),
                    )
                    .await;
                    continue;
                }
                Step::RolledBack { added: added.clone() }
            }
            Step::RolledBack { added } => {
                // Without its staged files, a stalled writer can publish no more.
                folder.child(&WriteLog::staging_prefix(&record.write)).delete_all().await?;
                folder.delete(added.clone()).await?;
                Step::Settled
            }
            Step::Committed { removed, folders } => {
                // Another engine may since have put a new file under an old name.
                let prefixes = if removed.is_empty() { Vec::new() } else { folders.clone() };
                let mut pages = folder.list(ListRequest { prefixes, ..ListRequest::default() });
                while let Some(page) = pages.try_next().await? {
                    let replaced = (0..page.len()).filter(|&row| is_removed(removed, &page, row));
                    folder.delete(replaced.map(|row| page.key(row).to_owned()).collect()).await?;
                }
                Step::Settled
            }
        };
        log.append(&revision, &record.next(&record.write, next)).await?;
    }
}

/// Spares the next writer the wait. If this fails too, that writer rolls back instead.
async fn roll_back_own(staged: &Staged, log: &WriteLog) {
    let roll_back = async {
        let (revision, record) = log.latest().await?;
        if let Step::Publishing { added, .. } = &record.step
            && record.write == staged.id
        {
            log.append(&revision, &record.next(&staged.id, Step::RolledBack { added: added.clone() })).await?;
            settle(&staged.folder, log).await?;
        }
        Ok::<_, crate::Error>(())
    };
    if let Err(error) = roll_back.await {
        tracing::warn!("the next write will roll this one back: {error}");
    }
}

/// The step that replaces all files in these partitions, however their folders spell the values.
async fn replaced_files(staged: &Staged, partitions: &HashSet<String>, as_of: u64) -> Result<Step> {
    if partitions.is_empty() {
        return Ok(Step::Committed { removed: HashMap::new(), folders: Vec::new() });
    }
    let layout = staged.dataset.layout.clone();
    let prefixes: HashSet<String> = partitions
        .iter()
        .flat_map(|folder| folder.match_indices('/').map(|(at, _)| folder[..=at].to_owned()))
        .collect();
    let depth = layout.keys.len();
    let is_replaced = move |values: &RecordBatch| {
        // We write the empty string where NULL goes, but a `key=` folder is a partition of its own.
        let is_blank = |row| {
            values
                .columns()
                .iter()
                .filter_map(|column| column.as_string_view_opt())
                .any(|text| text.is_valid(row) && text.value(row).is_empty())
        };
        let test = |row| {
            Some(
                !is_blank(row)
                    && layout.folder_for(values.columns(), row).is_ok_and(|folder| prefixes.contains(&folder)),
            )
        };
        Ok((0..values.num_rows()).map(test).collect())
    };
    let scope = Scope {
        partitions: (depth > 0).then(|| (depth, Arc::new(is_replaced) as _)),
        as_of: Some(as_of),
        ..Scope::default()
    };
    let listing = staged.dataset.list(&scope, None).await?;
    let mut removed = HashMap::new();
    for page in listing.files.pages() {
        let page = page?;
        removed.extend((0..page.len()).map(|row| (page.key(row).to_owned(), page.etag(row).map(String::from))));
    }
    Ok(Step::Committed { removed, folders: listing.folders })
}

/// Refuses to reach through a symbolic link, or to delete the files of a table that lies inside this one.
async fn check_stays_inside(staged: &Staged, added: &[String], committed: &Step) -> Result<()> {
    let (dataset, Step::Committed { removed, .. }) = (&staged.dataset, committed) else { return Ok(()) };
    let folder_of = |key: &'_ String| key.rfind('/').map(|slash| key[..=slash].to_owned());
    let emptied: HashSet<String> = removed.keys().filter_map(folder_of).collect();
    for folder in added.iter().filter_map(folder_of).chain(emptied.iter().cloned()).unique() {
        if let Some(link) = staged.folder.link_above(&folder) {
            bail!(
                Invalid,
                "{} is a symbolic link, and a write doesn't reach outside its table. Nothing changed",
                dataset.location.file(link)
            );
        }
    }
    if let Some(key) = removed.keys().find(|key| !staged.folder.is_addressable(key)) {
        bail!(
            BadData,
            "{} can't be deleted: it has an empty, `.` or `..` segment or a control character. Nothing changed",
            dataset.location.file(key)
        );
    }
    if emptied.is_empty() || dataset.definition.location.is_none() {
        return Ok(());
    }
    let warehouse = &dataset.context.warehouse;
    for (name, entry) in warehouse.all().await? {
        if let Entry::Table(other) = &*entry?
            && other.location.is_some()
            && let Some(inside) =
                dataset.location.path_to(&warehouse.location_of(other)?).filter(|path| !path.is_empty())
            && emptied.iter().any(|folder| folder.starts_with(&inside))
        {
            bail!(
                Invalid,
                "the overwrite would delete files of {name}, whose location is {inside} inside this table's. Nothing changed"
            );
        }
    }
    Ok(())
}

async fn delete_abandoned_staging(folder: &Folder) -> Result<()> {
    let (staging, cutoff) =
        (folder.child(&WriteLog::staging_prefix("")), (Utc::now() - STAGING_LIFE).timestamp_micros());
    let pages = staging.list_all(ListRequest::default()).await?;
    let old = pages.iter().flat_map(|page| {
        (0..page.len()).filter(|&row| page.modified(row) < cutoff).map(|row| page.key(row).to_owned())
    });
    staging.delete(old.collect()).await
}
