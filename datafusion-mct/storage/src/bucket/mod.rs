//! Reads and writes on an object store, whether the application registered it or we built it.

mod client;
mod copy;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
pub(crate) use client::{CloudClient, ListPageRequest};
#[cfg(feature = "clouds")]
pub(crate) use client::{CopyTarget, ListResponse};
use futures::{StreamExt, stream};
use mct_common::error::{Error, Result, bail, error};
use mct_common::store_error::{Reply, ReplyCode, is_unsupported};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use crate::cloud::lost_connection;
use crate::file_list::FileRef;
use crate::listing::KeyOrder;

/// How often a create-only write is sent again. The pauses add up to several seconds, which
/// outlasts another writer's attempt at the same key.
pub(crate) const MAX_RESENDS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// An object store, with what is known of how it lists.
pub(crate) struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    /// Present if we built the store.
    pub client: Option<Arc<dyn CloudClient>>,
    /// Unset on a registered store that promises no order. On our Azure client it is unset until
    /// a page has shown which kind of account this is.
    pub order: OnceLock<KeyOrder>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

impl Bucket {
    /// Wraps a store that the application registered.
    pub fn registered(store: Arc<dyn ObjectStore>) -> Self {
        let order = match KeyOrder::of_registered(store.as_ref()) {
            Some(order) => OnceLock::from(order),
            None => OnceLock::new(),
        };
        Self {
            store,
            client: None,
            order,
        }
    }

    /// Whether a listing may stop at the first key beyond its range.
    pub fn lists_in_order(&self) -> bool {
        self.client.is_some() || self.order.get().is_some()
    }

    /// `None` if there is no such file.
    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.store.get(path).await {
            Ok(found) => Ok(Some(found.bytes().await?)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// `None` if there is no such file.
    pub async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.store.head(path).await {
            Ok(meta) => Ok(Some(meta)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads part of a file as it was listed, or fails as stale.
    pub async fn read(&self, path: &Path, file: &FileRef, range: Range<u64>) -> Result<Bytes> {
        let expected = range.end - range.start;
        let found = match self.get_if_match(path, file, range).await {
            Ok(found) => found,
            Err(object_store::Error::NotFound { .. }) => bail!(Stale, "the file is gone"),
            Err(object_store::Error::Precondition { .. }) => bail!(Stale, "the file has changed"),
            Err(error) => return Err(error.into()),
        };
        // Not every store honours If-Match.
        if has_changed(file, &found.meta) {
            bail!(Stale, "the file has changed");
        }
        let bytes = found.bytes().await?;
        let received = bytes.len() as u64;
        if received != expected {
            bail!(Storage, "the store sent {received} of {expected} bytes");
        }
        Ok(bytes)
    }

    /// Makes the read conditional on the file's ETag, where the store can check that.
    async fn get_if_match(
        &self,
        path: &Path,
        file: &FileRef,
        range: Range<u64>,
    ) -> object_store::Result<GetResult> {
        let is_whole = range == (0..file.size);
        let options = |if_match| GetOptions {
            if_match,
            range: (!is_whole).then(|| range.clone().into()),
            ..GetOptions::default()
        };
        // In HTTP, a weak ETag never satisfies If-Match.
        let etag = file.etag.clone().filter(|etag| !etag.starts_with(WEAK));
        let is_conditional = etag.is_some();
        match self.store.get_opts(path, options(etag)).await {
            Err(error) if is_conditional && is_unsupported(&error) => {
                self.store.get_opts(path, options(None)).await
            }
            outcome => outcome,
        }
    }

    /// Writes a file unless its key is taken, and returns whether the key was free.
    /// A write that took effect and was sent again finds it taken.
    pub async fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        let mut resends = 0;
        loop {
            let put = self
                .store
                .put_opts(path, content.clone().into(), PutMode::Create.into());
            let Err(error) = put.await else {
                return Ok(true);
            };
            if is_unsupported(&error) {
                return Err(lacks_create_only());
            }
            if !is_undecided(&error) {
                return match error {
                    object_store::Error::AlreadyExists { .. } => Ok(false),
                    other => Err(other.into()),
                };
            }
            if resends == MAX_RESENDS {
                return Err(error.into());
            }
            pause(resends).await;
            resends += 1;
        }
    }

    /// Files that are already gone are no error.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let paths = stream::iter(paths).map(Ok).boxed();
        let mut outcomes = self.store.delete_stream(paths);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// The start of a weak ETag.
const WEAK: &str = "W/";

/// Without an ETag on both sides, only the size can show a change.
fn has_changed(listed: &FileRef, found: &ObjectMeta) -> bool {
    // One store's listings and headers can differ in their quotes and letter case.
    fn bare(etag: &str) -> &str {
        etag.trim_start_matches(WEAK).trim_matches('"')
    }
    let has_other_etag = match (&listed.etag, &found.e_tag) {
        (Some(listed), Some(found)) => !bare(listed).eq_ignore_ascii_case(bare(found)),
        _ => false,
    };
    has_other_etag || found.size != listed.size
}

/// Whether a create-only write failed without showing if its key is taken.
///
/// S3 answers 409 `ConditionalRequestConflict` while another write to the key is under way. MinIO
/// closes the connection after a refusal, and the client doesn't resend a write that meets that.
fn is_undecided(error: &object_store::Error) -> bool {
    if let object_store::Error::AlreadyExists { .. } = error {
        let reply = Reply::of(error);
        return reply.is_conflict && reply.code != Some(ReplyCode::AlreadyExists);
    }
    lost_connection(error)
}

/// The store's path for a key below a prefix.
///
/// `Path::from` would percent-encode the key, and `Path::parse` alone would drop an outer slash.
pub(crate) fn path(prefix: &str, key: &str) -> Result<Path> {
    let full = format!("{prefix}{key}");
    match Path::parse(&full) {
        Ok(path) if path.as_ref() == full => Ok(path),
        _ => bail!(
            BadData,
            "the key can't be read: it has an empty, `.` or `..` segment or a control character"
        ),
    }
}

/// The store's path for a prefix that is empty or ends with `/`.
pub(crate) fn folder_path(prefix: &str) -> Result<Path> {
    path("", prefix.trim_end_matches('/'))
}

/// Exponential backoff, with jitter so that competing writers don't retry in step.
pub(crate) async fn pause(attempt: u32) {
    let longest = FIRST_PAUSE
        .saturating_mul(2_u32.saturating_pow(attempt))
        .min(MAX_PAUSE);
    tokio::time::sleep(longest.mul_f64(rand::random_range(0.5..1.0))).await;
}

pub(crate) fn ignores_create_only() -> Error {
    error!(
        Invalid,
        "the store ignores create-only writes, so two writers could overwrite each other's \
         commits. On OSS, use a bucket that has never had versioning turned on"
    )
}

fn lacks_create_only() -> Error {
    error!(
        Invalid,
        "the store has no create-only writes (`PutMode::Create`), which every commit needs. \
         Tables in it can be read. Keep caches, and tables that are written to, in another store"
    )
}
