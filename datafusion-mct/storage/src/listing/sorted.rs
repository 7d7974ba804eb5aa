//! A whole listing in key order, kept on local disk beyond a memory budget.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use mct_common::error::{Result, error};

use crate::file_list::FileList;

const MAX_MEMORY: usize = 256 << 20;

#[derive(Debug)]
pub struct SortedListing {
    pages: Vec<Page>,
    memory: MemoryReservation,
    budget: usize,
    /// Has no name, so even a killed process leaves nothing behind.
    spill: Option<File>,
    spilled_bytes: u64,
    files: u64,
    bytes: u64,
}

#[derive(Debug)]
struct Page {
    first_key: String,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Memory(Box<FileList>),
    Disk { offset: u64, length: usize },
}

impl SortedListing {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        let budget = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => MAX_MEMORY.min(limit / 8),
            _ => MAX_MEMORY,
        };
        let memory = MemoryConsumer::new("mct listing").register(pool);
        Self {
            pages: Vec::new(),
            memory,
            budget,
            spill: None,
            spilled_bytes: 0,
            files: 0,
            bytes: 0,
        }
    }

    /// Adds a page that overlaps no other. Call [`Self::sort`] after the last.
    pub fn push(&mut self, files: FileList) -> Result<()> {
        let Some(first_key) = files.keys().next().map(String::from) else {
            return Ok(());
        };
        self.files += files.len() as u64;
        self.bytes += files.bytes();
        let size = files.batch().get_array_memory_size();
        let place =
            if self.memory.size() + size <= self.budget && self.memory.try_grow(size).is_ok() {
                Place::Memory(Box::new(files))
            } else {
                self.spill(&files)
                    .map_err(|error| error.about("writing the listing to the temporary folder"))?
            };
        self.pages.push(Page { first_key, place });
        Ok(())
    }

    fn spill(&mut self, files: &FileList) -> Result<Place> {
        let mut writer = StreamWriter::try_new(Vec::new(), files.batch().schema_ref())?;
        writer.write(files.batch())?;
        let encoded = writer.into_inner()?;
        let file = match &self.spill {
            Some(file) => file,
            None => self.spill.insert(tempfile::tempfile()?),
        };
        let offset = self.spilled_bytes;
        file.write_all_at(&encoded, offset)?;
        self.spilled_bytes += encoded.len() as u64;
        Ok(Place::Disk {
            offset,
            length: encoded.len(),
        })
    }

    pub fn sort(&mut self) {
        self.pages.sort_by(|a, b| a.first_key.cmp(&b.first_key));
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub fn page(&self, index: usize) -> Result<FileList> {
        let lost = || error!(Internal, "a spilled page of the listing is lost");
        match self.pages[index].place {
            Place::Memory(ref files) => Ok((**files).clone()),
            Place::Disk { offset, length } => {
                let mut encoded = vec![0; length];
                self.spill
                    .as_ref()
                    .ok_or_else(lost)?
                    .read_exact_at(&mut encoded, offset)?;
                Ok(FileList::new(
                    StreamReader::try_new(&encoded[..], None)?
                        .next()
                        .ok_or_else(lost)??,
                ))
            }
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = Result<FileList>> {
        (0..self.pages.len()).map(|index| self.page(index))
    }

    /// The pages that may hold keys from `first` to `last`.
    pub fn pages_between(&self, first: &str, last: &str) -> impl Iterator<Item = Result<FileList>> {
        let through = |key: &str| {
            self.pages
                .partition_point(|page| page.first_key.as_str() <= key)
        };
        (through(first).saturating_sub(1)..through(last)).map(|index| self.page(index))
    }

    pub fn files(&self) -> u64 {
        self.files
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}
