//! Lists key ranges side by side, which needs no folder structure.
//!
//! A store's pages are serial, but a listing can start after any key. So the rest of a range that a
//! page leaves unfinished is cut into several. Each such page earns one cut, and a cut wastes at
//! most one request, so a listing makes at most twice the requests of a serial one.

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

/// The most list requests at once, and also the most ranges that cutting may make.
const MAX_IN_FLIGHT: usize = 256;
/// Cuts from an earlier listing are already even. Only once there have been this many pages for
/// each of them has the table grown enough to need more.
const PAGES_PER_GIVEN_CUT: usize = 2;

/// Lists the keys below `root`, relative to it, in a store that lists in order.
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

/// A range of one folder's keys that is yet to be listed.
struct PendingRange {
    prefix: Arc<str>,
    /// In the store's order.
    range: KeyRange,
    continuation: Option<Continuation>,
    /// The last key of the pages that `continuation` follows.
    last_listed: Option<String>,
}

impl PendingRange {
    /// Fetches the range's next page, with its files in the page's order.
    async fn fetch(&mut self, bucket: &Bucket, root: &str) -> Result<Page> {
        let continuation = self.continuation.take();
        let after = self.range.after.as_deref();
        let mut page = pager::fetch(bucket, root, &self.prefix, after, continuation).await?;
        // A key that came late would be taken for one that has been seen, and be dropped.
        let previous = self.last_listed.as_deref().into_iter();
        if !page.order.allows(previous.chain(page.files.keys())) {
            bail!(
                Storage,
                "the store does not list keys in order, as S3 directory buckets don't"
            );
        }
        if let Some(last) = page.files.keys().next_back() {
            self.last_listed = Some(last.to_owned());
        }
        if page.order == KeyOrder::Either {
            page.files = page.files.sorted_by(|a, b| page.order.compare(a, b))?;
        }
        Ok(page)
    }
}

struct Lister {
    bucket: Arc<Bucket>,
    root: Arc<str>,
    /// The caller's range, if the store's order makes the listed ranges cover more than that.
    wanted: Option<KeyRange>,
    waiting: VecDeque<PendingRange>,
    running: JoinSet<Result<(PendingRange, Page)>>,
    /// Pages that are ready for the caller.
    ready: Vec<FileList>,
    cutter: Cutter,
}

impl Lister {
    async fn new(bucket: Arc<Bucket>, root: Arc<str>, request: ListRequest) -> Result<Self> {
        let range_depends_on_order =
            KeyOrder::Either.covering(&request.range, "").as_ref() != Some(&request.range);
        if range_depends_on_order || !request.cuts.is_empty() {
            pager::learn_order(&bucket, &root).await?;
        }
        let order = pager::order_of(&bucket);
        Ok(Self {
            bucket,
            root,
            wanted: (order != KeyOrder::Bytes).then(|| request.range.clone()),
            waiting: first_ranges(&request, order),
            running: JoinSet::new(),
            ready: Vec::new(),
            cutter: Cutter::new(PAGES_PER_GIVEN_CUT * request.cuts.len()),
        })
    }

    async fn next_page(&mut self) -> Result<Option<FileList>> {
        loop {
            self.start_waiting();
            if let Some(files) = self.ready.pop() {
                return Ok(Some(files));
            }
            let Some(finished) = self.running.join_next().await else {
                return Ok(None);
            };
            let (pending, page) = finished??;
            self.take_page(pending, page)?;
        }
    }

    fn start_waiting(&mut self) {
        while self.running.len() < MAX_IN_FLIGHT
            && let Some(mut pending) = self.waiting.pop_front()
        {
            let bucket = Arc::clone(&self.bucket);
            let root = Arc::clone(&self.root);
            self.running.spawn(async move {
                let page = pending.fetch(&bucket, &root).await?;
                Ok((pending, page))
            });
        }
    }

    /// Makes the page's files that lie in its range ready, and queues the rest of the range.
    fn take_page(&mut self, mut pending: PendingRange, page: Page) -> Result<()> {
        let rows = rows_in(&page.files, &pending.range, page.order);
        // This copies the rows, because a slice would keep the whole page in memory.
        let keep = (0..page.files.len()).map(|row| Some(rows.contains(&row)));
        let files = page.files.filter(&keep.collect())?;

        let last = files.keys().next_back();
        let passed_the_end = rows.end < page.files.len();
        let reached_the_end = last.is_some() && last == pending.range.through.as_deref();
        if page.next.is_some() && !passed_the_end && !reached_the_end {
            pending.continuation = page.next;
            self.queue_rest(pending, &files, page.order);
        }

        for mut files in page.order.to_byte_order(files)? {
            if let Some(wanted) = &self.wanted {
                files = files.slice(rows_in(&files, wanted, KeyOrder::Bytes));
            }
            if !files.is_empty() {
                self.ready.push(files);
            }
        }
        Ok(())
    }

    /// Queues what is left of a range after `listed`, cut into several if the budget allows.
    fn queue_rest(&mut self, mut pending: PendingRange, listed: &FileList, order: KeyOrder) {
        let mut cuts = Vec::new();
        if order != KeyOrder::Either
            && let Some(last) = listed.keys().next_back()
        {
            let ranges = self.running.len() + self.waiting.len() + 1;
            let room = MAX_IN_FLIGHT.saturating_sub(ranges);
            let through = pending.range.through.as_deref();
            cuts = self.cutter.cut(listed, pending.prefix.len(), through, room);
            pending.range.after = Some(last.to_owned());
        }
        for range in order.divide(pending.range, cuts) {
            // Only the first of these ranges goes on from the page.
            self.waiting.push_back(PendingRange {
                prefix: Arc::clone(&pending.prefix),
                range,
                continuation: pending.continuation.take(),
                last_listed: pending.last_listed.take(),
            });
        }
    }
}

/// The requested range of each folder, divided at the cuts that the caller gave.
fn first_ranges(request: &ListRequest, order: KeyOrder) -> VecDeque<PendingRange> {
    let mut ranges = VecDeque::new();
    for prefix in &request.prefixes {
        let Some(covering) = order.covering(&request.range, prefix) else {
            continue;
        };
        let first_cut = request.cuts.partition_point(|cut| cut < prefix);
        let cuts = request.cuts[first_cut..]
            .iter()
            .take_while(|cut| cut.starts_with(prefix));
        for range in order.divide(covering, cuts.cloned().collect()) {
            ranges.push_back(PendingRange {
                prefix: prefix.as_str().into(),
                range,
                continuation: None,
                last_listed: None,
            });
        }
    }
    ranges
}

/// The rows that lie in a range, where both the files and the range are in `order`.
fn rows_in(files: &FileList, range: &KeyRange, order: KeyOrder) -> Range<usize> {
    let up_to = |bound: &str| files.partition_point(0, |key| order.compare(key, bound).is_le());
    let start = range.after.as_deref().map_or(0, up_to);
    let end = range.through.as_deref().map_or(files.len(), up_to);
    start..end.max(start)
}
