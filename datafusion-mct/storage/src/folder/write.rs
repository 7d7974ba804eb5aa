//! Writes, publishes and deletes a folder's files.

use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use itertools::Itertools;
use mct_common::error::{Error, Result};
use mct_common::tasks::TaskGuard;
use object_store::ObjectStoreExt;

use super::{Backend, Folder, blocking};
use crate::listing::ListRequest;
use crate::upload::Upload;
use crate::{bucket, disk};

impl Folder {
    /// Replaces a file whole or not at all.
    pub async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        let outcome = match &self.backend {
            Backend::Disk(root) => {
                let path = root.join(key);
                blocking(move || disk::replace(&path, &content)).await
            }
            Backend::Bucket(bucket, prefix) => {
                let path = bucket::path(prefix, key)?;
                let outcome = bucket.store.put(&path, content.into()).await;
                outcome.map(drop).map_err(Error::from)
            }
        };
        self.about_file(key, outcome)
    }

    /// Starts a file that is written in parts. Nothing may refer to it until it is finished.
    pub fn upload(&self, key: &str, guard: TaskGuard) -> Result<Upload> {
        let name = self.location.file(key);
        match &self.backend {
            Backend::Disk(root) => Ok(Upload::on_disk(name, root.join(key), guard)),
            Backend::Bucket(bucket, prefix) => {
                let store = Arc::clone(&bucket.store);
                let path = bucket::path(prefix, key)?;
                Ok(Upload::in_bucket(name, store, path, guard))
            }
        }
    }

    /// Makes a finished file appear, whole, under a key that no other writer uses.
    /// The file may remain under its first key too.
    pub async fn publish(&self, from: &str, to: &str) -> Result<()> {
        let outcome = match &self.backend {
            Backend::Disk(root) => {
                let source = root.join(from);
                let target = root.join(to);
                blocking(move || disk::rename(&source, &target)).await
            }
            Backend::Bucket(bucket, prefix) => {
                let source = bucket::path(prefix, from)?;
                let target = bucket::path(prefix, to)?;
                bucket.copy(&source, &target).await
            }
        };
        self.about_file(to, outcome)
    }

    /// Deletes files, on a disk in the order given. Those already gone are no error.
    pub async fn delete(&self, keys: Vec<String>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let outcome = match &self.backend {
            Backend::Disk(root) => {
                let root = Arc::clone(root);
                blocking(move || disk::delete(&root, &keys)).await
            }
            Backend::Bucket(bucket, prefix) => {
                let paths = keys.iter().map(|key| bucket::path(prefix, key));
                bucket.delete(paths.try_collect()?).await
            }
        };
        outcome.map_err(|error| error.about(format!("deleting from {}", self.location)))
    }

    /// Deletes the folder and all in it.
    pub async fn delete_all(&self) -> Result<()> {
        if let Backend::Disk(root) = &self.backend {
            let root = Arc::clone(root);
            return match blocking(move || disk::optional(fs::remove_dir_all(root))).await {
                Ok(_) => Ok(()),
                Err(error) => Err(error.about(&self.location)),
            };
        }
        let mut pages = self.list(ListRequest::default());
        while let Some(page) = pages.try_next().await? {
            // Some tools mark folders with keys that end in a slash, and those have no path.
            let files = page
                .keys()
                .filter(|key| !key.is_empty() && !key.ends_with('/'));
            self.delete(files.map(String::from).collect()).await?;
        }
        Ok(())
    }
}
