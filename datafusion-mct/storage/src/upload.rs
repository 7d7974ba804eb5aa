//! A file that is written in parts.

use std::fs::{File, OpenOptions};
use std::io::Write;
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

use super::disk;

pub(super) const PART_BYTES: usize = 10 << 20;
const PARTS_IN_FLIGHT: usize = 2;

pub struct Upload {
    name: String,
    /// Away while a part is being written.
    target: Option<Target>,
    written: u64,
}

/// Its hold lasts until nothing more can reach the disk or the store.
enum Target {
    /// Opened for each part, so that many uploads hold no descriptors.
    Disk(PathBuf, TaskGuard),
    Bucket(Box<Object>, TaskGuard),
}

struct Object {
    store: Arc<dyn ObjectStore>,
    path: Path,
    /// What has been written, until that is too much for one request.
    head: PutPayloadMut,
    parts: Option<WriteMultipart>,
}

impl Upload {
    pub(super) fn on_disk(name: String, path: PathBuf, guard: TaskGuard) -> Self {
        Self {
            name,
            target: Some(Target::Disk(path, guard)),
            written: 0,
        }
    }

    pub(super) fn in_bucket(
        name: String,
        store: Arc<dyn ObjectStore>,
        path: Path,
        guard: TaskGuard,
    ) -> Self {
        let object = Box::new(Object {
            store,
            path,
            head: PutPayloadMut::new(),
            parts: None,
        });
        Self {
            name,
            target: Some(Target::Bucket(object, guard)),
            written: 0,
        }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub async fn write(&mut self, part: Vec<u8>) -> Result<()> {
        if part.is_empty() {
            Ok(())
        } else {
            self.append(part, false).await
        }
    }

    /// Writes the last part, makes the file durable, and returns its size.
    pub async fn finish(mut self, part: Vec<u8>) -> Result<u64> {
        self.append(part, true).await?;
        Ok(self.written)
    }

    /// A part that has been begun is written to its end by a task of its own.
    async fn append(&mut self, part: Vec<u8>, last: bool) -> Result<()> {
        let Some(target) = self.target.take() else {
            bail!(Storage, "{}: an earlier write to it failed", self.name)
        };
        let first = self.written == 0;
        self.written += part.len() as u64;
        let writing = match target {
            Target::Disk(path, guard) => tokio::task::spawn_blocking(move || {
                append_on_disk(&path, &part, first, last)?;
                Ok::<_, Error>(Target::Disk(path, guard))
            }),
            Target::Bucket(mut object, guard) => tokio::spawn(async move {
                object.append(part.into(), last, &guard).await?;
                Ok(Target::Bucket(object, guard))
            }),
        };
        self.target = Some(writing.await?.map_err(|error| error.about(&self.name))?);
        Ok(())
    }
}

fn append_on_disk(
    path: &std::path::Path,
    part: &[u8],
    first: bool,
    last: bool,
) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if first {
        disk::make_folder(folder)?;
    }
    let mut file = if first {
        File::create_new(path)?
    } else {
        OpenOptions::new().append(true).open(path)?
    };
    file.write_all(part)?;
    if last {
        file.sync_all().and_then(|()| disk::sync_folder(folder))
    } else {
        Ok(())
    }
}

impl Object {
    async fn append(&mut self, part: Bytes, last: bool, guard: &TaskGuard) -> Result<()> {
        self.head.push(part);
        if self.parts.is_none() && self.head.content_length() >= PART_BYTES {
            let upload = AbortOnDrop {
                upload: Some(self.store.put_multipart(&self.path).await?),
                guard: guard.clone(),
            };
            self.parts = Some(WriteMultipart::new_with_chunk_size(
                Box::new(upload),
                PART_BYTES,
            ));
        }
        if let Some(parts) = &mut self.parts {
            parts.wait_for_capacity(PARTS_IN_FLIGHT).await?;
            std::mem::take(&mut self.head)
                .freeze()
                .into_iter()
                .for_each(|bytes| parts.put(bytes));
        }
        if last {
            match self.parts.take() {
                Some(parts) => parts.finish().await?,
                None => {
                    self.store
                        .put(&self.path, std::mem::take(&mut self.head).freeze())
                        .await?
                }
            };
        }
        Ok(())
    }
}

/// A store keeps, and bills for, the parts of an unfinished upload, and no listing shows them.
#[derive(Debug)]
struct AbortOnDrop {
    /// Gone once it is complete.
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
        self.upload
            .as_mut()
            .ok_or_else(already_complete)?
            .complete()
            .await
            .inspect(|_| self.upload = None)
    }

    /// Left to `drop`, which follows every failure.
    async fn abort(&mut self) -> object_store::Result<()> {
        Ok(())
    }
}

fn already_complete() -> object_store::Error {
    object_store::Error::Generic {
        store: "mct",
        source: "the upload is already complete".into(),
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            self.guard.spawn(async move { upload.abort().await });
        }
    }
}
