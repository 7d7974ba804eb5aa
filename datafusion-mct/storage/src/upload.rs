//! A file that is written in parts, on a disk or in a bucket.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use mct_common::error::{Error, Result, bail};
use mct_common::tasks::TaskGuard;
use object_store::path::Path;
use object_store::{
    MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload, PutPayloadMut, PutResult, UploadPart,
    WriteMultipart,
};

use crate::disk;

/// Above S3's least part, which is 5 MiB. With its 10,000 parts, a file can have about 100 GiB.
pub(crate) const PART_BYTES: usize = 10 << 20;
/// Enough to keep sending while the next part is encoded.
const PARTS_IN_FLIGHT: usize = 2;

/// A file that is being written. Dropping it unfinished aborts a store's multipart upload.
pub struct Upload {
    /// The file's full name, for messages.
    name: String,
    /// It moves into the task that writes a part, and comes back only if that succeeds.
    target: Option<Target>,
    written: u64,
}

/// Each kind holds a guard, so that clean-up waits until nothing more can reach the disk or store.
enum Target {
    Disk(DiskFile),
    Bucket(Box<StoreObject>),
}

impl Upload {
    pub(crate) fn on_disk(name: String, path: PathBuf, guard: TaskGuard) -> Self {
        let file = DiskFile {
            path,
            is_created: false,
            _guard: guard,
        };
        Self::new(name, Target::Disk(file))
    }

    pub(crate) fn in_bucket(
        name: String,
        store: Arc<dyn ObjectStore>,
        path: Path,
        guard: TaskGuard,
    ) -> Self {
        let object = StoreObject {
            store,
            path,
            buffered: PutPayloadMut::new(),
            multipart: None,
            guard,
        };
        Self::new(name, Target::Bucket(Box::new(object)))
    }

    fn new(name: String, target: Target) -> Self {
        Self {
            name,
            target: Some(target),
            written: 0,
        }
    }

    /// The bytes given to it so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Appends bytes to the file.
    pub async fn write(&mut self, part: Vec<u8>) -> Result<()> {
        if part.is_empty() {
            return Ok(());
        }
        self.append(part, Then::KeepOpen).await
    }

    /// Writes the last part, makes the file durable, and returns its size.
    pub async fn finish(mut self, part: Vec<u8>) -> Result<u64> {
        self.append(part, Then::Finish).await?;
        Ok(self.written)
    }

    /// A task of its own writes the part, so that cancelling the caller doesn't cut a request off.
    async fn append(&mut self, part: Vec<u8>, then: Then) -> Result<()> {
        let Some(target) = self.target.take() else {
            bail!(Storage, "{}: an earlier write to it failed", self.name)
        };
        self.written += part.len() as u64;
        let task = match target {
            Target::Disk(mut file) => tokio::task::spawn_blocking(move || {
                file.append(&part, then)?;
                Ok::<_, Error>(Target::Disk(file))
            }),
            Target::Bucket(mut object) => tokio::spawn(async move {
                object.append(part.into()).await?;
                if then == Then::Finish {
                    object.finish().await?;
                }
                Ok(Target::Bucket(object))
            }),
        };
        self.target = Some(task.await?.map_err(|error| error.about(&self.name))?);
        Ok(())
    }
}

/// What follows the writing of a part.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    KeepOpen,
    Finish,
}

/// It is opened again for each part, so that many uploads hold no descriptors.
struct DiskFile {
    path: PathBuf,
    is_created: bool,
    _guard: TaskGuard,
}

impl DiskFile {
    fn append(&mut self, part: &[u8], then: Then) -> io::Result<()> {
        let folder = disk::parent(&self.path);
        let mut file = if self.is_created {
            OpenOptions::new().append(true).open(&self.path)?
        } else {
            disk::make_folder(folder)?;
            File::create_new(&self.path)?
        };
        self.is_created = true;
        file.write_all(part)?;
        if then == Then::Finish {
            file.sync_all()?;
            disk::sync_folder(folder)?;
        }
        Ok(())
    }
}

/// A small file takes one request. A multipart upload starts once there is a whole part.
struct StoreObject {
    store: Arc<dyn ObjectStore>,
    path: Path,
    /// What has been written, until the multipart upload starts.
    buffered: PutPayloadMut,
    multipart: Option<WriteMultipart>,
    guard: TaskGuard,
}

impl StoreObject {
    async fn append(&mut self, part: Bytes) -> Result<()> {
        self.buffered.push(part);
        if self.multipart.is_none() && self.buffered.content_length() >= PART_BYTES {
            let upload = Box::new(AbortOnDrop {
                upload: Some(self.store.put_multipart(&self.path).await?),
                guard: self.guard.clone(),
            });
            self.multipart = Some(WriteMultipart::new_with_chunk_size(upload, PART_BYTES));
        }
        if let Some(multipart) = &mut self.multipart {
            multipart.wait_for_capacity(PARTS_IN_FLIGHT).await?;
            for bytes in std::mem::take(&mut self.buffered).freeze() {
                multipart.put(bytes);
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        if let Some(multipart) = self.multipart.take() {
            multipart.finish().await?;
        } else {
            let content = std::mem::take(&mut self.buffered).freeze();
            self.store.put(&self.path, content).await?;
        }
        Ok(())
    }
}

/// A store keeps, and bills for, the parts of an unfinished upload, and no listing shows them.
#[derive(Debug)]
struct AbortOnDrop {
    /// `None` once it is complete.
    upload: Option<Box<dyn MultipartUpload>>,
    guard: TaskGuard,
}

#[async_trait]
impl MultipartUpload for AbortOnDrop {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        match &mut self.upload {
            Some(upload) => upload.put_part(data),
            None => Box::pin(std::future::ready(Err(already_complete()))),
        }
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let upload = self.upload.as_mut().ok_or_else(already_complete)?;
        let result = upload.complete().await?;
        self.upload = None;
        Ok(result)
    }

    /// Leaves the work to `drop`, which follows every failure.
    async fn abort(&mut self) -> object_store::Result<()> {
        Ok(())
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            self.guard.spawn(async move { upload.abort().await });
        }
    }
}

fn already_complete() -> object_store::Error {
    object_store::Error::Generic {
        store: "mct",
        source: "the upload is already complete".into(),
    }
}
