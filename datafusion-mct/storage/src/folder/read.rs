//! Reads and lists a folder's files.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use mct_common::error::Result;

use super::{Backend, Folder, blocking};
use crate::bucket::{self, Bucket};
use crate::cost::Latency;
use crate::disk;
use crate::file_list::{FileList, FileRef};
use crate::listing::{self, ListRequest};

/// A store over local files holds a descriptor for each read, and callers ask for hundreds of
/// small files at a time.
const MAX_LOCAL_READS_PER_CALL: usize = 4;

impl Folder {
    /// Reads a whole file, whatever it holds now. `None` if there is no such file.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let outcome = match &self.backend {
            Backend::Disk(root) => {
                let path = root.join(key);
                let content = blocking(move || disk::optional(fs::read(path))).await;
                content.map(|content| content.map(Bytes::from))
            }
            Backend::Bucket(bucket, prefix) => bucket.get(&bucket::path(prefix, key)?).await,
        };
        self.about_file(key, outcome)
    }

    /// When a file was last modified, in microseconds. `None` if there is no such file.
    pub async fn modified(&self, key: &str) -> Result<Option<i64>> {
        let outcome = match &self.backend {
            Backend::Disk(root) => {
                let path = root.join(key);
                let metadata = blocking(move || disk::optional(fs::metadata(path))).await;
                metadata.map(|found| found.as_ref().map(disk::modified_micros))
            }
            Backend::Bucket(bucket, prefix) => {
                let meta = bucket.head(&bucket::path(prefix, key)?).await;
                meta.map(|found| found.map(|meta| meta.last_modified.timestamp_micros()))
            }
        };
        self.about_file(key, outcome)
    }

    /// Whether the location names a file where a folder belongs.
    pub async fn is_file(&self) -> Result<bool> {
        match &self.backend {
            Backend::Disk(root) => Ok(root.is_file()),
            Backend::Bucket(_, prefix) if prefix.is_empty() => Ok(false),
            Backend::Bucket(bucket, prefix) => {
                // Some tools mark a folder with an empty file of its name.
                let found = bucket.head(&bucket::folder_path(prefix)?).await;
                Ok(matches!(found, Ok(Some(meta)) if meta.size > 0))
            }
        }
    }

    /// Reads parts of a file as it was listed, or fails as stale. Errors don't name the file.
    pub async fn read_ranges(&self, file: &FileRef, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        match &self.backend {
            Backend::Disk(root) => {
                let path = root.join(&file.key);
                let file = file.clone();
                blocking(move || disk::read_ranges(&path, &file, &ranges)).await
            }
            Backend::Bucket(bucket, prefix) => {
                let path = bucket::path(prefix, &file.key)?;
                let read = |range| bucket.read(&path, file, range);
                future::try_join_all(ranges.into_iter().map(read)).await
            }
        }
    }

    /// Reads whole files as they were listed, each with one request. Errors don't name the file.
    pub async fn read_files(&self, files: &FileList) -> Vec<Result<Bytes>> {
        match &self.backend {
            Backend::Disk(root) => {
                let root = Arc::clone(root);
                let listed = files.clone();
                match tokio::task::spawn_blocking(move || disk::read_files(&root, &listed)).await {
                    Ok(contents) => contents,
                    Err(error) => vec![Err(error.into()); files.len()],
                }
            }
            Backend::Bucket(bucket, prefix) => {
                let reads = (0..files.len()).map(|row| read_whole(bucket, prefix, files.file(row)));
                match self.cost().latency {
                    Latency::High => future::join_all(reads).await,
                    Latency::Low => {
                        let reads = stream::iter(Vec::from_iter(reads));
                        reads.buffered(MAX_LOCAL_READS_PER_CALL).collect().await
                    }
                }
            }
        }
    }

    /// Lists in parallel. Each page is sorted and has a file, no two overlap, and they arrive in
    /// any order.
    pub fn list(&self, request: ListRequest) -> BoxStream<'static, Result<FileList>> {
        let pages = match &self.backend {
            Backend::Disk(root) => listing::walk(root.to_path_buf(), request),
            Backend::Bucket(bucket, prefix) if bucket.lists_in_order() => {
                listing::list_ranges(Arc::clone(bucket), Arc::clone(prefix), request)
            }
            Backend::Bucket(bucket, prefix) => {
                listing::list_unordered(Arc::clone(bucket), Arc::clone(prefix), request)
            }
        };
        let location = Arc::clone(&self.location);
        pages
            .map_err(move |error| error.about(format!("listing {location}")))
            .boxed()
    }

    /// Lists a folder of modest size, in key order.
    pub async fn list_all(&self, request: ListRequest) -> Result<Vec<FileList>> {
        let mut pages: Vec<_> = self.list(request).try_collect().await?;
        pages.sort_by(|a, b| a.key(0).cmp(b.key(0)));
        Ok(pages)
    }

    /// The names of the folders directly inside, in any order.
    pub async fn subfolders(&self) -> Result<Vec<String>> {
        let names = match &self.backend {
            Backend::Disk(root) => {
                let root = Arc::clone(root);
                blocking(move || listing::subfolders_on_disk(&root)).await
            }
            Backend::Bucket(bucket, prefix) => listing::subfolders_in_bucket(bucket, prefix).await,
        };
        names.map_err(|error| error.about(format!("listing {}", self.location)))
    }
}

async fn read_whole(bucket: &Bucket, prefix: &str, file: FileRef) -> Result<Bytes> {
    let path = bucket::path(prefix, &file.key)?;
    bucket.read(&path, &file, 0..file.size).await
}
