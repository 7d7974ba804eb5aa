//! Checks the replies that `object_store` would take on trust.
//!
//! S3 sends its 200 before it has copied, joined or deleted anything, and gives the outcome in the body.
//! Azure accepts a copy and may make it later.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method, StatusCode, Uri};
use mct_common::secrets::{REDACTED, is_secret};
use mct_common::store_error::element;
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use percent_encoding::percent_decode_str;

use super::copy::{COPY_STATUS, Unconfirmed};

/// The codes that come with a 5xx when they don't come with a 200.
const TRANSIENT_CODES: [&str; 4] = [
    "InternalError",
    "ServiceUnavailable",
    "SlowDown",
    "RequestTimeout",
];

const CREDENTIAL_HEADERS: [&str; 4] = [
    "x-amz-security-token",
    "x-amz-s3session-token",
    "x-amz-server-side-encryption-customer-key",
    "x-amz-copy-source-server-side-encryption-customer-key",
];

/// Where a reply gives the outcome of its request.
enum OutcomeIn {
    Status,
    AzureCopyStatus,
    CopyResult,
    /// In a body that has this closing tag.
    Body(&'static str),
}

/// What must be remembered of a request to check its reply.
pub(super) struct Sent {
    outcome: OutcomeIn,
    uri: Uri,
    credentials: Vec<HeaderValue>,
}

impl Sent {
    pub fn of(request: &HttpRequest) -> Self {
        let headers = request.headers();
        let has_parameter = |name| parameters(request.uri()).any(|(known, _)| known == name);
        let outcome = match *request.method() {
            Method::PUT if headers.contains_key("x-ms-copy-source") => OutcomeIn::AzureCopyStatus,
            Method::PUT
                if headers.contains_key("x-amz-copy-source")
                    || headers.contains_key("x-goog-copy-source") =>
            {
                OutcomeIn::CopyResult
            }
            Method::POST if has_parameter("uploadId") => {
                OutcomeIn::Body("</CompleteMultipartUploadResult>")
            }
            Method::POST if has_parameter("delete") => OutcomeIn::Body("</DeleteResult>"),
            _ => OutcomeIn::Status,
        };
        let credentials = headers.iter().filter(|(name, _)| {
            *name == AUTHORIZATION || CREDENTIAL_HEADERS.contains(&name.as_str())
        });
        Self {
            outcome,
            uri: request.uri().clone(),
            credentials: credentials.map(|(_, value)| value.clone()).collect(),
        }
    }

    /// Gives a failure the status of one, so that `object_store` retries or reports it.
    pub async fn check(&self, response: HttpResponse) -> Result<HttpResponse, HttpError> {
        let unconfirmed = || HttpError::new(HttpErrorKind::Unknown, Unconfirmed);
        let is_success = response.status().is_success();
        match self.outcome {
            OutcomeIn::Status if is_success => return Ok(response),
            OutcomeIn::AzureCopyStatus if is_success => {
                let is_done = response
                    .headers()
                    .get(COPY_STATUS)
                    .is_some_and(|status| status == "success");
                return if is_done {
                    Ok(response)
                } else {
                    Err(unconfirmed())
                };
            }
            _ => {}
        }
        let (mut head, body) = response.into_parts();
        // A body that breaks off gives no outcome, just as an empty one.
        let body = body.bytes().await.unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        match self.outcome {
            _ if !is_success => {}
            _ if text.contains("<Error>") || text.contains("<Error ") => {
                let is_transient =
                    element(&text, "Code").is_none_or(|code| TRANSIENT_CODES.contains(&code));
                head.status = if is_transient {
                    StatusCode::INTERNAL_SERVER_ERROR
                } else {
                    StatusCode::BAD_REQUEST
                };
            }
            OutcomeIn::CopyResult if !text.contains("</CopyObjectResult>") => {
                return Err(unconfirmed());
            }
            OutcomeIn::Body(end) if !text.contains(end) => head.status = StatusCode::BAD_GATEWAY,
            _ => return Ok(HttpResponse::from_parts(head, body.into())),
        }
        Ok(HttpResponse::from_parts(
            head,
            Bytes::from(self.without_credentials(&text)).into(),
        ))
    }

    /// A store or a proxy can repeat what it was sent in any form, so the values themselves are looked for.
    fn without_credentials(&self, body: &str) -> String {
        // The last word of an `Authorization` header is its token or signature.
        let in_headers = self
            .credentials
            .iter()
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let in_query = parameters(&self.uri)
            .filter(|(name, value)| is_secret(name, value))
            .map(|(_, value)| value);
        in_headers
            .chain(in_query)
            .filter(|secret| !secret.is_empty())
            .fold(body.to_owned(), |body, secret| {
                body.replace(secret, REDACTED)
                    .replace(&*percent_decode_str(secret).decode_utf8_lossy(), REDACTED)
            })
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    uri.query()
        .unwrap_or_default()
        .split('&')
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}
