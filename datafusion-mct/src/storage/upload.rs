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
use crate::error::{Result, bail};
use crate::pending::Hold;

pub(crate) struct Upload {
    name: String,
    /// Away while a part is being written.
    target: Option<Target>,
    written: u64,
}

struct Target {
    place: Place,
    /// Lasts until nothing more can reach the disk or the store.
    hold: Hold,
}

enum Place {
    /// Opened for each part, so that many uploads hold no descriptors.
    Disk(PathBuf),
    /// Empty once the last part has been handed over.
    Bucket(Option<Box<BufWriter>>),
}

impl Upload {
    pub(super) fn on_disk(name: String, path: PathBuf, hold: Hold) -> Self {
        Self { name, target: Some(Target { place: Place::Disk(path), hold }), written: 0 }
    }

    pub(super) fn in_bucket(
        name: String,
        store: Arc<dyn ObjectStore>,
        path: object_store::path::Path,
        hold: Hold,
    ) -> Self {
        let place = Place::Bucket(Some(Box::new(BufWriter::new(store, path).with_max_concurrency(2))));
        Self { name, target: Some(Target { place, hold }), written: 0 }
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

    /// A part that has been begun is written to its end by a task of its own.
    async fn append(&mut self, part: Vec<u8>, last: bool) -> Result<()> {
        let Some(mut target) = self.target.take() else {
            bail!(Storage, "{}: an earlier write to it failed", self.name)
        };
        let first = self.written == 0;
        self.written += part.len() as u64;
        let writing = tokio::spawn(async move { target.append(part, first, last).await.map(|()| target) });
        self.target = Some(writing.await?.map_err(|error| error.about(&self.name))?);
        Ok(())
    }
}

impl Target {
    async fn append(&mut self, part: Vec<u8>, first: bool, last: bool) -> Result<()> {
        match &mut self.place {
            Place::Disk(path) => {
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
            Place::Bucket(open) => {
                if let Some(writer) = open {
                    writer.put(Bytes::from(part)).await?;
                }
                if let Some(mut writer) = open.take_if(|_| last) {
                    writer.shutdown().await?;
                }
                Ok(())
            }
        }
    }
}

impl Drop for Target {
    /// A store keeps, and bills for, the parts of an unfinished upload, and no listing shows them.
    fn drop(&mut self) {
        if let Place::Bucket(open) = &mut self.place
            && let Some(mut writer) = open.take()
        {
            self.hold.in_background(async move { writer.abort().await });
        }
    }
}
