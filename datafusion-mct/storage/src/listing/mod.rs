//! Parallel listing. There are three ways, and all give pages that are sorted and don't overlap:
//!
//! - `walk` visits a local folder on several threads;
//! - `ranges` lists key ranges side by side, in a store that lists in order;
//! - `unordered` lists whole folders and sorts them, in any other store.

mod cuts;
mod order;
mod pager;
mod ranges;
mod sorted;
mod unordered;
mod walk;

use std::sync::Arc;

pub(crate) use order::KeyOrder;
pub(crate) use pager::subfolders_in_bucket;
pub(crate) use ranges::list_ranges;
pub use sorted::SortedListing;
pub(crate) use unordered::list_unordered;
pub(crate) use walk::{subfolders_on_disk, walk};

use crate::file_list::KeyRange;

/// The keys in a full page. S3 and OSS send no more.
pub(crate) const PAGE_KEYS: usize = 1000;

/// Which of a folder's files to list. The default is all of them.
#[derive(Clone)]
pub struct ListRequest {
    /// Folders to list, none inside another. Each is empty or ends with `/`.
    pub prefixes: Vec<String>,
    pub range: KeyRange,
    /// Sorted keys at which to start ranges side by side, if an earlier listing knows some.
    pub cuts: Vec<String>,
    /// Whether a walk of a disk should enter a file or folder of this name. One that it doesn't
    /// enter is listed with no size, and a folder then has a `/` after its name.
    pub enter: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Default for ListRequest {
    fn default() -> Self {
        Self {
            prefixes: vec![String::new()],
            range: KeyRange::default(),
            cuts: Vec::new(),
            enter: Arc::new(|_| true),
        }
    }
}
