//! Writes to a plain table: stages files where no reader looks, then commits them all or none.

mod commit;
mod files;
mod route;

use std::sync::Arc;

use datafusion::execution::{SendableRecordBatchStream, TaskContext};

use self::files::{Files, StagedFile};
use crate::dataset::Dataset;
use crate::error::{Result, bail};
use crate::layout::WriteLog;
use crate::pending::{Caller, Hold, Pending};
use crate::storage::Folder;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Mode {
    Append,
    /// Replaces the partitions that are written to, and the one in this folder even if no row goes there.
    Overwrite(Option<String>),
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Written {
    pub rows: u64,
    pub files_added: u64,
    pub files_removed: u64,
}

/// Durable files that don't count yet. Dropping it deletes them.
pub(crate) struct Staged {
    dataset: Arc<Dataset>,
    folder: Folder,
    id: String,
    files: Vec<StagedFile>,
    writing: Pending,
    /// Given up once the staged files are deleted.
    uncleaned: Option<Hold>,
}

/// A committed write. Unless it is claimed, it sends a notice: someone who took an INSERT INTO for undone would repeat it.
pub(crate) struct Receipt {
    dataset: Arc<Dataset>,
    written: Option<Written>,
    _hold: Hold,
}

pub(crate) fn check_writable(dataset: &Dataset) -> Result<()> {
    if dataset.cache.is_some() {
        bail!(
            Invalid,
            "{} is a cached table, which is read-only. Write through a plain table on the same location, then refresh it",
            dataset.name
        );
    }
    if dataset.definition.properties.get("bucket_count").is_some_and(|count| count != "-1") {
        bail!(Invalid, "{} is bucketed (CLUSTERED BY), and writing buckets is not supported", dataset.name);
    }
    Ok(())
}

impl Staged {
    /// The streams have the table's columns in order, each of a type that converts to the column's.
    pub async fn new(
        dataset: &Arc<Dataset>,
        inputs: Vec<SendableRecordBatchStream>,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        check_writable(dataset)?;
        let id = uuid::Uuid::new_v4().simple().to_string();
        let mut staged = Self {
            dataset: Arc::clone(dataset),
            folder: dataset.folder()?,
            id,
            files: Vec::new(),
            writing: Pending::default(),
            uncleaned: Some(dataset.context.pending.hold()),
        };
        let files = Arc::new(Files::new(dataset, staged.staging(), &staged.id, staged.writing.hold(), context)?);
        let written = route::write_all(&files, inputs, context).await;
        staged.files = files.take_finished();
        drop(files);
        if written.is_err() {
            staged.clean().await;
        }
        written.map(|()| staged)
    }

    fn staging(&self) -> Folder {
        self.folder.child(&WriteLog::staging_prefix(&self.id))
    }

    fn deletion(&self) -> impl Future<Output = ()> + use<> {
        let (writing, staging) = (self.writing.clone(), self.staging());
        async move {
            writing.wait().await;
            if let Err(error) = staging.delete_all().await {
                tracing::warn!("staged files are left for a later write to delete: {error}");
            }
        }
    }

    async fn clean(&mut self) {
        self.deletion().await;
        self.uncleaned = None;
    }

    /// If this future is dropped, the write is rolled back, or finished if it is past its commit point.
    pub async fn commit(self, mode: Mode) -> Result<Receipt> {
        let (dataset, pending) = (Arc::clone(&self.dataset), self.dataset.context.pending.clone());
        let work = |caller| async move { Ok(Receipt::new(dataset, self.commit_for(&caller, &mode).await?)) };
        pending.see_through(work).await
    }

    /// For work that is already being seen through.
    pub async fn commit_for(mut self, caller: &Caller, mode: &Mode) -> Result<Written> {
        let outcome = commit::commit(&self, mode, caller).await;
        self.clean().await;
        let rows = self.files.iter().map(|file| file.rows).sum();
        Ok(Written { rows, files_added: self.files.len() as u64, files_removed: outcome? })
    }
}

impl Receipt {
    pub fn new(dataset: Arc<Dataset>, written: Written) -> Self {
        Self { _hold: dataset.context.pending.hold(), dataset, written: Some(written) }
    }

    pub fn claim(mut self) -> Written {
        self.written.take().unwrap_or_default()
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.written.is_some() {
            self.dataset
                .host()
                .notice(format!("The write to {} was committed before its statement stopped", self.dataset.name));
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(hold) = &self.uncleaned {
            hold.in_background(self.deletion());
        }
    }
}
