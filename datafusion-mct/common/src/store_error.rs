//! What a store's error says, and how much of it may be shown.

use std::error::Error as StdError;

use crate::error::{Error, ErrorKind};
use crate::secrets::redact;

const REFUSED_CODES: [&str; 5] = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "AccessDenied",
    "ExpiredToken",
    "AuthenticationFailed",
];
const ARCHIVED_CODES: [&str; 2] = ["InvalidObjectState", "BlobArchived"];

/// The text of the first element of this name in an error's XML body.
pub fn element<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// `object_store` gives a reply's status and body only within its message.
pub fn has_code(error: &object_store::Error, codes: &[&str]) -> bool {
    element(&error.to_string(), "Code").is_some_and(|code| codes.contains(&code))
}

pub fn find_cause<T: StdError + 'static>(error: &object_store::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

impl From<object_store::Error> for Error {
    fn from(cause: object_store::Error) -> Self {
        if let Some(ours) = find_cause::<Self>(&cause) {
            return ours.clone();
        }
        let text = cause.to_string();
        // An error's body can repeat the request's key id and token, so only its code and message are kept.
        let message = match (element(&text, "Code"), element(&text, "Message")) {
            (Some(code), Some(message)) if message != code => {
                format!("the store answered {code} ({message})")
            }
            (Some(code), _) => format!("the store answered {code}"),
            _ => match causes(&cause).last().map(ToString::to_string) {
                Some(root) if !text.contains(&root) => format!("{text}: {root}"),
                _ => text.clone(),
            },
        };
        let error = if has_code(&cause, &ARCHIVED_CODES) {
            Self::new(ErrorKind::BadData, message).advise("The file is archived. Restore it first")
        } else if has_code(&cause, &REFUSED_CODES) {
            Self::new(ErrorKind::Storage, message)
                .advise("Check the credentials and their permissions")
        } else {
            Self::new(ErrorKind::Storage, message)
        };
        // An application may print the cause, which must then hold neither the body nor a signed address.
        match redact(
            text.split_once('<')
                .map_or(&text, |(before_body, _)| before_body),
        ) {
            shown if shown == text => error.caused_by(cause),
            shown => error.caused_by(Self::new(ErrorKind::Storage, shown.into_owned())),
        }
    }
}
