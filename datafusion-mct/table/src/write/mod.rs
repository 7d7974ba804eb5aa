//! Writes to a plain table: stages files where no reader looks, then commits them all or none.
//!
//! [`Staged::add`] sends rows to their partitions (`route`) and encodes them (`files`).
//! [`Staged::commit`] then follows the protocol in `commit`, after the checks in `conflicts` and
//! `ownership`. `recovery` ends the writes of processes that stopped.

mod commit;
mod conflicts;
mod files;
mod overflow;
mod ownership;
mod recovery;
mod route;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use mct_common::error::{ErrorKind, Result, bail};
use mct_common::tasks::{Cancellation, TaskGuard, TaskTracker};
use mct_manifest::layout::WriteLog;
use mct_scan::dataset::{Dataset, Reads};
use mct_storage::Folder;
use uuid::Uuid;

use self::files::{FileSet, StagedFile, Staging};
pub use self::ownership::check_may_drop;
pub use self::route::conform_inserted;

/// What a write does with the files that are already there.
#[derive(Debug, Clone, PartialEq)]
pub enum Mode {
    Append,
    /// Replaces the partitions that are written to, and the one in this folder even if no row goes
    /// there.
    Overwrite(Option<String>),
}

/// What a write changed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Written {
    pub rows: u64,
    pub files_added: u64,
    pub files_removed: u64,
}

/// A write whose files are stored, but not yet part of the table. Dropping it deletes them.
pub struct Staged {
    dataset: Arc<Dataset>,
    folder: Folder,
    /// The write's name in the table's log, and in the names of its files.
    id: String,
    staging: Arc<Staging>,
    files: Vec<StagedFile>,
    /// The names of the partitions whose files it replaces.
    replaced: HashSet<String>,
    /// The tasks that may still write to `staging`. Its deletion waits for them.
    writing: TaskTracker,
    /// Keeps a shutdown waiting until the staged files are deleted. `None` once they are.
    cleanup_guard: Option<TaskGuard>,
}

/// A committed write. Unless it is claimed, it sends a notice: someone who took an INSERT INTO for
/// undone would repeat it.
pub struct Receipt {
    dataset: Arc<Dataset>,
    written: Option<Written>,
    _guard: TaskGuard,
}

/// Refuses a table that can't be written to.
pub fn check_writable(dataset: &Dataset) -> Result<()> {
    // A table that stands alone refreshes its cache after each write.
    if dataset.cache.is_some() && dataset.owner.is_some() {
        bail!(
            Invalid,
            "{} is a cached table, which is read-only. Write through a plain table on the same \
             location, then refresh it",
            dataset.name
        );
    }
    // Hive gives a table without buckets the count -1.
    let bucket_count = dataset.definition.properties.get("bucket_count");
    if bucket_count.is_some_and(|count| count != "-1") {
        bail!(
            Invalid,
            "{} is bucketed (CLUSTERED BY), and writing buckets is not supported",
            dataset.name
        );
    }
    Ok(())
}

impl Staged {
    /// Begins a write that has no files yet.
    pub fn new(dataset: &Arc<Dataset>) -> Result<Self> {
        let folder = dataset.folder()?;
        let id = Uuid::new_v4().simple().to_string();
        Ok(Self {
            dataset: Arc::clone(dataset),
            staging: Arc::new(Staging::new(folder.child(&WriteLog::staging_prefix(&id)))),
            folder,
            id,
            files: Vec::new(),
            replaced: HashSet::new(),
            writing: TaskTracker::default(),
            cleanup_guard: Some(dataset.env.tasks.guard()),
        })
    }

    /// Whether rows for this table can be part of the same commit.
    pub fn is_for(&self, dataset: &Dataset) -> bool {
        self.dataset.has_same_files_as(dataset)
    }

