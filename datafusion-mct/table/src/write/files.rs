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
use mct_storage::{Folder, Upload};
use parking_lot::Mutex;

use crate::dataset::Dataset;

const FILE_BYTES: u64 = 256 << 20;
const GROUP_BYTES: usize = 96 << 20;
const MAX_MEMORY: usize = 512 << 20;

#[derive(Debug)]
pub(super) struct StagedFile {
    /// Its name while it is staged. That has no extension, so no other engine's pattern takes it for data.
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

pub(super) struct Files {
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
    started: AtomicUsize,
    finished: Mutex<Vec<StagedFile>>,
    memory: MemoryReservation,
}

pub(super) struct OpenFile {
    staged: StagedFile,
    encoder: Encoder,
    upload: Upload,
    memory: MemoryReservation,
}

impl Files {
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
            budget: if let MemoryLimit::Finite(limit) = pool.memory_limit() {
                MAX_MEMORY.min(limit / 4)
            } else {
                MAX_MEMORY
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

    /// Adds rows to the file in `slot`, which is opened if there is none and closed once it is full.
    pub async fn write(
        &self,
        slot: &mut Option<OpenFile>,
        folder: &str,
        rows: &RecordBatch,
    ) -> Result<()> {
        let file = if let Some(file) = slot {
            file
        } else {
            slot.insert(self.open(folder)?)
        };
        file.encoder.write(rows)?;
        file.staged.rows += rows.num_rows() as u64;
        let open_files = self
            .started
            .load(Ordering::Relaxed)
            .saturating_sub(self.finished.lock().len());
        if file.encoder.buffered() > GROUP_BYTES.min(self.budget / open_files.max(1)) {
            file.encoder.end_group()?;
        }
        file.memory.resize(file.encoder.buffered());
        file.upload.write(file.encoder.take_output()).await?;
        self.close(slot.take_if(|file| file.upload.written() >= FILE_BYTES))
            .await
    }

    /// The format's usual extension, unless the table would then leave its own files out.
    fn extension(&self) -> String {
        let usual = &self.plan.extension;
        match &self.dataset.definition.arrow {
            Some(arrow) if !format!(".{usual}").ends_with(&arrow.file_rules.extension) => arrow
                .file_rules
                .extension
                .trim_start_matches('.')
                .to_owned(),
            _ => usual.clone(),
        }
    }

    fn open(&self, folder: &str) -> Result<OpenFile> {
        let number = self.first_number + self.started.fetch_add(1, Ordering::Relaxed);
        let name = number.to_string();
        let key = format!(
            "{folder}{}",
            file_name_of_write(&self.write_id, number, &self.extension())
        );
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

    pub fn take_finished(&self) -> Vec<StagedFile> {
        std::mem::take(&mut self.finished.lock())
    }
}
