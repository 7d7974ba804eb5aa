//! One interface to a folder, on a disk or in a bucket. Keys are relative to it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use itertools::Itertools;
use mct_common::error::{Error, Result};
use mct_common::tasks::TaskGuard;
use object_store::ObjectStoreExt;

use super::bucket::{self, Bucket};
use super::disk;
use super::file_list::{FileList, FileRef};
use super::listing::{self, ListRequest};
use super::location::Location;
use super::upload::Upload;

#[derive(Debug, Clone)]
pub struct Folder {
    location: Arc<Location>,
    bucket: Option<Arc<Bucket>>,
}

enum Backend<'a> {
    Disk(&'a Path),
    Bucket(&'a Arc<Bucket>, &'a str),
}

/// Runs file system calls off the async threads.
pub(super) async fn blocking<T, E>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T>
where
    T: Send + 'static,
    E: Into<Error> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await?.map_err(Into::into)
}

impl Folder {
    pub(super) fn on_disk(path: &Path) -> Self {
        Self {
            location: Arc::new(Location::Disk(path.into())),
            bucket: None,
        }
    }

    pub(super) fn in_bucket(location: &Location, bucket: Arc<Bucket>) -> Self {
        Self {
            location: Arc::new(location.clone()),
            bucket: Some(bucket),
        }
    }

