//! Lists a table's files as they stood at one commit.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::execution::memory_pool::MemoryPool;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::error::{Error, Result, bail};
use mct_common::host::Progress;
use mct_storage::{FileList, Folder, KeyRange, ListRequest, SortedListing};

use super::history::visible;
use super::membership::{Skipped, check_folder};
use super::partitions::Layout;
use super::write_log::WriteLog;

/// How often a listing is tried while overwrites keep interrupting it.
const MAX_ATTEMPTS: u32 = 6;
/// The pause after the first attempt. It doubles with each one.
const FIRST_PAUSE_MILLIS: u64 = 10;
/// Beyond this many folders, a request for each costs more than listing all that is below.
const MAX_FOLDERS_TO_EXPAND: usize = 4096;
/// How many folders are asked for their subfolders at once.
const CONCURRENT_FOLDERS: usize = 128;
/// How many files are enough to check a location, and to infer a table from.
const SAMPLE_FILES: usize = 500;
/// Where Delta Lake, Hudi and Iceberg keep their metadata.
const TABLE_FORMAT_FOLDERS: [&str; 3] = ["_delta_log/", ".hoodie/", "metadata/"];

/// Says which partitions are wanted, given the values of some or all of their first keys.
pub type PartitionTest = Arc<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>;

/// Which part of a table to list.
#[derive(Clone, Default)]
pub struct Scope {
    /// A test on this many leading keys.
    pub partitions: Option<(usize, PartitionTest)>,
    /// Only the keys in this range.
    pub range: KeyRange,
    /// Keys at which to cut the listing into ranges that are listed in parallel.
    pub cuts: Vec<String>,
    /// List as of this commit record rather than the latest.
    pub as_of: Option<u64>,
}

impl Scope {
    /// Which of the files are in wanted partitions. It fails on a partition value that doesn't fit
    /// its type.
    pub fn covers(&self, layout: &Layout, files: &FileList) -> Result<BooleanArray> {
        let values = layout.values(files)?;
        match &self.partitions {
            Some((_, wanted)) => {
                let of_partitions = wanted(&values.partitions)?;
                let of_files = take(&of_partitions, &values.of_file, None)?;
                Ok(of_files.as_boolean().clone())
            }
            None => Ok(BooleanArray::new(BooleanBuffer::new_set(files.len()), None)),
        }
    }
}

/// A table's files at one commit, in key order.
#[derive(Debug)]
pub struct Listing {
    pub files: SortedListing,
    pub skipped: Skipped,
    /// The folders that were listed.
    pub folders: Vec<String>,
    /// The number of the commit record that it reflects.
    pub as_of: u64,
    /// Whether the folder had the write log's marker, both before and after.
    pub is_marked: bool,
    /// Whether it is empty because the table's folder does not exist.
    pub is_of_missing_folder: bool,
}

impl Listing {
    /// The same listing with only some of its files.
    pub fn filter(
        &self,
        pool: &Arc<dyn MemoryPool>,
        mut keep: impl FnMut(&FileList) -> Result<BooleanArray>,
    ) -> Result<Self> {
        let mut files = SortedListing::new(pool);
        for page in self.files.pages() {
            let page = page?;
            files.push(page.filter(&keep(&page)?)?)?;
        }
        Ok(Self {
            files,
            folders: self.folders.clone(),
            ..*self
        })
    }

    /// Which of the files it has, with the same content. They are in key order.
    pub fn holds(&self, files: &FileList) -> Result<BooleanArray> {
        let mut held = vec![false; files.len()];
        if let (Some(first), Some(last)) = (files.keys().next(), files.keys().next_back()) {
            for page in self.files.pages_between(first, last) {
                let page = page?;
                for (row, there) in files.common_rows(&page) {
                    held[row] = files.same_content(row, &page, there);
                }
            }
        }
        Ok(held.into())
    }

    /// Whether both have the same keys, with the same content.
    pub fn has_same_files(&self, other: &Self) -> Result<bool> {
        for page in other.files.pages() {
            if self.holds(&page?)?.false_count() > 0 {
                return Ok(false);
            }
        }
        Ok(self.files.files() == other.files.files())
    }
}

