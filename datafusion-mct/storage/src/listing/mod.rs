//! Parallel listing: by key range in a bucket, and by walking on a disk.

mod cuts;
mod order;
mod pager;
mod ranges;
mod sorted;
mod walk;
mod xml;

use std::sync::Arc;

pub(super) use order::KeyOrder;
pub(super) use pager::subfolders_in_bucket;
pub(super) use ranges::list_ranges;
pub use sorted::SortedListing;
pub(super) use walk::{subfolders_on_disk, walk};

use super::file_list::KeyRange;

#[derive(Clone)]
pub struct ListRequest {
    /// Folders to list, none inside another. Each is empty or ends with `/`.
    pub prefixes: Vec<String>,
    pub range: KeyRange,
    /// Sorted keys at which to start ranges side by side, if an earlier listing knows some.
    pub cuts: Vec<String>,
    /// Whether a walk should enter a file or folder of this name. One that it doesn't is
    /// listed with no size, a folder with a `/` after it.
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
