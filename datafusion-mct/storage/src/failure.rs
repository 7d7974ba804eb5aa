//! Which of a store's errors leave a write undecided.

use http::StatusCode;
use mct_common::error::Error;
use mct_common::store_error::{find_cause, has_code};
use object_store::client::{HttpError, HttpErrorKind};

/// Whether a create-only write got a 409 that doesn't say that the key exists, as S3's `ConditionalRequestConflict`.
pub(super) fn is_undecided_conflict(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::AlreadyExists { .. })
        && error
            .to_string()
            .contains(&StatusCode::CONFLICT.to_string())
        && !has_code(
            error,
            &[
                "BlobAlreadyExists",
                "PathAlreadyExists",
                "FileAlreadyExists",
            ],
        )
}

pub(super) fn lost_connection(error: &object_store::Error) -> bool {
    // An error of ours arrives as one of an unknown kind too.
    matches!(
        find_cause(error).map(HttpError::kind),
        Some(HttpErrorKind::Interrupted | HttpErrorKind::Unknown)
    ) && find_cause::<Error>(error).is_none()
}
