//! One interface to a folder, on a disk or in a bucket. Keys are relative to the folder.
//!
//! This file opens folders and answers questions about them. `read`, `write` and `create` do I/O.

mod create;
mod read;
mod write;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use mct_common::error::{Error, ErrorKind, Result};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path as StorePath;

use crate::bucket::{self, Bucket};
use crate::cost::ReadCost;
use crate::disk;
use crate::etag::EtagKind;
use crate::location::Location;

/// An open folder. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Folder {
    location: Arc<Location>,
    backend: Backend,
}

#[derive(Debug, Clone)]
enum Backend {
    Disk(Arc<Path>),
    /// A store and a prefix in it, which is empty or ends with `/`. A local path has this backend
    /// too if the application has replaced the `file://` store.
    Bucket(Arc<Bucket>, Arc<str>),
}

/// Runs file system calls off the async threads.
async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T>
where
    T: Send + 'static,
    E: Into<Error> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await?.map_err(Into::into)
}

impl Folder {
    pub(crate) fn on_disk(path: &Path) -> Self {
        Self {
            location: Arc::new(Location::Disk(path.into())),
            backend: Backend::Disk(path.into()),
        }
    }

    pub(crate) fn in_bucket(location: &Location, bucket: Arc<Bucket>, prefix: &str) -> Self {
        Self {
            location: Arc::new(location.clone()),
            backend: Backend::Bucket(bucket, prefix.into()),
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The folder at a relative path below this one. An empty path gives this folder.
    pub fn child(&self, name: &str) -> Self {
        let name = name.trim_end_matches('/');
        if name.is_empty() {
            return self.clone();
        }
        match &self.backend {
            Backend::Disk(root) => Self::on_disk(&root.join(name)),
            Backend::Bucket(bucket, prefix) => Self {
                location: Arc::new(self.location.child(name)),
                backend: Backend::Bucket(Arc::clone(bucket), format!("{prefix}{name}/").into()),
            },
        }
    }

    /// The store and the folder's path in it, for DataFusion's own readers.
    pub fn object_store(&self) -> Result<(Arc<dyn ObjectStore>, StorePath)> {
        match &self.backend {
            Backend::Disk(root) => {
                let path = StorePath::from_absolute_path(root)
                    .map_err(|cause| Error::wrap(ErrorKind::Invalid, cause))?;
                Ok((Arc::new(LocalFileSystem::new()), path))
            }
            Backend::Bucket(bucket, prefix) => {
                Ok((Arc::clone(&bucket.store), bucket::folder_path(prefix)?))
            }
        }
    }

    /// What reads from this folder cost.
    pub fn cost(&self) -> ReadCost {
        self.location.cost()
    }

    /// How to read the ETags in this folder's listings.
    pub fn etag_kind(&self) -> EtagKind {
        match self.backend {
            Backend::Disk(_) => EtagKind::FileTimes,
            Backend::Bucket(..) => EtagKind::Opaque,
        }
    }

    /// Whether [`ListRequest::cuts`](crate::ListRequest::cuts) make a listing faster.
    pub fn lists_by_range(&self) -> bool {
        match &self.backend {
            Backend::Disk(_) => false,
            Backend::Bucket(bucket, _) => bucket.lists_in_order(),
        }
    }

    /// Whether [`Self::publish`] takes the same short time for a file of any size.
    pub fn publishes_by_rename(&self) -> bool {
        self.disk_root().is_some()
    }

    /// Whether files' modification times come from this machine's clock.
    pub fn uses_local_clock(&self) -> bool {
        matches!(*self.location, Location::Disk(_))
    }

    /// `None` unless this crate reads the disk directly.
    fn disk_root(&self) -> Option<&Path> {
        match &self.backend {
            Backend::Disk(root) => Some(root),
            Backend::Bucket(..) => None,
        }
    }

    /// Whether a folder on a disk is absent. A prefix in a bucket never is.
    pub fn is_missing(&self) -> bool {
        self.disk_root().is_some_and(|root| !root.is_dir())
    }

    /// Whether a file is known to exist without a request, which is never so in a bucket.
    pub(crate) fn exists_on_disk(&self, key: &str) -> bool {
        self.disk_root().is_some_and(|root| root.join(key).exists())
    }

    /// On a disk, shows other processes that the folder is in use while the result is kept.
    pub fn lock(&self) -> Option<File> {
        disk::lock(self.disk_root()?)
    }

    /// Whether some process holds [`Self::lock`]. `None` where there are no locks.
    pub fn is_locked(&self) -> Option<bool> {
        disk::is_locked(self.disk_root()?)
    }

    /// The symbolic link, if any, through which a key is reached.
    pub fn link_above<'k>(&self, key: &'k str) -> Option<&'k str> {
        disk::link_above(self.disk_root()?, key)
    }

    /// Whether a listed key can be read and deleted. A bucket may list keys such as `a//b`,
    /// which `object_store` has no path for.
    pub fn is_addressable(&self, key: &str) -> bool {
        match &self.backend {
            Backend::Disk(_) => true,
            Backend::Bucket(_, prefix) => bucket::path(prefix, key).is_ok(),
        }
    }

    /// Makes an error name the file that it is about.
    fn about_file<T>(&self, key: &str, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| error.about(self.location.file(key)))
    }
}
