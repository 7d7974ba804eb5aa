//! Fetches one page of a listing, from a client of our own or from a registered store's stream.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mct_common::error::{Result, bail};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::PAGE_KEYS;
use super::order::KeyOrder;
use crate::bucket::{self, Bucket, CloudClient, ListPageRequest};
use crate::file_list::{FileList, FileListBuilder, Listed};

type MetaStream = BoxStream<'static, object_store::Result<ObjectMeta>>;

/// Where a listing goes on after a page.
pub(super) enum Continuation {
    Token(String),
    Stream(MetaStream),
}

pub(super) struct Page {
    /// As the store gave them.
    pub files: FileList,
    pub order: KeyOrder,
    /// `None` after the last page.
    pub next: Option<Continuation>,
}

/// A page of the keys below `root` + `prefix`, relative to `root`.
///
/// It goes on from `continuation` if there is one. If not, it starts at or somewhat before the
/// first key after `after`.
pub(super) async fn fetch(
    bucket: &Bucket,
    root: &str,
    prefix: &str,
    after: Option<&str>,
    continuation: Option<Continuation>,
) -> Result<Page> {
    let token = match continuation {
        Some(Continuation::Stream(stream)) => {
            return StreamPage::read(stream)
                .await?
                .later(order_of(bucket), root);
        }
        Some(Continuation::Token(token)) => Some(token),
        None => None,
    };
    let Some(client) = &bucket.client else {
        let stream = start_stream(bucket, root, prefix, after)?;
        let page = StreamPage::read(stream).await?;
        return page.first(order_of(bucket), root).await;
    };
    let start_after = match token {
        Some(_) => None,
        None => after.map(|after| format!("{root}{after}")),
    };
    let request = ListPageRequest {
        root,
        prefix: &format!("{root}{prefix}"),
        start_after,
        token,
        is_recursive: true,
    };
    let response = client.list_page(request).await?;
    // An empty page doesn't show which kind of Azure account this is.
    if response.is_hierarchical {
        _ = bucket.order.set(KeyOrder::SlashFirst);
    } else if !response.files.is_empty() {
        _ = bucket.order.set(KeyOrder::Bytes);
    }
    Ok(Page {
        files: response.files,
        order: order_of(bucket),
        next: response.next_token.map(Continuation::Token),
    })
}

/// The order of a store that lists in order, as far as it is known by now.
pub(super) fn order_of(bucket: &Bucket) -> KeyOrder {
    bucket.order.get().copied().unwrap_or(KeyOrder::Either)
}

/// Lists until a page shows the store's order, unless an earlier one has.
pub(super) async fn learn_order(bucket: &Bucket, root: &str) -> Result<()> {
    let mut continuation = None;
    while bucket.order.get().is_none() {
        continuation = fetch(bucket, root, "", None, continuation).await?.next;
        if continuation.is_none() {
            break;
        }
    }
    Ok(())
}

/// Starts to list `root` + `prefix` through `ObjectStore`. It may repeat keys up to `after`.
pub(super) fn start_stream(
    bucket: &Bucket,
    root: &str,
    prefix: &str,
    after: Option<&str>,
) -> Result<MetaStream> {
    let folder = bucket::folder_path(&format!("{root}{prefix}"))?;
    let offset = after.and_then(|after| offset_at_or_before(&format!("{root}{after}")));
    Ok(match offset {
        Some(offset) => bucket.store.list_with_offset(Some(&folder), &offset),
        None => bucket.store.list(Some(&folder)),
    })
}

/// A cut need not be a valid path, so this gives the longest prefix of it that is.
fn offset_at_or_before(cut: &str) -> Option<Path> {
    (1..=cut.len())
        .rev()
        .filter_map(|end| cut.get(..end))
        .find_map(|prefix| Path::parse(prefix).ok())
}

/// A page's worth of a registered store's stream.
struct StreamPage {
    files: Vec<ObjectMeta>,
    /// `None` once the stream has ended.
    rest: Option<MetaStream>,
}

impl StreamPage {
    async fn read(mut stream: MetaStream) -> Result<Self> {
        let files: Vec<_> = stream.by_ref().take(PAGE_KEYS).try_collect().await?;
        let rest = (files.len() == PAGE_KEYS).then_some(stream);
        Ok(Self { files, rest })
    }

    fn is_in(&self, order: KeyOrder) -> bool {
        order.allows(self.files.iter().map(|meta| meta.location.as_ref()))
    }

    /// Not every server that speaks S3's protocol lists in order. One whose first page is out of
    /// order is read to its end and sorted.
    async fn first(mut self, order: KeyOrder, root: &str) -> Result<Page> {
        if !self.is_in(order) {
            if let Some(rest) = self.rest.take() {
                self.files.append(&mut rest.try_collect().await?);
            }
            self.files
                .sort_by(|a, b| a.location.as_ref().cmp(b.location.as_ref()));
        }
        self.into_page(order, root)
    }

    fn later(self, order: KeyOrder, root: &str) -> Result<Page> {
        if !self.is_in(order) {
            bail!(
                Storage,
                "the store began listing in key order and then left it"
            );
        }
        self.into_page(order, root)
    }

    fn into_page(self, order: KeyOrder, root: &str) -> Result<Page> {
        Ok(Page {
            files: to_file_list(&self.files, root)?,
            order,
            next: self.rest.map(Continuation::Stream),
        })
    }
}

/// The files that are below `root`, with keys relative to it.
pub(super) fn to_file_list(found: &[ObjectMeta], root: &str) -> Result<FileList> {
    let mut files = FileListBuilder::default();
    for meta in found {
        if let Some(key) = meta.location.as_ref().strip_prefix(root) {
            files.push(Listed {
                key,
                size: meta.size,
                modified_micros: Some(meta.last_modified.timestamp_micros()),
                etag: meta.e_tag.as_deref(),
                ..Listed::default()
            });
        }
    }
    files.finish()
}

/// The names of the folders directly inside `folder`.
pub(crate) async fn subfolders_in_bucket(bucket: &Bucket, folder: &str) -> Result<Vec<String>> {
    if let Some(client) = &bucket.client {
        return subfolders_from_client(client.as_ref(), folder).await;
    }
    let path = bucket::folder_path(folder)?;
    let listed = bucket.store.list_with_delimiter(Some(&path)).await?;
    let names = listed.common_prefixes.iter().filter_map(Path::filename);
    Ok(names.map(String::from).collect())
}

async fn subfolders_from_client(client: &dyn CloudClient, folder: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut token = None;
    loop {
        let request = ListPageRequest {
            root: folder,
            prefix: folder,
            start_after: None,
            token,
            is_recursive: false,
        };
        let response = client.list_page(request).await?;
        for name in &response.folders {
            names.push(name.trim_end_matches('/').to_owned());
        }
        token = response.next_token;
        if token.is_none() {
            return Ok(names);
        }
    }
}
