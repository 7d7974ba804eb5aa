//! The files of one write, under one memory budget.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use mct_common::error::Result;
use mct_common::tasks::TaskGuard;
use mct_formats::{Encoder, WritePlan};
use mct_manifest::layout::file_name_of_write;
use mct_scan::dataset::Dataset;
use mct_storage::{Folder, Upload};
use parking_lot::Mutex;

/// The size at which a file is closed and the next begun.
const FILE_BYTES: u64 = 256 << 20;
/// The most that one file buffers before it ends a row group or a stripe.
const GROUP_BYTES: usize = 96 << 20;
/// The most that all open files buffer together.
const MAX_MEMORY: usize = 512 << 20;
/// A write takes at most one part in this many of a limited pool. The query needs the rest.
const POOL_SHARE: usize = 4;

/// A file that has been written, but not published.

#[derive(Debug)]
pub(super) struct StagedFile {
    /// Its name while it is staged. That has no extension, so no other engine's pattern takes it
    /// for data.
    pub name: String,
    /// Its key once it is published.
    pub key: String,
    pub rows: u64,
    pub size: u64,
}

/// The folder of a write's staged files.
pub(super) struct Staging {
    pub folder: Folder,
    /// Tells other writers that this one is alive.
    lock: OnceLock<Option<std::fs::File>>,
}

impl Staging {
    pub fn new(folder: Folder) -> Self {
        Self {
            folder,
            lock: OnceLock::new(),
        }
    }

    /// The folder, which is locked before it gets its first file.
    fn claim(&self) -> &Folder {
        self.lock.get_or_init(|| self.folder.lock());
        &self.folder
    }
}

/// The files that one INSERT writes. All its tasks share this.
pub(super) struct FileSet {
    pub dataset: Arc<Dataset>,
    pub plan: WritePlan,
    /// What all open files may buffer together.
    pub budget: usize,
    staging: Arc<Staging>,
    write_id: String,
    /// How many files earlier INSERTs of the statement have staged.
    first_number: usize,
    /// The names of the partitions that rows were written for.
    pub partitions: Mutex<HashSet<String>>,
    /// Held by all that may still write to `staging`.
    writing: TaskGuard,
    /// How many files have been opened, including those that are finished.
    started: AtomicUsize,
    finished: Mutex<Vec<StagedFile>>,
    memory: MemoryReservation,
}

/// A file that is being written.
pub(super) struct OpenFile {
    staged: StagedFile,
    encoder: Encoder,
    upload: Upload,
    memory: MemoryReservation,
}

impl FileSet {
    pub fn new(
        dataset: &Arc<Dataset>,
        staging: Arc<Staging>,
        write_id: &str,
        first_number: usize,
        writing: TaskGuard,
        context: &TaskContext,
    ) -> Result<Self> {
        let pool = context.memory_pool();
        Ok(Self {
            dataset: Arc::clone(dataset),
            plan: WritePlan::new(dataset.definition.files())?,
            budget: match pool.memory_limit() {
                MemoryLimit::Finite(limit) => MAX_MEMORY.min(limit / POOL_SHARE),
                _ => MAX_MEMORY,
            },
            staging,
            write_id: write_id.into(),
            first_number,
            partitions: Mutex::default(),
            writing,
            started: AtomicUsize::new(0),
            finished: Mutex::default(),
            memory: MemoryConsumer::new(format!("mct write to {}", dataset.name.short))
                .register(pool),
        })
    }

    /// Adds rows to the file in `slot`, which is opened if there is none and closed once it is
    /// full.
    pub async fn write(
        &self,
        slot: &mut Option<OpenFile>,
        folder: &str,
        rows: &RecordBatch,
    ) -> Result<()> {
        let file = match slot {
            Some(file) => file,
            None => slot.insert(self.open(folder)?),
        };
        file.encoder.write(rows)?;
        file.staged.rows += rows.num_rows() as u64;
        let started = self.started.load(Ordering::Relaxed);
        let open_files = started.saturating_sub(self.finished.lock().len());
        let max_buffered = GROUP_BYTES.min(self.budget / open_files.max(1));
        if file.encoder.buffered() > max_buffered {
            file.encoder.end_group()?;
        }
        file.memory.resize(file.encoder.buffered());
        file.upload.write(file.encoder.take_output()).await?;
        let full = slot.take_if(|file| file.upload.written() >= FILE_BYTES);
        self.close(full).await
    }

    /// The format's usual extension, unless the table would then leave its own files out.
    fn extension(&self) -> String {
        let usual = &self.plan.extension;
        if let Some(arrow) = &self.dataset.definition.arrow {
            let required = &arrow.file_rules.extension;
            if !format!(".{usual}").ends_with(required) {
                return required.trim_start_matches('.').to_owned();
            }
        }
        usual.clone()
    }

    fn open(&self, folder: &str) -> Result<OpenFile> {
        let number = self.first_number + self.started.fetch_add(1, Ordering::Relaxed);
        let name = number.to_string();
        let file_name = file_name_of_write(&self.write_id, number, &self.extension());
        let key = format!("{folder}{file_name}");
        let upload = self.staging.claim().upload(&name, self.writing.clone())?;
        let staged = StagedFile {
            name,
            key,
            rows: 0,
            size: 0,
        };
        Ok(OpenFile {
            staged,
            encoder: self.plan.encoder()?,
            upload,
            memory: self.memory.new_empty(),
        })
    }

    /// Finishes the file, if there is one. Its memory stays reserved until the upload has ended.
    pub async fn close(&self, file: Option<OpenFile>) -> Result<()> {
        if let Some(OpenFile {
            mut staged,
            encoder,
            upload,
            memory: _memory,
        }) = file
        {
            staged.size = upload.finish(encoder.finish()?).await?;
            self.finished.lock().push(staged);
        }
        Ok(())
    }

    /// The files that have been closed since the last call.
    pub fn take_finished(&self) -> Vec<StagedFile> {
        std::mem::take(&mut self.finished.lock())
    }
}
