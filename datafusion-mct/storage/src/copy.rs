//! Copies a file within a bucket, and returns only once the target is whole.
//!
//! A reply that confirms the copy is enough. Otherwise the target is watched, and the copy made again if it
//! came to nothing. The replies of an application's own client can't be seen, so its copies are always watched.

use std::fmt;
use std::time::Duration;

use mct_common::error::{Result, bail};
use mct_common::store_error::{find_cause, has_code};
use object_store::path::Path;
use object_store::{GetOptions, MultipartUpload, ObjectStoreExt};
use tokio::time::Instant;

use super::bucket::{Bucket, pause};
use super::http::HeaderCapture;
use super::upload::PART_BYTES;

pub(super) const COPY_STATUS: &str = "x-ms-copy-status";

const MAX_ATTEMPTS: u32 = 3;
/// Other writers of the table wait as long for this one before they roll it back.
const MAX_PENDING: Duration = Duration::from_secs(600);
/// What OSS answers to a source of over 1 GB, and S3 to one of over 5 GB.
const TOO_LARGE_CODES: [&str; 2] = ["EntityTooLarge", "InvalidRequest"];

/// The store accepted a copy and did not say that it is done.
#[derive(Debug)]
pub(super) struct Unconfirmed;

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the store did not confirm the copy")
    }
}

impl std::error::Error for Unconfirmed {}

enum Ending {
    Whole,
    Failed(String),
}

impl Bucket {
    /// No other writer may use the key `to`, so a file there of the source's size is this copy.
    pub async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let mut attempt = 1;
        loop {
            match self.store.copy(from, to).await {
                Ok(()) if self.pages.is_some() => return Ok(()),
                Ok(()) => {}
                Err(error) if find_cause::<Unconfirmed>(&error).is_some() => {}
                // The request was sent again, and met its own copy.
                Err(error) if has_code(&error, &["PendingCopyOperation"]) => {}
                Err(error) if has_code(&error, &TOO_LARGE_CODES) => {
                    return self.copy_in_parts(from, to).await;
                }
                Err(error) => return Err(error.into()),
            }
            match self.watch_copy(from, to).await? {
                Ending::Whole => return Ok(()),
                Ending::Failed(why) if attempt == MAX_ATTEMPTS => {
                    bail!(Storage, "the store's copy of the file {why}")
                }
                Ending::Failed(_) => pause(attempt).await,
            }
            attempt += 1;
        }
    }

    async fn watch_copy(&self, from: &Path, to: &Path) -> Result<Ending> {
        let size = self.store.head(from).await?.size;
        let deadline = Instant::now() + MAX_PENDING;
        let mut polls = 0;
        while Instant::now() < deadline {
            let headers = HeaderCapture::default();
            let mut options = GetOptions {
                head: true,
                ..GetOptions::default()
            };
            options.extensions.insert(headers.clone());
            let copied = match self.store.get_opts(to, options).await {
                Ok(found) => found.meta.size,
                Err(object_store::Error::NotFound { .. }) => {
                    return Ok(Ending::Failed("never appeared".into()));
                }
                Err(error) => return Err(error.into()),
            };
            match headers.get(COPY_STATUS).as_deref() {
                None | Some("success") if copied == size => return Ok(Ending::Whole),
                Some("pending") => {}
                // Through an application's client, a short target is all that shows of a pending copy.
                None if self.pages.is_none() => {}
                None | Some("success") => {
                    return Ok(Ending::Failed(format!("has {copied} of {size} bytes")));
                }
                Some(status) => return Ok(Ending::Failed(format!("ended as '{status}'"))),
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

    /// `object_store` can't ask for a copy of a range, so the bytes pass through this process.
    async fn copy_in_parts(&self, from: &Path, to: &Path) -> Result<()> {
        let size = self.store.head(from).await?.size;
        let mut upload = self.store.put_multipart(to).await?;
        let copied = async {
            for start in (0..size).step_by(PART_BYTES) {
                let part = self
                    .store
                    .get_range(from, start..size.min(start + PART_BYTES as u64))
                    .await?;
                upload.put_part(part.into()).await?;
            }
            upload.complete().await
        }
        .await;
        if copied.is_err() {
            _ = upload.abort().await;
        }
        Ok(copied.map(drop)?)
    }
}