    /// Writes rows to files. The streams have the table's columns in order, each of a type that
    /// converts to the column's.
    pub async fn add(
        &mut self,
        dataset: &Arc<Dataset>,
        inputs: Vec<SendableRecordBatchStream>,
        mode: &Mode,
        context: &Arc<TaskContext>,
    ) -> Result<()> {
        check_writable(dataset)?;
        let files = FileSet::new(
            dataset,
            Arc::clone(&self.staging),
            &self.id,
            self.files.len(),
            self.writing.guard(),
            context,
        )?;
        let files = Arc::new(files);
        let written = route::write_all(&files, inputs, context).await;
        self.files.extend(files.take_finished());
        if let Mode::Overwrite(named) = mode {
            self.replaced.extend(files.partitions.lock().drain());
            self.replaced.extend(named.clone());
        }
        // The set holds a guard of `writing`, which cleaning waits for.
        drop(files);
        if written.is_err() {
            self.clean().await;
        }
        written
    }

    /// The folders of the partitions that it changes.
    pub fn partition_folders(&self) -> HashSet<String> {
        let written = self
            .files
            .iter()
            .map(|file| self.dataset.layout.folder_of(&file.key).to_owned());
        written.chain(self.replaced.iter().cloned()).collect()
    }

    /// Whether it overwrites any partition.
    pub fn replaces_files(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// Refuses now what its commit would refuse to delete.
    pub async fn check_may_replace(&self) -> Result<()> {
        commit::replacement(self, None).await.map(drop)
    }

    /// Deletes the staged files. The future doesn't borrow `self`, so that `drop` can spawn it.
    fn deletion(&self) -> impl Future<Output = ()> + use<> {
        let writing = self.writing.clone();
        let staging = self.staging.folder.clone();
        async move {
            writing.wait().await;
            if let Err(error) = staging.delete_all().await {
                tracing::warn!("staged files are left for a later write to delete: {error}");
            }
        }
    }

    async fn clean(&mut self) {
        self.deletion().await;
        self.cleanup_guard = None;
    }

    /// Makes the staged files part of the table.
    ///
    /// If this future is dropped, the write is rolled back, or finished if it is past its commit
    /// point.
    pub async fn commit(self, reads: Arc<Reads>) -> Result<Receipt> {
        let dataset = Arc::clone(&self.dataset);
        let tasks = dataset.env.tasks.clone();
        let work = |cancellation| async move {
            let written = self.commit_for(&cancellation, Some(&reads)).await;
            check_files_are_kept(&dataset).await?;
            Ok(Receipt::new(dataset, written?))
        };
        tasks.run_to_completion(work).await
    }

    /// Commits from within a task that already runs to completion. `reads` is `None` for a new
    /// table, which the catalog doesn't hold yet.
    pub async fn commit_for(
        mut self,
        cancellation: &Cancellation,
        reads: Option<&Reads>,
    ) -> Result<Written> {
        let outcome = commit::commit(&self, reads, cancellation).await;
        self.clean().await;
        let rows = self.files.iter().map(|file| file.rows).sum();
        Ok(Written {
            rows,
            files_added: self.files.len() as u64,
            files_removed: outcome?,
        })
    }
}

/// Fails if a managed table was dropped during the write. Its files go with it, so the write has
/// failed even if each of its steps succeeded.
async fn check_files_are_kept(dataset: &Dataset) -> Result<()> {
    let is_managed = dataset.definition.location.is_none();
    if !is_managed || !lacks_marker(dataset).await.unwrap_or(false) {
        return Ok(());
    }
    match (dataset.stored_definition().await, &dataset.owner) {
        (Err(dropped), Some(owner)) if dropped.kind() == ErrorKind::NotFound => {
            owner.delete_contents(&dataset.definition).await?;
            Err(dropped)
        }
        _ => Ok(()),
    }
}

/// Whether the table's folder lacks the marker of its write log.
async fn lacks_marker(dataset: &Dataset) -> Result<bool> {
    let log = WriteLog::new(&dataset.folder()?);
    Ok(log.marker_modified().await?.is_none())
}

impl Receipt {
    pub fn new(dataset: Arc<Dataset>, written: Written) -> Self {
        Self {
            _guard: dataset.env.tasks.guard(),
            dataset,
            written: Some(written),
        }
    }

    /// Takes the counts, and with them the duty to tell the user that the write is committed.
    pub fn claim(mut self) -> Written {
        self.written.take().unwrap_or_default()
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.written.is_some() {
            self.dataset.host().notice(format!(
                "The write to {} was committed before its statement stopped",
                self.dataset.name
            ));
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(guard) = &self.cleanup_guard {
            guard.spawn(self.deletion());
        }
    }
}
