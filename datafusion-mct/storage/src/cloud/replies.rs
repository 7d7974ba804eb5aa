//! Checks the replies that `object_store` would take on trust.
//!
//! S3 sends its 200 before it has copied, joined or deleted anything, and gives the outcome in the
//! body. Azure accepts a copy and may make it later.

use std::fmt;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method, StatusCode, Uri};
use mct_common::secrets::{REDACTED, is_secret};
use mct_common::store_error::ReplyCode;
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use percent_encoding::percent_decode_str;

/// The header in which Azure gives the state of a copy.
pub(super) const COPY_STATUS: &str = "x-ms-copy-status";

/// The request headers that hold credentials, besides `Authorization`.
const CREDENTIAL_HEADERS: [&str; 4] = [
    "x-amz-security-token",
    "x-amz-s3session-token",
    "x-amz-server-side-encryption-customer-key",
    "x-amz-copy-source-server-side-encryption-customer-key",
];

/// The store accepted a copy and did not say that it is done.
#[derive(Debug)]
pub(super) struct UnconfirmedCopy;

impl fmt::Display for UnconfirmedCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the store did not confirm the copy")
    }
}

impl std::error::Error for UnconfirmedCopy {}

fn unconfirmed_copy() -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, UnconfirmedCopy)
}

/// What in a reply confirms that its request succeeded.
#[derive(Clone, Copy)]
enum Confirmation {
    /// The status alone.
    Status,
    /// Azure's [`COPY_STATUS`] header.
    CopyStatus,
    /// A whole `CopyObjectResult` body. Without it, the copy may still have been made.
    CopyResult,
    /// A body with this closing tag. Without it, the request is sent again.
    ClosingTag(&'static str),
}

impl Confirmation {
    fn for_request(request: &HttpRequest) -> Self {
        let has_header = |name| request.headers().contains_key(name);
        let has_parameter = |name| parameters(request.uri()).any(|(known, _)| known == name);
        match *request.method() {
            Method::PUT if has_header("x-ms-copy-source") => Self::CopyStatus,
            Method::PUT if has_header("x-amz-copy-source") || has_header("x-goog-copy-source") => {
                Self::CopyResult
            }
            Method::POST if has_parameter("uploadId") => {
                Self::ClosingTag("</CompleteMultipartUploadResult>")
            }
            Method::POST if has_parameter("delete") => Self::ClosingTag("</DeleteResult>"),
            _ => Self::Status,
        }
    }

    /// For a reply with a successful status: the status of the failure that its body shows, if any.
    fn failure_in(self, body: &str) -> Result<Option<StatusCode>, HttpError> {
        if body.contains("<Error>") || body.contains("<Error ") {
            return Ok(Some(match ReplyCode::in_body(body) {
                None | Some(ReplyCode::Transient) => StatusCode::INTERNAL_SERVER_ERROR,
                Some(_) => StatusCode::BAD_REQUEST,
            }));
        }
        match self {
            Self::CopyResult if !body.contains("</CopyObjectResult>") => Err(unconfirmed_copy()),
            Self::ClosingTag(tag) if !body.contains(tag) => Ok(Some(StatusCode::BAD_GATEWAY)),
            _ => Ok(None),
        }
    }
}

/// What must be remembered of a request to check its reply.
pub(super) struct ReplyCheck {
    confirmation: Confirmation,
    uri: Uri,
    credentials: Vec<HeaderValue>,
}

impl ReplyCheck {
    pub fn for_request(request: &HttpRequest) -> Self {
        let mut credentials = Vec::new();
        for (name, value) in request.headers() {
            if name == AUTHORIZATION || CREDENTIAL_HEADERS.contains(&name.as_str()) {
                credentials.push(value.clone());
            }
        }
        Self {
            confirmation: Confirmation::for_request(request),
            uri: request.uri().clone(),
            credentials,
        }
    }

    /// Gives a failure the status of one, so that `object_store` retries or reports it, and removes
    /// the request's credentials from its body.
    pub async fn apply(&self, response: HttpResponse) -> Result<HttpResponse, HttpError> {
        let claims_success = response.status().is_success();
        match self.confirmation {
            Confirmation::Status if claims_success => return Ok(response),
            Confirmation::CopyStatus if claims_success => {
                return match response.headers().get(COPY_STATUS) {
                    Some(status) if status == "success" => Ok(response),
                    _ => Err(unconfirmed_copy()),
                };
            }
            _ => {}
        }
        let (mut head, body) = response.into_parts();
        // A body that breaks off confirms nothing, just as an empty one.
        let body = body.bytes().await.unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        if claims_success {
            match self.confirmation.failure_in(&text)? {
                Some(status) => head.status = status,
                None => return Ok(HttpResponse::from_parts(head, body.into())),
            }
        }
        let body = Bytes::from(self.without_credentials(&text));
        Ok(HttpResponse::from_parts(head, body.into()))
    }

    /// A store or a proxy can repeat what it was sent in any form, so this looks for the values.
    fn without_credentials(&self, body: &str) -> String {
        // The last word of an `Authorization` header is its token or signature.
        let in_headers = self
            .credentials
            .iter()
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let in_query = parameters(&self.uri)
            .filter(|(name, value)| is_secret(name, value))
            .map(|(_, value)| value);
        let mut body = body.to_owned();
        for secret in in_headers.chain(in_query) {
            if !secret.is_empty() {
                let decoded = percent_decode_str(secret).decode_utf8_lossy();
                body = body.replace(secret, REDACTED).replace(&*decoded, REDACTED);
            }
        }
        body
    }
}

/// The names and values in a query string, still percent-encoded.
fn parameters(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    uri.query()
        .unwrap_or_default()
        .split('&')
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}
