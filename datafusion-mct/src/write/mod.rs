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
    cleaned: bool,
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
        let mut staged =
            Self { dataset: Arc::clone(dataset), folder: dataset.folder()?, id, files: Vec::new(), cleaned: false };
        let files = Arc::new(Files::new(dataset, staged.staging(), &staged.id, context)?);
        match route::write_all(&files, inputs, context).await {
            Ok(()) => staged.files = files.take_finished(),
            Err(error) => {
                staged.clean().await;
                return Err(error);
            }
        }
        Ok(staged)
    }

    fn staging(&self) -> Folder {
        self.folder.child(&WriteLog::staging_prefix(&self.id))
    }

    async fn clean(&mut self) {
        if let Err(error) = self.staging().delete_all().await {
            tracing::warn!("staged files are left for a later write to delete: {error}");
        }
        self.cleaned = true;
    }

    pub async fn commit(mut self, mode: &Mode) -> Result<Written> {
        let outcome = commit::commit(&self, mode).await;
        self.clean().await;
        let rows = self.files.iter().map(|file| file.rows).sum();
        Ok(Written { rows, files_added: self.files.len() as u64, files_removed: outcome? })
    }
}

impl Drop for Staged {
    /// A cancelled statement has no one to wait for the deletion.
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.cleaned, tokio::runtime::Handle::try_current()) {
            let staging = self.staging();
            runtime.spawn(async move { staging.delete_all().await });
        }
    }
}
