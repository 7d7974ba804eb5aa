//! Turns a store's error into typed facts, and into an [`Error`] that is safe to show.
//!
//! `object_store` gives a reply's status and body only inside its error's message. This is the one
//! module that reads that text.

use std::error::Error as StdError;

use crate::error::{Error, ErrorKind};
use crate::secrets::redact;

/// How `object_store` prints the status 409.
const CONFLICT_STATUS: &str = "409 Conflict";

/// What the `<Code>` in an error's XML body means, on S3, OSS, GCS or Azure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyCode {
    /// The credentials are wrong, or don't allow the request.
    Refused,
    /// The file is in a storage class that must be restored before it is read.
    Archived,
    /// A create-only write found its key taken.
    AlreadyExists,
    /// An earlier copy to the same key is still under way.
    CopyPending,
    /// The source is too large for one copy: over 1 GB on OSS, or over 5 GB on S3.
    TooLarge,
    /// The same request may succeed later.
    Transient,
    Other,
}

impl ReplyCode {
    /// `None` if the body has no code.
    pub fn in_body(body: &str) -> Option<Self> {
        Some(match element(body, "Code")? {
            "InvalidAccessKeyId"
            | "SignatureDoesNotMatch"
            | "AccessDenied"
            | "ExpiredToken"
            | "AuthenticationFailed" => Self::Refused,
            "InvalidObjectState" | "BlobArchived" => Self::Archived,
            "BlobAlreadyExists" | "PathAlreadyExists" | "FileAlreadyExists" => Self::AlreadyExists,
            "PendingCopyOperation" => Self::CopyPending,
            "EntityTooLarge" | "InvalidRequest" => Self::TooLarge,
            "InternalError" | "ServiceUnavailable" | "SlowDown" | "RequestTimeout" => {
                Self::Transient
            }
            _ => Self::Other,
        })
    }
}

/// What an error shows of the HTTP reply behind it, if there was one.
#[derive(Debug, Clone, Copy)]
pub struct Reply {
    /// Whether the status was 409.
    pub is_conflict: bool,
    pub code: Option<ReplyCode>,
}

impl Reply {
    pub fn of(error: &object_store::Error) -> Self {
        let text = error.to_string();
        Self {
            is_conflict: text.contains(CONFLICT_STATUS),
            code: ReplyCode::in_body(&text),
        }
    }
}

/// Whether the store lacks the operation, or one of the options that it was given.
pub fn is_unsupported(error: &object_store::Error) -> bool {
    matches!(
        error,
        object_store::Error::NotImplemented { .. } | object_store::Error::NotSupported { .. }
    )
}

/// The first error of type `T` among the causes of `error`.
pub fn find_cause<T: StdError + 'static>(error: &object_store::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// The text of the first element of this name in an XML body.
fn element<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    let (_, after_tag) = body.split_once(&format!("<{name}>"))?;
    let (text, _) = after_tag.split_once('<')?;
    Some(text)
}

/// The message for an error that prints as `text`.
///
/// A body can repeat the request's key id and token, so only its code and message are kept.
fn summary(error: &object_store::Error, text: &str) -> String {
    if let Some(code) = element(text, "Code") {
        return match element(text, "Message") {
            Some(message) if message != code => format!("the store answered {code} ({message})"),
            _ => format!("the store answered {code}"),
        };
    }
    match causes(error).last().map(ToString::to_string) {
        Some(root) if !text.contains(&root) => format!("{text}: {root}"),
        _ => text.to_owned(),
    }
}

impl From<object_store::Error> for Error {
    fn from(cause: object_store::Error) -> Self {
        if let Some(ours) = find_cause::<Self>(&cause) {
            return ours.clone();
        }
        let text = cause.to_string();
        let message = summary(&cause, &text);
        let error = match ReplyCode::in_body(&text) {
            Some(ReplyCode::Archived) => Self::new(ErrorKind::BadData, message)
                .advise("The file is archived. Restore it first"),
            Some(ReplyCode::Refused) => Self::new(ErrorKind::Storage, message)
                .advise("Check the credentials and their permissions"),
            _ if is_unsupported(&cause) => Self::new(ErrorKind::Invalid, message),
            _ => Self::new(ErrorKind::Storage, message),
        };
        // An application may print the cause, so it must hold neither the body nor a signed URL.
        let before_body = text.split('<').next().unwrap_or_default();
        let printable = redact(before_body);
        if printable == text {
            error.caused_by(cause)
        } else {
            error.caused_by(Self::new(ErrorKind::Storage, printable.into_owned()))
        }
    }
}