    fn backend(&self) -> Backend<'_> {
        match (&*self.location, &self.bucket) {
            (Location::Bucket(_, prefix), Some(bucket)) => Backend::Bucket(bucket, prefix),
            (Location::Disk(path), _) => Backend::Disk(path),
            (Location::Bucket(..), None) => {
                unreachable!("a folder in a bucket is made with its client")
            }
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            location: Arc::new(self.location.child(name)),
            bucket: self.bucket.clone(),
        }
    }

    /// Runs the disk's or the bucket's form of one call on a key, and names the key if it fails.
    pub(super) async fn on_key<T: Send + 'static, Remote: Future<Output = Result<T>>>(
        &self,
        key: &str,
        local: impl FnOnce(PathBuf) -> std::io::Result<T> + Send + 'static,
        remote: impl FnOnce(Arc<Bucket>, object_store::path::Path) -> Remote,
    ) -> Result<T> {
        let outcome = match self.backend() {
            Backend::Disk(root) => {
                let path = root.join(key);
                blocking(move || local(path)).await
            }
            Backend::Bucket(bucket, prefix) => {
                remote(Arc::clone(bucket), bucket::path(prefix, key)?).await
            }
        };
        outcome.map_err(|error| error.about(self.location.file(key)))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let local = |path| Ok(disk::optional(std::fs::read(path))?.map(Bytes::from));
        self.on_key(
            key,
            local,
            |bucket, path| async move { bucket.get(&path).await },
        )
        .await
    }

    /// When a file was last modified, in microseconds. `None` if there is no such file.
    pub async fn modified(&self, key: &str) -> Result<Option<i64>> {
        let local = |path| {
            Ok(disk::optional(std::fs::metadata(path))?.map(|it| disk::modified_nanos(&it) / 1000))
        };
        let remote = |bucket: Arc<Bucket>, path| async move {
            match bucket.store.head(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => Ok(Some(found?.last_modified.timestamp_micros())),
            }
        };
        self.on_key(key, local, remote).await
    }

    /// Replaces a file whole or not at all.
    pub async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        let copy = content.clone();
        let local = move |path: PathBuf| disk::write(&path, &copy, true).map(drop);
        self.on_key(key, local, |bucket, path| async move {
            Ok(bucket.store.put(&path, content.into()).await.map(drop)?)
        })
        .await
    }

    /// Starts a file that is written in parts. Nothing may refer to it until it is finished.
    pub fn upload(&self, key: &str, guard: TaskGuard) -> Result<Upload> {
        let name = self.location.file(key);
        Ok(match self.backend() {
            Backend::Disk(root) => Upload::on_disk(name, root.join(key), guard),
            Backend::Bucket(bucket, prefix) => Upload::in_bucket(
                name,
                Arc::clone(&bucket.store),
                bucket::path(prefix, key)?,
                guard,
            ),
        })
    }

    /// Makes a finished file appear, whole, under a key that no other writer uses. The first key may remain.
    pub async fn publish(&self, from: &str, to: &str) -> Result<()> {
        let outcome = match self.backend() {
            Backend::Disk(root) => {
                let (from, to) = (root.join(from), root.join(to));
                blocking(move || disk::rename(&from, &to)).await
            }
            Backend::Bucket(bucket, prefix) => {
                bucket
                    .copy(&bucket::path(prefix, from)?, &bucket::path(prefix, to)?)
                    .await
            }
        };
        outcome.map_err(|error| error.about(self.location.file(to)))
    }

    /// Deletes files, on a disk in the order given. Those already gone are no error.
    pub async fn delete(&self, keys: Vec<String>) -> Result<()> {
        let outcome = match self.backend() {
            _ if keys.is_empty() => Ok(()),
            Backend::Disk(root) => {
                let root = root.to_owned();
                blocking(move || disk::delete(&root, &keys)).await
            }
            Backend::Bucket(bucket, prefix) => {
                bucket
                    .delete(
                        keys.iter()
                            .map(|key| bucket::path(prefix, key))
                            .try_collect()?,
                    )
                    .await
            }
        };
        outcome.map_err(|error| error.about(format!("deleting from {}", self.location)))
    }

    /// Deletes the folder and all in it.
    pub async fn delete_all(&self) -> Result<()> {
        if let Backend::Disk(root) = self.backend() {
            let root = root.to_owned();
            let removed = blocking(move || disk::optional(std::fs::remove_dir_all(root))).await;
            return removed
                .map(drop)
                .map_err(|error| error.about(&self.location));
        }
        let mut pages = self.list(ListRequest::default());
        while let Some(page) = pages.try_next().await? {
            self.delete(
                page.keys()
                    .filter(|key| !key.is_empty() && !key.ends_with('/'))
                    .map(Into::into)
                    .collect(),
            )
            .await?;
        }
        Ok(())
    }

    /// Reads parts of a file as it was listed, or fails as stale. Errors don't name the file.
    pub async fn read_ranges(&self, file: &FileRef, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        match self.backend() {
            Backend::Disk(root) => {
                let (path, file) = (root.join(&file.key), file.clone());
                blocking(move || disk::read_ranges(&path, file.size, file.etag.as_deref(), &ranges))
                    .await
            }
            Backend::Bucket(bucket, prefix) => {
                let path = bucket::path(prefix, &file.key)?;
                future::try_join_all(
                    ranges
                        .into_iter()
                        .map(|range| bucket.read(&path, file, range)),
                )
                .await
            }
        }
    }

    /// Reads whole files as they were listed, each with one request. Errors don't name the file.
    pub async fn read_files(&self, files: &FileList) -> Vec<Result<Bytes>> {
        match self.backend() {
            Backend::Disk(root) => {
                let (root, listed) = (root.to_owned(), files.clone());
                let read =
                    tokio::task::spawn_blocking(move || disk::read_files(&root, &listed)).await;
                read.unwrap_or_else(|error| vec![Err(error.into()); files.len()])
            }
            Backend::Bucket(bucket, prefix) => {
                let read = |file: FileRef| async move {
                    bucket
                        .read(&bucket::path(prefix, &file.key)?, &file, 0..file.size)
                        .await
                };
                future::join_all((0..files.len()).map(|row| read(files.file(row)))).await
            }
        }
    }

    /// Lists in parallel. Each page is sorted, no two overlap, and they arrive in any order.
    pub fn list(&self, request: ListRequest) -> BoxStream<'static, Result<FileList>> {
        let pages = match self.backend() {
            Backend::Disk(root) => listing::walk(root.into(), request),
            Backend::Bucket(bucket, prefix) => {
                listing::list_ranges(Arc::clone(bucket), prefix.into(), request)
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

    /// The names of the folders directly inside.
    pub async fn subfolders(&self) -> Result<Vec<String>> {
        let names = match self.backend() {
            Backend::Disk(root) => {
                let root = root.to_owned();
                blocking(move || listing::subfolders_on_disk(&root)).await
            }
            Backend::Bucket(bucket, prefix) => listing::subfolders_in_bucket(bucket, prefix).await,
        };
        names.map_err(|error| error.about(format!("listing {}", self.location)))
    }

    /// Whether a local folder is absent. A prefix in a bucket never is.
    pub fn is_missing(&self) -> bool {
        matches!(self.backend(), Backend::Disk(root) if !root.is_dir())
    }

    /// Whether a local file is known to exist.
    pub fn exists_on_disk(&self, key: &str) -> bool {
        matches!(self.backend(), Backend::Disk(root) if root.join(key).exists())
    }

    /// On a disk, shows other processes that the folder is in use, for as long as the result is kept.
    pub fn lock(&self) -> Option<std::fs::File> {
        if let Backend::Disk(root) = self.backend() {
            disk::lock(root)
        } else {
            None
        }
    }

    /// `None` where there are no locks to tell.
    pub fn is_locked(&self) -> Option<bool> {
        if let Backend::Disk(root) = self.backend() {
            disk::is_locked(root)
        } else {
            None
        }
    }

    /// Whether the location names a file where a folder belongs.
    pub async fn is_file(&self) -> Result<bool> {
        match self.backend() {
            Backend::Disk(root) => Ok(root.is_file()),
            Backend::Bucket(_, "") => Ok(false),
            Backend::Bucket(bucket, prefix) => {
                let found = bucket
                    .store
                    .head(&bucket::path("", prefix.trim_end_matches('/'))?)
                    .await;
                Ok(found.is_ok_and(|meta| meta.size > 0))
            }
        }
    }

    /// Whether a listed key can be read and deleted.
    pub fn is_addressable(&self, key: &str) -> bool {
        match self.backend() {
            Backend::Disk(_) => true,
            Backend::Bucket(_, prefix) => bucket::path(prefix, key).is_ok(),
        }
    }

    /// The symbolic link, if any, through which a key is reached.
    pub fn link_above<'k>(&self, key: &'k str) -> Option<&'k str> {
        match self.backend() {
            Backend::Disk(root) => disk::link_above(root, key),
            Backend::Bucket(..) => None,
        }
    }
}
