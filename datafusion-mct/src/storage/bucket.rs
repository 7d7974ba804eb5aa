//! Reads and writes on an object store.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};

use super::file_list::FileRef;
use crate::error::{Error, ErrorKind, Result, bail, error};

pub(super) struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    /// Present on the clients that we build, whose list responses we parse ourselves.
    pub pages: Option<Arc<dyn PaginatedListStore>>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

impl From<object_store::Error> for Error {
    fn from(cause: object_store::Error) -> Self {
        use std::error::Error as _;
        let text = cause.to_string();
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        // An error's body can repeat the request's key id and token, so only its code and message are shown.
        let message = match (element("Code"), element("Message")) {
            (Some(code), Some(message)) if message != code => format!("the store answered {code} ({message})"),
            (Some(code), _) => format!("the store answered {code}"),
            _ => match std::iter::successors(cause.source(), |&e| e.source()).last().map(ToString::to_string) {
                Some(root) if !text.contains(&root) => format!("{text}: {root}"),
                _ => text.clone(),
            },
        };
        let refused =
            ["InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied", "ExpiredToken", "AuthenticationFailed"];
        if element("Code").is_some_and(|code| ["InvalidObjectState", "BlobArchived"].contains(&code)) {
            return Self::new(ErrorKind::BadData, message)
                .advise("The file is archived. Restore it first")
                .caused_by(cause);
        }
        let mut error = Self::new(ErrorKind::Storage, message);
        if element("Code").is_some_and(|code| refused.contains(&code)) {
            error = error.advise("Check the credentials and their permissions");
        }
        error.caused_by(cause)
    }
}

/// `Path::from` would percent-encode the key, and `parse` would quietly drop an outer slash.
pub(super) fn path(prefix: &str, key: &str) -> Result<Path> {
    let full = format!("{prefix}{key}");
    let parsed = Path::parse(&full).ok().filter(|path| path.as_ref() == full);
    parsed.ok_or_else(|| {
        error!(BadData, "the key can't be read: it has an empty, `.` or `..` segment or a control character")
    })
}

fn lost_connection(error: &object_store::Error) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(error), |&cause| cause.source());
    let kind = causes.find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind);
    matches!(kind, Some(HttpErrorKind::Interrupted | HttpErrorKind::Unknown))
}

impl Bucket {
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
        let options =
            GetOptions { if_match: file.etag.clone(), range: (!whole).then(|| range.into()), ..GetOptions::default() };
        let found = match self.store.get_opts(path, options).await {
            Ok(found) => found,
            Err(object_store::Error::NotFound { .. }) => bail!(Stale, "the file is gone"),
            Err(object_store::Error::Precondition { .. }) => bail!(Stale, "the file has changed"),
            Err(error) => return Err(error.into()),
        };
        // Not every store that speaks S3 honours If-Match.
        let differ = |(a, b): (&String, &String)| !a.trim_matches('"').eq_ignore_ascii_case(b.trim_matches('"'));
        if found.meta.size != file.size || file.etag.as_ref().zip(found.meta.e_tag.as_ref()).is_some_and(differ) {
            bail!(Stale, "the file has changed");
        }
        let bytes = found.bytes().await?;
        if bytes.len() as u64 != expected {
            bail!(Storage, "the store sent {} of {expected} bytes", bytes.len());
        }
        Ok(bytes)
    }

    /// Whether the key was free. A write that took effect and was sent again finds it taken.
    ///
    /// MinIO closes a connection after refusing such a write, and the client doesn't resend one that meets a closed connection.
    pub async fn create(&self, path: &Path, content: Bytes) -> Result<bool> {
        let mut resends = 0..5;
        loop {
            match self.store.put_opts(path, content.clone().into(), PutMode::Create.into()).await {
                Ok(_) => return Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(false),
                Err(error) if lost_connection(&error) && resends.next().is_some() => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
