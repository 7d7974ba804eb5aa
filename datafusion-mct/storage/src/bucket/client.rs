//! What a cloud client of our own can do beyond `ObjectStore`. The `cloud` module implements it.

use async_trait::async_trait;
use mct_common::error::Result;
use object_store::path::Path;

use crate::file_list::FileList;

/// The calls whose replies our own clients look into. A registered store hides its replies.
#[async_trait]
pub(crate) trait CloudClient: Send + Sync {
    /// Makes one list request.
    async fn list_page(&self, request: ListPageRequest<'_>) -> Result<ListResponse>;

    /// Asks for a copy, and returns whether the reply confirms that it is complete.
    async fn copy(&self, from: &Path, to: &Path) -> object_store::Result<bool>;

    /// Looks at the target of a copy.
    async fn copy_target(&self, path: &Path) -> object_store::Result<CopyTarget>;
}

#[cfg_attr(not(feature = "clouds"), expect(dead_code))]
pub(crate) struct ListPageRequest<'a> {
    /// The prefix that is removed from the keys and folders in the response.
    pub root: &'a str,
    /// The prefix to list, from the top of the bucket.
    pub prefix: &'a str,
    /// The key to start after, from the top of the bucket.
    pub start_after: Option<String>,
    /// The token of the page before.
    pub token: Option<String>,
    /// If not, keys below a further `/` are left out, and their folders are named.
    pub is_recursive: bool,
}

/// One page of a listing.
pub(crate) struct ListResponse {
    pub files: FileList,
    pub folders: Vec<String>,
    pub next_token: Option<String>,
    /// Only ADLS Gen2 says of each entry whether it is a file or a directory.
    pub is_hierarchical: bool,
}

/// The target of a copy that may not be complete.
pub(crate) struct CopyTarget {
    pub size: u64,
    /// Azure's word for the state of the copy, such as `pending` or `success`.
    pub status: Option<String>,
}
