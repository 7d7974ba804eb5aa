//! Lists key ranges side by side, which needs no folder structure.
//!
//! A store's pages are serial, but a listing can start after any key. A page that leaves its range
//! unfinished earns one credit, and a cut costs one, so there are at most twice the serial requests.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::ListRequest;
use super::cuts::Cutter;
use super::pager::{self, Continuation, Page};
use crate::error::{Result, bail};
use crate::storage::bucket::Bucket;
use crate::storage::file_list::{FileList, KeyRange};

const MOST_IN_FLIGHT: usize = 256;

struct Pending {
    prefix: Arc<str>,
    range: KeyRange,
    from: Option<Continuation>,
}

struct Lister {
    bucket: Arc<Bucket>,
    root: Arc<str>,
    waiting: VecDeque<Pending>,
    running: JoinSet<Result<(Pending, Page)>>,
    cutter: Cutter,
}

pub(in crate::storage) fn list_ranges(
    bucket: Arc<Bucket>,
    root: Arc<str>,
    request: ListRequest,
) -> BoxStream<'static, Result<FileList>> {
    let mut waiting = VecDeque::new();
    for prefix in &request.prefixes {
        let first = request.cuts.partition_point(|cut| cut < prefix);
        let cuts = request.cuts[first..].iter().take_while(|cut| cut.starts_with(prefix)).cloned();
        waiting.extend(request.range.clone().divide(cuts).map(|range| Pending {
            prefix: prefix.as_str().into(),
            range,
            from: None,
        }));
    }
    // Ranges taken from an earlier listing are already even, and there are enough of them.
    let cutter = Cutter::new(if request.cuts.is_empty() { 0 } else { 2 * request.cuts.len() });
    let lister = Lister { bucket, root, waiting, running: JoinSet::new(), cutter };
    stream::try_unfold(lister, |mut lister| async move { Ok(lister.next_page().await?.map(|page| (page, lister))) })
        .boxed()
}

impl Lister {
    async fn next_page(&mut self) -> Result<Option<FileList>> {
        loop {
            self.start_waiting();
            let Some(finished) = self.running.join_next().await else { return Ok(None) };
            let (pending, page) = finished??;
            let files = self.absorb(pending, page)?;
            if !files.is_empty() {
                self.start_waiting();
                return Ok(Some(files));
            }
        }
    }

    fn start_waiting(&mut self) {
        while self.running.len() < MOST_IN_FLIGHT
            && let Some(mut pending) = self.waiting.pop_front()
        {
            let (bucket, root) = (Arc::clone(&self.bucket), Arc::clone(&self.root));
            self.running.spawn(async move {
                let from = pending.from.take();
                let page = pager::fetch(&bucket, &root, &pending.prefix, pending.range.after.as_deref(), from).await?;
                if !page.files.keys().is_sorted_by(|a, b| a < b) {
                    bail!(Storage, "the store does not list keys in order, as S3 directory buckets don't");
                }
                Ok((pending, page))
            });
        }
    }

    /// Returns the page's files that lie in its range, and queues the rest of the range.
    fn absorb(&mut self, Pending { prefix, mut range, .. }: Pending, page: Page) -> Result<FileList> {
        let up_to = |bound: &str| page.files.partition_point(0, |key| key <= bound);
        let start = range.after.as_deref().map_or(0, up_to);
        let end = range.through.as_deref().map_or(page.files.len(), up_to).max(start);
        // A slice would keep the whole page alive.
        let files = page.files.filter(&(0..page.files.len()).map(|row| Some((start..end).contains(&row))).collect())?;
        let last = files.keys().next_back();
        if page.next.is_none() || end < page.files.len() || (last.is_some() && last == range.through.as_deref()) {
            return Ok(files);
        }
        let mut cuts = Vec::new();
        if let Some(last) = last {
            let room = MOST_IN_FLIGHT.saturating_sub(self.running.len() + self.waiting.len() + 1);
            cuts = self.cutter.cut(&files, prefix.len(), range.through.as_deref(), room);
            range.after = Some(last.into());
        }
        let mut from = page.next;
        self.waiting.extend(range.divide(cuts).map(|range| Pending {
            prefix: Arc::clone(&prefix),
            range,
            from: from.take(),
        }));
        Ok(files)
    }
}
