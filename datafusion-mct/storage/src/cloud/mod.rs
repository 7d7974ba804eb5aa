//! Clients for S3, OSS, GCS and Azure. All code that needs the `clouds` feature is in this folder.
//!
//! `object_store` signs and retries the requests. Below it sits an HTTP layer of our own, which
//! throttles them, takes list responses for a faster parser, and checks replies that only look
//! like success.

mod credentials;
mod http;
mod oss;
mod replies;
mod throttle;
mod xml;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_common::store_error::find_cause;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};

use self::http::{HeaderCapture, ListCapture};
use self::replies::{COPY_STATUS, UnconfirmedCopy};
use crate::bucket::{Bucket, CloudClient, CopyTarget, ListPageRequest, ListResponse};
use crate::listing::{KeyOrder, PAGE_KEYS};
use crate::location::{BucketName, Cloud};
use crate::stores::Variables;

/// Builds a client for a bucket from the variables. It makes no request.
pub(crate) fn connect(name: &BucketName, variables: &Variables) -> Result<Bucket> {
    let byte_order = OnceLock::from(KeyOrder::Bytes);
    match name.cloud() {
        Some(Cloud::S3) => bucket(credentials::s3(name, variables)?.build(), byte_order),
        Some(Cloud::Oss) => bucket(credentials::oss(name, variables)?.build(), byte_order),
        Some(Cloud::Gcs) => bucket(credentials::gcs(name, variables)?.build(), byte_order),
        // The order depends on the kind of account, which the first listing shows.
        Some(Cloud::Azure) => bucket(
            credentials::azure(name, variables)?.build(),
            OnceLock::new(),
        ),
        None if name.container.is_some() => bail!(
            Invalid,
            "a location with a container before `@` needs a store. Register one for it on the \
             SessionContext, or write az://container/path"
        ),
        None => bail!(
            Invalid,
            "{}:// locations are not supported. Use a local path, s3://, oss://, gs:// or az://, \
             or register a store for it on the SessionContext",
            name.scheme
        ),
    }
}

fn bucket<S: ObjectStore + PaginatedListStore>(
    built: object_store::Result<S>,
    order: OnceLock<KeyOrder>,
) -> Result<Bucket> {
    let store = built.map_err(|cause| Error::from(cause).with_kind(ErrorKind::Invalid))?;
    let store = Arc::new(store);
    Ok(Bucket {
        client: Some(Arc::new(Client(Arc::clone(&store)))),
        store,
        order,
    })
}

/// Whether a request failed because its connection closed, so that it may have taken effect.
pub(crate) fn lost_connection(error: &object_store::Error) -> bool {
    let kind = find_cause(error).map(HttpError::kind);
    // An error that our HTTP layer raises has the unknown kind too.
    let is_ours = find_cause::<Error>(error).is_some();
    !is_ours
        && matches!(
            kind,
            Some(HttpErrorKind::Interrupted | HttpErrorKind::Unknown)
        )
}

/// A store whose requests pass through [`http::Connector`].
struct Client<S>(Arc<S>);

#[async_trait]
impl<S: ObjectStore + PaginatedListStore> CloudClient for Client<S> {
    async fn list_page(&self, request: ListPageRequest<'_>) -> Result<ListResponse> {
        let mut options = PaginatedListOptions {
            offset: request.start_after,
            page_token: request.token,
            delimiter: (!request.is_recursive).then(|| "/".into()),
            // OSS would otherwise send 100 keys.
            max_keys: Some(PAGE_KEYS),
            ..PaginatedListOptions::default()
        };
        let body = ListCapture::default();
        options.extensions.insert(body.clone());
        self.0.list_paginated(Some(request.prefix), options).await?;
        xml::parse(&body.take(), request.root)
    }

    async fn copy(&self, from: &Path, to: &Path) -> object_store::Result<bool> {
        match self.0.copy(from, to).await {
            Ok(()) => Ok(true),
            Err(error) if find_cause::<UnconfirmedCopy>(&error).is_some() => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn copy_target(&self, path: &Path) -> object_store::Result<CopyTarget> {
        let mut options = GetOptions {
            head: true,
            ..GetOptions::default()
        };
        let headers = HeaderCapture::default();
        options.extensions.insert(headers.clone());
        let found = self.0.get_opts(path, options).await?;
        Ok(CopyTarget {
            size: found.meta.size,
            status: headers.get(COPY_STATUS),
        })
    }
}
