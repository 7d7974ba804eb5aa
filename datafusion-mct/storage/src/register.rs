//! A value that many processes read and replace, built on create-only writes alone.
//!
//! Each revision is a new file, so of two writers that start from one revision exactly one wins.
//! That needs no `If-Match` on writes, which disks and OSS lack.

use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use mct_common::error::Result;

use super::folder::Folder;
use super::listing::ListRequest;

/// A writer would have to stall this long, between reading and writing, to reuse a pruned revision's name.
const KEEP_REPLACED: TimeDelta = TimeDelta::days(1);

#[derive(Debug, Clone)]
pub struct Register {
    folder: Folder,
}

#[derive(Debug, Clone, Default)]
pub struct Revision {
    /// Counts from 1; 0 means that nothing was ever written.
    pub number: u64,
    pub content: Bytes,
    /// The files of revisions that were replaced long ago.
    prunable: Vec<String>,
}

impl Register {
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    fn file_name(number: u64) -> String {
        format!("{number:012}.json")
    }

    /// The revision that a file in a register's folder holds.
    pub fn number_of(file_name: &str) -> Option<u64> {
        file_name.strip_suffix(".json")?.parse().ok()
    }

    pub async fn read(&self) -> Result<Revision> {
        loop {
            let pages = self.folder.list_all(ListRequest::default()).await?;
            let rows = pages
                .iter()
                .flat_map(|page| (0..page.len()).map(move |row| (page, row)));
            let files: Vec<_> = rows
                .filter_map(|(page, row)| {
                    Some((Self::number_of(page.key(row))?, page.modified(row)))
                })
                .collect();
            let Some(&(number, _)) = files.last() else {
                return Ok(Revision::default());
            };
            // The store's own times are compared, so this is the real clock.
            let cutoff = (Utc::now() - KEEP_REPLACED).timestamp_micros();
            let replaced = files.windows(2).take_while(|pair| pair[1].1 < cutoff);
            let prunable = replaced.map(|pair| Self::file_name(pair[0].0)).collect();
            if let Some(content) = self.content(number).await? {
                return Ok(Revision {
                    number,
                    content,
                    prunable,
                });
            }
        }
    }

    pub async fn content(&self, number: u64) -> Result<Option<Bytes>> {
        self.folder.get(&Self::file_name(number)).await
    }

    /// Replaces `current`, or returns `None` if another writer has. See [`Folder::create`] on `content`.
    pub async fn replace(&self, current: &Revision, content: Bytes) -> Result<Option<Revision>> {
        let number = current.number + 1;
        if !self
            .folder
            .create(&Self::file_name(number), content.clone())
            .await?
        {
            return Ok(None);
        }
        if let Err(error) = self.folder.delete(current.prunable.clone()).await {
            tracing::debug!("old revisions stay until the next write: {error}");
        }
        Ok(Some(Revision {
            number,
            content,
            prunable: Vec::new(),
        }))
    }
}
