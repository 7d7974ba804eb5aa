//! Create-only writes on OSS, which has a header of its own for them, and ignores that header once
//! versioning is on.

use std::fmt;

use http::Method;
use http::header::{AUTHORIZATION, HeaderValue, IF_NONE_MATCH};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{
    HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
};

use crate::bucket::ignores_create_only;

const VERSION_HEADERS: [&str; 2] = ["x-oss-version-id", "x-amz-version-id"];
/// The id of every write while versioning is suspended. Such a write destroys what it replaces.
const NULL_VERSION: &str = "null";

/// Changes S3's create-only writes into those of OSS, and signs them again.
pub(super) struct OssSigner {
    credential: AwsCredential,
    region: String,
}

impl fmt::Debug for OssSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OssSigner")
    }
}

impl OssSigner {
    pub fn new(credential: AwsCredential, region: &str) -> Self {
        Self {
            credential,
            region: region.to_owned(),
        }
    }

    /// Sends a request that `object_store` made for S3.
    pub async fn execute(
        &self,
        client: &HttpClient,
        request: HttpRequest,
    ) -> Result<HttpResponse, HttpError> {
        if request.method() == Method::PUT && request.headers().contains_key(IF_NONE_MATCH) {
            self.create(client, request).await
        } else {
            client.execute(request).await
        }
    }

    async fn create(
        &self,
        client: &HttpClient,
        mut request: HttpRequest,
    ) -> Result<HttpResponse, HttpError> {
        // OSS refuses `If-None-Match` on a PUT. Its own header gives 409 where the key exists.
        let headers = request.headers_mut();
        headers.remove(IF_NONE_MATCH);
        headers.insert("x-oss-forbid-overwrite", HeaderValue::from_static("true"));
        let address = request.uri().clone();
        let response = client.execute(self.sign(request)).await?;
        if !response.status().is_success() {
            return Ok(response);
        }
        let version = VERSION_HEADERS
            .iter()
            .find_map(|name| response.headers().get(*name)?.to_str().ok());
        let Some(version) = version else {
            return Ok(response);
        };
        // Versioning is on, so this write may hide another writer's. Deleting its version brings
        // that one back.
        if version != NULL_VERSION && !self.delete_version(client, &address, version).await {
            tracing::warn!(
                "version {version} of {address} could not be deleted, and may hide another writer's"
            );
        }
        Err(HttpError::new(
            HttpErrorKind::Unknown,
            ignores_create_only(),
        ))
    }

    /// Returns whether it succeeded.
    async fn delete_version(
        &self,
        client: &HttpClient,
        address: &http::Uri,
        version: &str,
    ) -> bool {
        let version: String = url::form_urlencoded::byte_serialize(version.as_bytes()).collect();
        let request = http::Request::delete(format!("{address}?versionId={version}"))
            .body(HttpRequestBody::empty());
        let Ok(request) = request else { return false };
        client
            .execute(self.sign(request))
            .await
            .is_ok_and(|response| response.status().is_success())
    }

    fn sign(&self, mut request: HttpRequest) -> HttpRequest {
        request.headers_mut().remove(AUTHORIZATION);
        AwsAuthorizer::new(&self.credential, "s3", &self.region)
            .with_sign_payload(false)
            .authorize(&mut request, None);
        request
    }
}