/// Lists the table's files in `scope`.
///
/// The write log is read before and after, to leave out the files of writes that don't count yet.
/// If an overwrite has deleted files in between, the listing starts over.
pub async fn list_table(
    folder: &Folder,
    layout: &Layout,
    scope: &Scope,
    pool: &Arc<dyn MemoryPool>,
    progress: &Progress,
) -> Result<Listing> {
    let log = WriteLog::new(folder);
    for attempt in 0..MAX_ATTEMPTS {
        let before = log.read().await?;
        let as_of = scope.as_of.unwrap_or(before.number);
        let hidden = before.hidden_writes(as_of);
        let mut listing = Listing {
            files: SortedListing::new(pool),
            skipped: Skipped::default(),
            folders: folders(folder, layout, scope).await?,
            as_of,
            is_marked: before.is_marked,
            is_of_missing_folder: folder.is_missing(),
        };
        let request = ListRequest {
            prefixes: listing.folders.clone(),
            range: scope.range.clone(),
            cuts: scope.cuts.clone(),
            ..request_for(layout)
        };
        let mut pages = folder.list(request);
        while let Some(page) = pages.try_next().await? {
            let members = members_in_scope(&page, layout, scope, &mut listing.skipped)
                .map_err(|error| error.about(folder.location()))?;
            progress.advance(page.len());
            listing
                .files
                .push(visible(members, &hidden, before.replacement())?)?;
        }
        // Files that later writes added can be left out again, but those that they deleted may have
        // been missed.
        let after = log.read().await?;
        listing.is_marked &= after.is_marked;
        if !after.may_have_deleted_since(as_of) {
            let hidden_since = &after.hidden_writes(as_of) - &hidden;
            if !hidden_since.is_empty() {
                let all = std::mem::replace(&mut listing.files, SortedListing::new(pool));
                for page in all.pages() {
                    listing.files.push(visible(page?, &hidden_since, None)?)?;
                }
            }
            listing.files.sort();
            return Ok(listing);
        }
        // The files of that commit are gone, so another attempt wouldn't find them.
        if scope.as_of.is_some() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(FIRST_PAUSE_MILLIS << attempt)).await;
    }
    bail!(
        Conflict,
        "{} was overwritten while it was being listed. Run the statement again",
        folder.location()
    )
}

fn members_in_scope(
    page: &FileList,
    layout: &Layout,
    scope: &Scope,
    skipped: &mut Skipped,
) -> Result<FileList> {
    let members = layout.members(page, skipped)?;
    members.filter(&scope.covers(layout, &members)?)
}

/// A request for all files, which stays out of hidden folders.
fn request_for(layout: &Layout) -> ListRequest {
    let layout = layout.clone();
    ListRequest {
        enter: Arc::new(move |name| layout.may_enter(name)),
        ..ListRequest::default()
    }
}

/// Finds the wanted partitions level by level, because `06` and `6` are one value in two folders.
async fn folders(table: &Folder, layout: &Layout, scope: &Scope) -> Result<Vec<String>> {
    let mut found = vec![String::new()];
    let Some((depth, wanted)) = &scope.partitions else {
        return Ok(found);
    };
    for level in 0..*depth {
        if found.len() > MAX_FOLDERS_TO_EXPAND {
            break;
        }
        let expand = |parent: String| {
            let folder = table.child(&parent);
            async move { Ok::<_, Error>((parent, folder.subfolders().await?)) }
        };
        let mut expanded = stream::iter(found)
            .map(expand)
            .buffer_unordered(CONCURRENT_FOLDERS);
        let mut children = Vec::new();
        while let Some((parent, names)) = expanded.try_next().await? {
            for name in names {
                if layout.is_partition(level, &name) {
                    children.push(format!("{parent}{name}/"));
                } else {
                    check_folder(&name).map_err(|error| error.about(table.location()))?;
                }
            }
        }
        let keep = wanted(&layout.first(level + 1).parse(&children)?)?;
        found = children
            .into_iter()
            .zip(&keep)
            .filter(|(_, keep)| *keep == Some(true))
            .map(|(child, _)| child)
            .sorted()
            .collect();
    }
    Ok(found)
}

/// Checks that a location can be listed and holds no other kind of table, and returns some of its
/// files.
pub async fn check_location(folder: &Folder, layout: &Layout) -> Result<Vec<FileList>> {
    let members = |page: &FileList| {
        layout
            .members(page, &mut Skipped::default())
            .map_err(|error| error.about(folder.location()))
    };
    let mut pages = folder.list(request_for(layout));
    let mut sample = Vec::new();
    let mut listed = 0;
    while sample.iter().map(FileList::len).sum::<usize>() < SAMPLE_FILES
        && let Some(page) = pages.try_next().await?
    {
        listed += page.len();
        sample.push(members(&page)?);
    }
    drop(pages);
    if listed >= SAMPLE_FILES {
        // The sample may have ended before another kind of table's metadata.
        for prefix in TABLE_FORMAT_FOLDERS {
            let request = ListRequest {
                prefixes: vec![prefix.into()],
                ..ListRequest::default()
            };
            let first_page = folder.list(request).try_next().await?;
            if let Some(page) = first_page {
                members(&page)?;
            }
        }
    }
    if listed == 0 && folder.is_file().await? {
        bail!(
            Invalid,
            "{} is a file. LOCATION takes the folder that holds a table's files",
            folder.location().to_string().trim_end_matches('/')
        );
    }
    sample.retain(|files| !files.is_empty());
    Ok(sample)
}
