//! Copies a file within a bucket, and returns only once the target is whole.
//!
//! A reply that confirms the copy is enough. Otherwise the target is polled, and the copy is made
//! again if it failed. A registered store's replies can't be seen, so its copies are always polled.

use std::time::Duration;

use mct_common::error::{Result, bail};
use mct_common::store_error::{Reply, ReplyCode, is_unsupported};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::time::Instant;

use super::client::CopyTarget;
use super::{Bucket, pause};
use crate::upload::PART_BYTES;

const MAX_ATTEMPTS: u32 = 3;
/// Other writers of the table wait as long for this one before they roll it back.
const MAX_PENDING: Duration = Duration::from_secs(600);

enum CopyOutcome {
    Complete,
    /// The text completes the sentence "the store's copy of the file ...".
    Failed(String),
}

impl Bucket {
    /// No other writer may use the key `to`, so a file there of the source's size is this copy.
    pub async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let mut attempt = 1;
        loop {
            match self.request_copy(from, to).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if is_unsupported(&error) => return self.copy_bytes(from, to).await,
                Err(error) => match Reply::of(&error).code {
                    // The request was sent again, and met its own copy.
                    Some(ReplyCode::CopyPending) => {}
                    Some(ReplyCode::TooLarge) => return self.copy_bytes(from, to).await,
                    _ => return Err(error.into()),
                },
            }
            match self.poll_copy(from, to).await? {
                CopyOutcome::Complete => return Ok(()),
                CopyOutcome::Failed(how) if attempt == MAX_ATTEMPTS => {
                    bail!(Storage, "the store's copy of the file {how}")
                }
                CopyOutcome::Failed(_) => pause(attempt).await,
            }
            attempt += 1;
        }
    }

    /// Returns whether the reply confirms that the copy is complete.
    async fn request_copy(&self, from: &Path, to: &Path) -> object_store::Result<bool> {
        match &self.client {
            Some(client) => client.copy(from, to).await,
            None => self.store.copy(from, to).await.map(|()| false),
        }
    }

    async fn copy_target(&self, path: &Path) -> object_store::Result<CopyTarget> {
        match &self.client {
            Some(client) => client.copy_target(path).await,
            None => Ok(CopyTarget {
                size: self.store.head(path).await?.size,
                status: None,
            }),
        }
    }

    async fn poll_copy(&self, from: &Path, to: &Path) -> Result<CopyOutcome> {
        let size = self.store.head(from).await?.size;
        let deadline = Instant::now() + MAX_PENDING;
        let mut polls = 0;
        while Instant::now() < deadline {
            let target = match self.copy_target(to).await {
                Ok(target) => target,
                Err(object_store::Error::NotFound { .. }) => {
                    return Ok(CopyOutcome::Failed("never appeared".into()));
                }
                Err(error) => return Err(error.into()),
            };
            match target.status.as_deref() {
                None | Some("success") if target.size == size => return Ok(CopyOutcome::Complete),
                Some("pending") => {}
                // Through a registered store, a short target is all that shows of a pending copy.
                None if self.client.is_none() => {}
                None | Some("success") => {
                    let how = format!("has {} of {size} bytes", target.size);
                    return Ok(CopyOutcome::Failed(how));
                }
                Some(status) => return Ok(CopyOutcome::Failed(format!("ended as '{status}'"))),
            }
            pause(polls).await;
            polls += 1;
        }
        bail!(
            Storage,
            "the store's copy of the file is not done after {} seconds",
            MAX_PENDING.as_secs()
        )
    }

    /// Copies through this process, where the store can't copy at all or not so large a file.
    /// `object_store` has no way to ask for a copy of a range.
    async fn copy_bytes(&self, from: &Path, to: &Path) -> Result<()> {
        let size = self.store.head(from).await?.size;
        if size < PART_BYTES as u64 {
            let content = self.store.get(from).await?.bytes().await?;
            self.store.put(to, content.into()).await?;
            return Ok(());
        }
        let mut upload = self.store.put_multipart(to).await?;
        let outcome = self.copy_parts(from, size, upload.as_mut()).await;
        if outcome.is_err() {
            _ = upload.abort().await;
        }
        outcome
    }

    async fn copy_parts(
        &self,
        from: &Path,
        size: u64,
        upload: &mut dyn MultipartUpload,
    ) -> Result<()> {
        for start in (0..size).step_by(PART_BYTES) {
            let end = size.min(start + PART_BYTES as u64);
            let part = self.store.get_range(from, start..end).await?;
            upload.put_part(part.into()).await?;
        }
        upload.complete().await?;
        Ok(())
    }
}
