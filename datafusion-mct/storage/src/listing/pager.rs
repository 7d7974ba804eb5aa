//! Fetches one page of a listing from any object store.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mct_common::error::{Result, bail};
use object_store::ObjectMeta;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;

use super::order::KeyOrder;
use super::xml::{self, ListResponse};
use crate::bucket::{self, Bucket};
use crate::file_list::{FileList, FileListBuilder, Listed};
use crate::http::ListCapture;

pub(super) const PAGE_KEYS: usize = 1000;

/// Where a listing goes on after a page.
pub(super) enum Continuation {
    Token(String),
    Stream(BoxStream<'static, object_store::Result<ObjectMeta>>),
}

pub(super) struct Page {
    /// As the store gave them.
    pub files: FileList,
    pub order: KeyOrder,
    pub next: Option<Continuation>,
}

/// A page of the keys under `root` + `prefix`, relative to `root`. It may repeat keys up to `after`.
pub(super) async fn fetch(
    bucket: &Bucket,
    root: &str,
    prefix: &str,
    after: Option<&str>,
    from: Option<Continuation>,
) -> Result<Page> {
    let token = match (from, &bucket.pages) {
        (Some(Continuation::Stream(stream)), _) => {
            return page_of_stream(stream, root, order_of(bucket), false).await;
        }
        (Some(Continuation::Token(token)), _) => Some(token),
        (None, _) => None,
    };
    let folder = format!("{root}{prefix}");
    let page = if let Some(pages) = &bucket.pages {
        let offset = after
            .filter(|_| token.is_none())
            .map(|after| format!("{root}{after}"));
        let response = request(
            pages,
            root,
            &folder,
            PaginatedListOptions {
                offset,
                page_token: token,
                ..Default::default()
            },
        )
        .await?;
        if response.is_hierarchical || !response.files.is_empty() {
            _ = bucket.order.set(if response.is_hierarchical {
                KeyOrder::SlashFirst
            } else {
                KeyOrder::Bytes
            });
        }
        Page {
            files: response.files,
            order: order_of(bucket),
            next: response.next_token.map(Continuation::Token),
        }
    } else {
        let folder = bucket::path("", folder.trim_end_matches('/'))?;
        let stream = match after.and_then(|after| offset_at_or_before(&format!("{root}{after}"))) {
            Some(offset) => bucket.store.list_with_offset(Some(&folder), &offset),
            None => bucket.store.list(Some(&folder)),
        };
        page_of_stream(stream, root, order_of(bucket), true).await?
    };
    Ok(page)
}

pub(super) fn order_of(bucket: &Bucket) -> KeyOrder {
    bucket.order.get().copied().unwrap_or(KeyOrder::Either)
}

/// Lists until a page shows the store's order, unless an earlier one has.
pub(super) async fn learn_order(bucket: &Bucket, root: &str) -> Result<()> {
    let mut from = None;
    while bucket.order.get().is_none() {
        from = fetch(bucket, root, "", None, from).await?.next;
        if from.is_none() {
            break;
        }
    }
    Ok(())
}

async fn request(
    pages: &Arc<dyn PaginatedListStore>,
    root: &str,
    folder: &str,
    mut options: PaginatedListOptions,
) -> Result<ListResponse> {
    let capture = ListCapture::default();
    options.extensions.insert(capture.clone());
    // OSS would otherwise send 100 keys.
    options.max_keys = Some(PAGE_KEYS);
    pages.list_paginated(Some(folder), options).await?;
    let body = std::mem::take(&mut *capture.0.lock());
    xml::parse(&body, root)
}

/// A cut need not be a valid path, but some prefix of it is.
fn offset_at_or_before(cut: &str) -> Option<Path> {
    (1..=cut.len())
        .rev()
        .filter_map(|end| cut.get(..end))
        .find_map(|prefix| Path::parse(prefix).ok())
}

/// `ObjectStore` promises no order. A store whose first page has none is read to its end and sorted.
async fn page_of_stream(
    mut stream: BoxStream<'static, object_store::Result<ObjectMeta>>,
    root: &str,
    order: KeyOrder,
    first: bool,
) -> Result<Page> {
    let mut found: Vec<ObjectMeta> = stream.by_ref().take(PAGE_KEYS).try_collect().await?;
    let mut more = found.len() == PAGE_KEYS;
    if !order.allows(found.iter().map(|meta| meta.location.as_ref())) {
        if !first {
            bail!(
                Storage,
                "the store began listing in key order and then left it"
            );
        }
        if std::mem::take(&mut more) {
            found.append(&mut stream.by_ref().try_collect().await?);
        }
        found.sort_by(|a, b| a.location.as_ref().cmp(b.location.as_ref()));
    }
    let mut files = FileListBuilder::default();
    for meta in &found {
        if let Some(key) = meta.location.as_ref().strip_prefix(root) {
            let modified_micros = Some(meta.last_modified.timestamp_micros());
            files.push(Listed {
                key,
                size: meta.size,
                modified_micros,
                etag: meta.e_tag.as_deref(),
                ..Listed::default()
            });
        }
    }
    Ok(Page {
        files: files.finish()?,
        order,
        next: more.then_some(Continuation::Stream(stream)),
    })
}

pub(crate) async fn subfolders_in_bucket(bucket: &Bucket, folder: &str) -> Result<Vec<String>> {
    let Some(pages) = &bucket.pages else {
        let listed = bucket
            .store
            .list_with_delimiter(Some(&bucket::path("", folder.trim_end_matches('/'))?))
            .await?;
        return Ok(listed
            .common_prefixes
            .iter()
            .filter_map(|path| path.filename().map(String::from))
            .collect());
    };
    let (mut names, mut page_token) = (Vec::new(), None);
    loop {
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            page_token,
            ..Default::default()
        };
        let response = request(pages, folder, folder, options).await?;
        names.extend(
            response
                .folders
                .iter()
                .map(|name| name.trim_end_matches('/').to_owned()),
        );
        page_token = response.next_token;
        if page_token.is_none() {
            return Ok(names);
        }
    }
}
