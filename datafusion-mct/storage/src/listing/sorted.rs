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

/// Holds about two million files. A larger listing spills the rest.
const MAX_MEMORY: usize = 256 << 20;
/// Under a memory limit, a listing takes at most one part in this many, and leaves the rest for
/// the query.
const MEMORY_LIMIT_SHARE: usize = 8;

/// Collects the pages of a listing, which arrive in any order, and hands them out in key order.
#[derive(Debug)]
pub struct SortedListing {
    pages: Vec<Page>,
    memory: MemoryReservation,
    /// The most bytes that the pages in memory may take.
    budget: usize,
    /// The file has no name, so even a killed process leaves nothing behind.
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

/// Where a page is kept.
#[derive(Debug)]
enum Place {
    Memory(Box<FileList>),
    /// An Arrow IPC stream in the spill file.
    Spilled {
        offset: u64,
        length: usize,
    },
}

impl SortedListing {
    pub fn new(pool: &Arc<dyn MemoryPool>) -> Self {
        let budget = match pool.memory_limit() {
            MemoryLimit::Finite(limit) => MAX_MEMORY.min(limit / MEMORY_LIMIT_SHARE),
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
        let is_in_budget = self.memory.size() + size <= self.budget;
        let place = if is_in_budget && self.memory.try_grow(size).is_ok() {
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
        Ok(Place::Spilled {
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

    /// `index` must be below [`Self::page_count`].
    pub fn page(&self, index: usize) -> Result<FileList> {
        match &self.pages[index].place {
            Place::Memory(files) => Ok(FileList::clone(files)),
            Place::Spilled { offset, length } => self.read_spilled(*offset, *length),
        }
    }

    fn read_spilled(&self, offset: u64, length: usize) -> Result<FileList> {
        let lost = || error!(Internal, "a spilled page of the listing is lost");
        let file = self.spill.as_ref().ok_or_else(lost)?;
        let mut encoded = vec![0; length];
        file.read_exact_at(&mut encoded, offset)?;
        let mut batches = StreamReader::try_new(&encoded[..], None)?;
        Ok(FileList::new(batches.next().ok_or_else(lost)??))
    }

    pub fn pages(&self) -> impl Iterator<Item = Result<FileList>> {
        (0..self.pages.len()).map(|index| self.page(index))
    }

    /// The pages that may hold keys from `first` to `last`.
    pub fn pages_between(&self, first: &str, last: &str) -> impl Iterator<Item = Result<FileList>> {
        let pages_starting_by = |key: &str| {
            self.pages
                .partition_point(|page| page.first_key.as_str() <= key)
        };
        let start = pages_starting_by(first).saturating_sub(1);
        (start..pages_starting_by(last)).map(|index| self.page(index))
    }

    /// How many files are listed.
    pub fn files(&self) -> u64 {
        self.files
    }

    /// Their total size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}
