//! Lists a store that promises no order, such as `LocalFileSystem`, HDFS or WebDAV.
//!
//! No page of such a store shows that a range is complete, however sorted it looks. So each folder
//! is listed to its end and sorted in memory. Only different folders are listed side by side.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mct_common::error::Result;
use object_store::ObjectMeta;

use super::order::KeyOrder;
use super::{ListRequest, PAGE_KEYS, pager};
use crate::bucket::Bucket;
use crate::file_list::{FileList, KeyRange};

/// A store over local files holds a thread and some descriptors for each listing.
const MAX_FOLDERS_IN_FLIGHT: usize = 64;

/// Lists the keys below `root`, relative to it.
pub(crate) fn list_unordered(
    bucket: Arc<Bucket>,
    root: Arc<str>,
    request: ListRequest,
) -> BoxStream<'static, Result<FileList>> {
    let range = request.range;
    let list = move |prefix: String| {
        let bucket = Arc::clone(&bucket);
        let root = Arc::clone(&root);
        let range = range.clone();
        async move {
            let files = list_folder(&bucket, &root, &prefix, &range).await;
            files.map(|files| into_pages(files, root))
        }
    };
    stream::iter(request.prefixes)
        .map(list)
        .buffer_unordered(MAX_FOLDERS_IN_FLIGHT)
        .try_flatten()
        .boxed()
}

/// The files below `root` + `prefix` that are in the range, in key order.
async fn list_folder(
    bucket: &Bucket,
    root: &str,
    prefix: &str,
    range: &KeyRange,
) -> Result<Vec<ObjectMeta>> {
    // The store may be a wrapper around ADLS Gen2, which compares an offset in its own order.
    let Some(covering) = KeyOrder::Either.covering(range, prefix) else {
        return Ok(Vec::new());
    };
    let mut listing = pager::start_stream(bucket, root, prefix, covering.after.as_deref())?;
    let mut files = Vec::new();
    while let Some(meta) = listing.try_next().await? {
        let key = meta.location.as_ref().strip_prefix(root);
        if key.is_some_and(|key| key.starts_with(prefix) && range.contains(key)) {
            files.push(meta);
        }
    }
    files.sort_unstable_by(|a, b| a.location.as_ref().cmp(b.location.as_ref()));
    // A file system can list a file twice if it is replaced meanwhile.
    files.dedup_by(|a, b| a.location == b.location);
    Ok(files)
}

fn into_pages(files: Vec<ObjectMeta>, root: Arc<str>) -> BoxStream<'static, Result<FileList>> {
    stream::iter(files)
        .chunks(PAGE_KEYS)
        .map(move |page| pager::to_file_list(&page, &root))
        .boxed()
}
