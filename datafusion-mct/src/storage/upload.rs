//! A file that is written in parts.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::disk;
use super::folder::blocking;
use crate::error::{Error, Result};

pub(crate) struct Upload {
    name: String,
    target: Target,
    written: u64,
}

enum Target {
    /// Opened for each part, so that many uploads hold no descriptors.
    Disk(PathBuf),
    Bucket(Box<BufWriter>),
}

impl Upload {
    pub(super) fn on_disk(name: String, path: PathBuf) -> Self {
        Self { name, target: Target::Disk(path), written: 0 }
    }

    pub(super) fn in_bucket(name: String, store: Arc<dyn ObjectStore>, path: object_store::path::Path) -> Self {
        Self { name, target: Target::Bucket(Box::new(BufWriter::new(store, path).with_max_concurrency(2))), written: 0 }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub async fn write(&mut self, part: Vec<u8>) -> Result<()> {
        if part.is_empty() { Ok(()) } else { self.append(part, false).await }
    }

    /// Writes the last part, makes the file durable, and returns its size.
    pub async fn finish(mut self, part: Vec<u8>) -> Result<u64> {
        self.append(part, true).await?;
        Ok(self.written)
    }

    async fn append(&mut self, part: Vec<u8>, last: bool) -> Result<()> {
        let first = self.written == 0;
        self.written += part.len() as u64;
        let outcome = match &mut self.target {
            Target::Disk(path) => {
                let path = path.clone();
                blocking(move || {
                    let folder = path.parent().unwrap_or(&path);
                    if first {
                        disk::make_folder(folder)?;
                    }
                    let mut file =
                        if first { File::create_new(&path)? } else { OpenOptions::new().append(true).open(&path)? };
                    file.write_all(&part)?;
                    if last { file.sync_all().and_then(|()| disk::sync_folder(folder)) } else { Ok(()) }
                })
                .await
            }
            Target::Bucket(writer) => match writer.put(Bytes::from(part)).await {
                Ok(()) if last => writer.shutdown().await.map_err(Error::from),
                other => other.map_err(Error::from),
            },
        };
        outcome.map_err(|error| error.about(&self.name))
    }
}
