//! Batches of files in, record batches out.
//!
//! One task decodes the manifest a slice at a time, prunes it, and keeps many reads in flight.
//! The plan's partitions take whatever has arrived from a shared queue and decode it.
//!
//! | Module | Job |
//! |---|---|
//! | `source` | The node of DataFusion's plan, with its statistics from `estimate` |
//! | `filter`, `pruner` | The predicates, and what they rule out |
//! | `slices` | The files that are left, a slice at a time |
//! | `fetcher`, `queue` | The reads, and the queue that bounds them |
//! | `reader`, `assemble` | One partition's decoding, and the columns that come from names |
//! | `copies` | Compacted copies in place of their sources |
//! | `divide`, `sorted` | Scans in fixed parts, and in a declared order |

mod assemble;
mod copies;
mod divide;
mod estimate;
mod fetcher;
mod file_names;
mod filter;
mod metrics;
mod pruner;
mod queue;
mod reader;
mod row_filter;
mod slices;
mod sorted;
mod source;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::config::ConfigOptions;
use mct_common::error::Error;
use mct_common::settings::Settings;
use mct_manifest::cache::Chunk;
use mct_manifest::layout::Listing;
use mct_storage::{FileList, KeyRange};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::copies::{CopyRead, SOURCE_KEY, copy_schema};
pub use self::divide::divide_listing;
pub use self::estimate::{Size, estimate};
pub use self::file_names::BindFileNames;
pub use self::filter::FileFilter;
pub use self::pruner::Pruner;
pub use self::source::{Planned, ScanSource, Sharing};
use crate::dataset::Dataset;

/// Less than this is not worth a partition of its own.
const FILES_PER_PARTITION: u64 = 32;
const BYTES_PER_PARTITION: u64 = 1 << 20;

/// What a scan reads.
#[derive(Debug, Clone)]
pub enum Inventory {
    /// The files in chunks that no copy holds, and the copies.
    Cached {
        chunks: Vec<(Arc<Chunk>, Share)>,
        copies: Vec<CopyRead>,
    },
    /// A plain table's files.
    Listed(Arc<Listing>),
    /// Parts of a plain table that another process has listed, and this one lists again.
    Unlisted(Vec<UnlistedPart>),
    /// Files that maintenance has chosen.
    Files(Vec<FileList>),
}

/// A range of a plain table's keys, and enough of the coordinator's listing to see the same files
/// in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnlistedPart {
    pub range: KeyRange,
    /// The number of the commit record that the coordinator listed.
    pub as_of: u64,
    /// How many files it found in the range.
    pub files: u64,
    /// When the newest file was modified. Later ones have come since.
    pub newest: i64,
}

/// Every `of`th item from the `index`th on, so that several machines can divide any list evenly.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub index: usize,
    pub of: usize,
}

impl Share {
    pub const ALL: Self = Self { index: 0, of: 1 };

    pub(crate) fn includes(self, item: usize) -> bool {
        item % self.of == self.index
    }
}

/// One column of a scan's output.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Output {
    /// A position in the table's schema.
    Column(usize),
    /// The full name of the row's file.
    FileName,
    /// That file's key below the table's location.
    Key,
    /// The file's position in [`Inventory::Files`].
    Ordinal,
}

/// Files that could not be read, by ordinal. Some of their rows may have come out first.
pub type Failures = Arc<Mutex<Vec<(usize, Error)>>>;

/// What to read of a table, and how.
#[derive(Debug, Clone)]
pub struct Scan {
    pub dataset: Arc<Dataset>,
    pub inventory: Inventory,
    pub outputs: Vec<Output>,
    pub filter: FileFilter,
    /// What is to be read, after planning.
    pub size: Size,
    /// Few rows may be wanted, so reading starts with one file.
    pub has_limit: bool,
    /// If set, a bad or changed file is recorded here and the scan goes on.
    pub failures: Option<Failures>,
    pub partitions: usize,
    /// The rows of a large file must come out in their order, though reading it then takes longer.
    pub keeps_order: bool,
    pub settings: Settings,
}

impl Scan {
    /// A scan with no filter, in as many partitions as its size is worth.
    pub fn new(
        dataset: &Arc<Dataset>,
        inventory: Inventory,
        outputs: Vec<Output>,
        size: Size,
        options: &ConfigOptions,
    ) -> Self {
        // A small table is read by one partition, in key order.
        let worthwhile = (size.files / FILES_PER_PARTITION)
            .max(size.bytes / BYTES_PER_PARTITION)
            .max(1);
        let max_partitions = options.execution.target_partitions;
        Self {
            dataset: Arc::clone(dataset),
            inventory,
            outputs,
            filter: FileFilter::none(dataset),
            size,
            has_limit: false,
            failures: None,
            keeps_order: false,
            partitions: max_partitions.clamp(1, worthwhile as usize),
            settings: Settings::of(options),
        }
    }

    /// A scan of given files that records bad ones and goes on.
    pub fn tolerant(
        dataset: &Arc<Dataset>,
        files: Vec<FileList>,
        outputs: Vec<Output>,
        options: &ConfigOptions,
    ) -> (Self, Failures) {
        let size = Size {
            files: files.iter().map(|list| list.len() as u64).sum(),
            bytes: files.iter().map(FileList::bytes).sum(),
        };
        let failures = Failures::default();
        let mut scan = Self::new(dataset, Inventory::Files(files), outputs, size, options);
        scan.failures = Some(Arc::clone(&failures));
        (scan, failures)
    }

    /// The most workers that it can keep busy.
    pub fn divisibility(&self) -> usize {
        let mut parts = self.size.files;
        if let Inventory::Cached { copies, .. } = &self.inventory {
            // A copy can be divided by its row groups.
            for file in copies.iter().flat_map(|copies| &copies.files) {
                parts += 1 + file.size / BYTES_PER_PARTITION;
            }
        }
        parts.max(1) as usize
    }

    /// The schema of its output.
    pub fn schema(&self) -> SchemaRef {
        let field = |output: &Output| match output {
            Output::Column(index) => self.dataset.schema.field(*index).clone(),
            Output::FileName => Field::new("mct_file_name", DataType::Utf8, true),
            Output::Key => Field::new(SOURCE_KEY, DataType::Utf8View, true),
            Output::Ordinal => Field::new("mct_ordinal", DataType::UInt32, false),
        };
        let fields: Vec<_> = self.outputs.iter().map(field).collect();
        Arc::new(Schema::new(fields))
    }

    /// The output columns that are read from the files.
    fn data_columns(&self) -> Vec<usize> {
        let in_files = |output: &Output| match *output {
            Output::Column(index) if index < self.dataset.definition.columns.len() => Some(index),
            _ => None,
        };
        self.outputs.iter().filter_map(in_files).collect()
    }
}
