//! Reads and writes on an object store.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use mct_common::error::{Error, Result, bail, error};
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};

use super::failure::{is_undecided_conflict, lost_connection};
use super::file_list::FileRef;
use super::listing::KeyOrder;

/// How often a create-only write is sent again. The pauses add up to several seconds, which outlasts a rival's write.
pub(super) const MAX_RESENDS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);

const AZURE_SCHEMES: [&str; 7] = ["az", "azure", "abfs", "abfss", "adl", "wasb", "wasbs"];

pub(super) struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    /// Present on the clients that we build, whose list responses we parse ourselves.
    pub pages: Option<Arc<dyn PaginatedListStore>>,
    /// On our Azure client, it is unset until a page has shown which kind of account this is.
    pub order: OnceLock<KeyOrder>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

/// `Path::from` would percent-encode the key, and `parse` would quietly drop an outer slash.
pub(super) fn path(prefix: &str, key: &str) -> Result<Path> {
    let full = format!("{prefix}{key}");
    let parsed = Path::parse(&full).ok().filter(|path| path.as_ref() == full);
    parsed.ok_or_else(|| {
        error!(
            BadData,
            "the key can't be read: it has an empty, `.` or `..` segment or a control character"
        )
    })
}

/// Waits before something is tried again: longer each time, and by chance, so that rivals draw apart.
pub(super) async fn pause(attempt: u32) {
    let longest = FIRST_PAUSE
        .saturating_mul(2_u32.saturating_pow(attempt))
        .min(MAX_PAUSE);
    tokio::time::sleep(longest.mul_f64(rand::random_range(0.5..1.0))).await;
}

pub(super) fn ignores_create_only() -> Error {
    error!(
        Invalid,
        "the store ignores create-only writes, so two writers could overwrite each other's commits. \
         On OSS, use a bucket that has never had versioning turned on"
    )
}

impl Bucket {
    /// A store that the application registered under this scheme.
    pub fn registered(store: Arc<dyn ObjectStore>, scheme: &str) -> Self {
        let is_azure =
            AZURE_SCHEMES.contains(&scheme) || store.to_string().contains("MicrosoftAzure");
        let order = if is_azure {
            KeyOrder::Either
        } else {
            KeyOrder::Bytes
        };
        Self {
            store,
            pages: None,
            order: OnceLock::from(order),
        }
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.store.get(path).await {
            Ok(found) => Ok(Some(found.bytes().await?)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the file as it was listed, or fails as stale.
    pub async fn read(&self, path: &Path, file: &FileRef, range: Range<u64>) -> Result<Bytes> {
        let whole = range == (0..file.size);
        let expected = range.end - range.start;
        let options = GetOptions {
            if_match: file.etag.clone(),
            range: (!whole).then(|| range.into()),
            ..GetOptions::default()
        };
        let found = match self.store.get_opts(path, options).await {
            Ok(found) => found,
            Err(object_store::Error::NotFound { .. }) => bail!(Stale, "the file is gone"),
            Err(object_store::Error::Precondition { .. }) => bail!(Stale, "the file has changed"),
            Err(error) => return Err(error.into()),
        };
        // Not every store that speaks S3 honours If-Match.
        let differ = |(a, b): (&String, &String)| {
            !a.trim_matches('"')
                .eq_ignore_ascii_case(b.trim_matches('"'))
        };
        if found.meta.size != file.size
            || file
                .etag
                .as_ref()
                .zip(found.meta.e_tag.as_ref())
                .is_some_and(differ)
        {
            bail!(Stale, "the file has changed");
        }
        let bytes = found.bytes().await?;
        if bytes.len() as u64 != expected {
            bail!(
                Storage,
                "the store sent {} of {expected} bytes",
                bytes.len()
            );
        }
        Ok(bytes)
    }

    /// Whether the key was free. A write that took effect and was sent again finds it taken.
    ///
    /// MinIO closes a connection after refusing such a write, and the client doesn't resend one that meets a closed connection.
    pub async fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        let mut resends = 0;
        loop {
            let Err(error) = self
                .store
                .put_opts(path, content.clone().into(), PutMode::Create.into())
                .await
            else {
                return Ok(true);
            };
            let is_undecided = is_undecided_conflict(&error) || lost_connection(&error);
            match error {
                _ if is_undecided && resends < MAX_RESENDS => pause(resends).await,
                object_store::Error::AlreadyExists { .. } if !is_undecided => return Ok(false),
                _ => return Err(error.into()),
            }
            resends += 1;
        }
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self
            .store
            .delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
