//! Lists key ranges side by side, which needs no folder structure.
//!
//! A store's pages are serial, but a listing can start after any key. A page that leaves its range
//! unfinished earns one credit, and a cut costs one, so there are at most twice the serial requests.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mct_common::error::{Result, bail};

use super::ListRequest;
use super::cuts::Cutter;
use super::order::KeyOrder;
use super::pager::{self, Continuation, Page};
use crate::bucket::Bucket;
use crate::file_list::{FileList, KeyRange};

const MAX_IN_FLIGHT: usize = 256;

struct Pending {
    prefix: Arc<str>,
    /// In the store's order.
    range: KeyRange,
    from: Option<Continuation>,
    /// The last key of the pages that `from` follows.
    last_listed: Option<String>,
}

struct Lister {
    bucket: Arc<Bucket>,
    root: Arc<str>,
    /// The caller's range, where those being listed may cover more.
    wanted: Option<KeyRange>,
    waiting: VecDeque<Pending>,
    running: JoinSet<Result<(Pending, Page)>>,
    listed: Vec<FileList>,
    cutter: Cutter,
}

pub(crate) fn list_ranges(
    bucket: Arc<Bucket>,
    root: Arc<str>,
    request: ListRequest,
) -> BoxStream<'static, Result<FileList>> {
    let pages = |lister: Lister| {
        stream::try_unfold(lister, |mut lister| async move {
            Ok(lister.next_page().await?.map(|page| (page, lister)))
        })
    };
    stream::once(Lister::new(bucket, root, request))
        .map_ok(pages)
        .try_flatten()
        .boxed()
}

impl Lister {
    async fn new(bucket: Arc<Bucket>, root: Arc<str>, request: ListRequest) -> Result<Self> {
        let depends_on_order =
            KeyOrder::Either.covering(&request.range, "").as_ref() != Some(&request.range);
        if depends_on_order || !request.cuts.is_empty() {
            pager::learn_order(&bucket, &root).await?;
        }
        let order = pager::order_of(&bucket);
        let mut waiting = VecDeque::new();
        for prefix in &request.prefixes {
            let Some(range) = order.covering(&request.range, prefix) else {
                continue;
            };
            let first = request.cuts.partition_point(|cut| cut < prefix);
            let cuts = request.cuts[first..]
                .iter()
                .take_while(|cut| cut.starts_with(prefix))
                .cloned();
            waiting.extend(order.divide(range, cuts.collect()).map(|range| Pending {
                prefix: prefix.as_str().into(),
                range,
                from: None,
                last_listed: None,
            }));
        }
        // Ranges taken from an earlier listing are already even, and there are enough of them.
        let cutter = Cutter::new(2 * request.cuts.len());
        let wanted = (order != KeyOrder::Bytes).then(|| request.range.clone());
        Ok(Self {
            bucket,
            root,
            wanted,
            waiting,
            running: JoinSet::new(),
            listed: Vec::new(),
            cutter,
        })
    }

    async fn next_page(&mut self) -> Result<Option<FileList>> {
        loop {
            self.start_waiting();
            if let Some(files) = self.listed.pop() {
                return Ok(Some(files));
            }
            let Some(finished) = self.running.join_next().await else {
                return Ok(None);
            };
            let (pending, page) = finished??;
            let order = page.order;
            for mut files in order.to_byte_order(self.absorb(pending, page)?)? {
                if let Some(wanted) = &self.wanted {
                    files = files.slice(rows_in(&files, wanted, KeyOrder::Bytes));
                }
                self.listed.extend((!files.is_empty()).then_some(files));
            }
        }
    }

    fn start_waiting(&mut self) {
        while self.running.len() < MAX_IN_FLIGHT
            && let Some(mut pending) = self.waiting.pop_front()
        {
            let (bucket, root) = (Arc::clone(&self.bucket), Arc::clone(&self.root));
            self.running.spawn(async move {
                let from = pending.from.take();
                let after = pending.range.after.as_deref();
                let mut page = pager::fetch(&bucket, &root, &pending.prefix, after, from).await?;
                // A key that came late would be taken for one that has been seen, and be dropped.
                if !page.order.allows(
                    pending
                        .last_listed
                        .as_deref()
                        .into_iter()
                        .chain(page.files.keys()),
                ) {
                    bail!(
                        Storage,
                        "the store does not list keys in order, as S3 directory buckets don't"
                    );
                }
                pending.last_listed = page
                    .files
                    .keys()
                    .next_back()
                    .map(String::from)
                    .or(pending.last_listed);
                if page.order == KeyOrder::Either {
                    page.files = page
                        .files
                        .sorted_by(|a, b| KeyOrder::Either.compare(a, b))?;
                }
                Ok((pending, page))
            });
        }
    }

    /// Returns the page's files that lie in its range, and queues the rest of the range.
    fn absorb(&mut self, pending: Pending, page: Page) -> Result<FileList> {
        let Pending {
            prefix,
            mut range,
            mut last_listed,
            ..
        } = pending;
        let rows = rows_in(&page.files, &range, page.order);
        // A slice would keep the whole page alive.
        let files = page.files.filter(
            &(0..page.files.len())
                .map(|row| Some(rows.contains(&row)))
                .collect(),
        )?;
        let last = files.keys().next_back();
        if page.next.is_none()
            || rows.end < page.files.len()
            || (last.is_some() && last == range.through.as_deref())
        {
            return Ok(files);
        }
        let mut cuts = Vec::new();
        if let Some(last) = last.filter(|_| page.order != KeyOrder::Either) {
            let room = MAX_IN_FLIGHT.saturating_sub(self.running.len() + self.waiting.len() + 1);
            cuts = self
                .cutter
                .cut(&files, prefix.len(), range.through.as_deref(), room);
            range.after = Some(last.into());
        }
        let mut from = page.next;
        self.waiting
            .extend(page.order.divide(range, cuts).map(|range| Pending {
                prefix: Arc::clone(&prefix),
                range,
                from: from.take(),
                last_listed: last_listed.take(),
            }));
        Ok(files)
    }
}

/// The rows that lie in a range, where both are in `order`.
fn rows_in(files: &FileList, range: &KeyRange, order: KeyOrder) -> Range<usize> {
    let up_to = |bound: &str| files.partition_point(0, |key| order.compare(key, bound).is_le());
    let start = range.after.as_deref().map_or(0, up_to);
    start
        ..range
            .through
            .as_deref()
            .map_or(files.len(), up_to)
            .max(start)
}
