//! Streams a scan's files as pruned slices.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray};
use datafusion::arrow::compute::{filter, is_null, take};
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::ColumnBounds;
use mct_common::error::{Result, bail};
use mct_manifest::cache::{Chunk, Entries, Wanted};
use mct_manifest::layout::{Listing, PartitionValues, Scope};
use mct_storage::FileList;

use super::fetcher::Fetcher;
use super::pruner::Pruner;
use super::{Inventory, Scan, Share, UnlistedPart};

/// Some files, with all that a scan needs to know of them.
#[derive(Debug)]
pub(super) struct Slice {
    pub entries: Entries,
    pub partitions: PartitionValues,
    /// The ordinal of the first file, where no file has been pruned.
    pub first_ordinal: usize,
    /// The generation of the predicates that it was pruned with.
    pub generation: u64,
}

impl Slice {
    /// The files that `keep` selects. Their ordinals are then no longer known.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let of_file = filter(&self.partitions.of_file, keep)?
            .as_primitive()
            .clone();
        let partitions = PartitionValues {
            partitions: self.partitions.partitions.clone(),
            of_file,
        };
        Ok(Self {
            entries: self.entries.filter(keep)?,
            partitions,
            ..*self
        })
    }

    /// The files at these positions.
    pub fn range(&self, rows: Range<usize>) -> Result<Self> {
        let partitions = PartitionValues {
            partitions: self.partitions.partitions.clone(),
            of_file: self.partitions.of_file.slice(rows.start, rows.len()),
        };
        Ok(Self {
            first_ordinal: self.first_ordinal + rows.start,
            entries: self.entries.slice(rows)?,
            partitions,
            ..*self
        })
    }
}

fn pages_of(listing: Arc<Listing>) -> impl Stream<Item = Result<FileList>> {
    stream::iter(0..listing.files.page_count()).map(move |page| listing.files.page(page))
}

/// Lists the files that the coordinator saw, or fails. It never gives fewer.
async fn list_part(scan: &Scan, part: UnlistedPart) -> Result<Listing> {
    let dataset = &scan.dataset;
    if dataset.folder()?.is_missing() && part.files > 0 {
        bail!(
            Storage,
            "the folder {} does not exist on this machine",
            dataset.location
        );
    }
    let scope = Scope {
        range: part.range,
        as_of: Some(part.as_of),
        ..scan.filter.scope()?
    };
    let was_there = |files: &FileList| {
        Ok((0..files.len())
            .map(|row| Some(files.modified(row) <= part.newest))
            .collect())
    };
    let listing = dataset.list(&scope, None).await?;
    let listing = listing.filter(dataset.memory_pool(), was_there)?;
    if listing.files.files() < part.files {
        bail!(
            Stale,
            "files of {} changed or went while the statement ran, so run it again",
            dataset.name
        );
    }
    Ok(listing)
}

impl Fetcher {
    /// The scan's files, less those that its predicates rule out. A slice of a chunk that is ruled
    /// out without being read is `None`.
    pub fn slices(self: &Arc<Self>) -> BoxStream<'static, Result<Option<Slice>>> {
        match &self.scan.inventory {
            Inventory::Files(lists) => self.slices_of_pages(stream::iter(lists.clone()).map(Ok)),
            Inventory::Listed(listing) => self.slices_of_pages(pages_of(Arc::clone(listing))),
            Inventory::Unlisted(parts) => {
                let scan = Arc::clone(&self.scan);
                let list = move |part| {
                    let scan = Arc::clone(&scan);
                    async move { list_part(&scan, part).await.map(Arc::new).map(pages_of) }
                };
                self.slices_of_pages(stream::iter(parts.clone()).then(list).try_flatten())
            }
            Inventory::Cached { chunks, .. } => self.slices_of_chunks(chunks),
        }
    }

    fn slices_of_pages(
        self: &Arc<Self>,
        pages: impl Stream<Item = Result<FileList>> + Send + 'static,
    ) -> BoxStream<'static, Result<Option<Slice>>> {
        let fetcher = Arc::clone(self);
        let mut next_ordinal = 0;
        let to_slice = move |files: Result<FileList>| {
            let files = files?;
            let first_ordinal = next_ordinal;
            next_ordinal += files.len();
            let pruner = fetcher.pruner()?;
            Ok(Some(fetcher.slice_of(
                files.into(),
                first_ordinal,
                &pruner,
            )?))
        };
        pages.map(to_slice).boxed()
    }

    /// Reads several slices of the manifest at once, each in a task of its own.
    fn slices_of_chunks(
        self: &Arc<Self>,
        chunks: &[(Arc<Chunk>, Share)],
    ) -> BoxStream<'static, Result<Option<Slice>>> {
        let mut slices = Vec::new();
        for (chunk, share) in chunks {
            slices.extend((0..chunk.slices()).map(|slice| (Arc::clone(chunk), *share, slice)));
        }
        let fetcher = Arc::clone(self);
        let load = move |(chunk, share, slice): (Arc<Chunk>, Share, usize)| {
            let fetcher = Arc::clone(&fetcher);
            let task = SpawnedTask::spawn(async move { fetcher.load(&chunk, share, slice).await });
            async move { task.await? }
        };
        // Under a limit the first slice is read alone, because it may be the only one that is
        // needed.
        let alone = if self.scan.has_limit { 1 } else { 0 };
        let rest = slices.split_off(alone.min(slices.len()));
        let cache = self.scan.dataset.cache.as_ref();
        let read_ahead = cache.map_or(1, |cache| cache.manifest.read_ahead());
        let first = stream::iter(slices).then(load.clone());
        let rest = stream::iter(rest).map(load).buffered(read_ahead);
        first.chain(rest).boxed()
    }

    /// Rules a slice out by its chunk's summary, then by its statistics, and only then decodes its
    /// keys.
    async fn load(&self, chunk: &Arc<Chunk>, share: Share, slice: usize) -> Result<Option<Slice>> {
        let dataset = &self.scan.dataset;
        let manifest = &dataset.cached()?.manifest;
        let pruner = self.pruner()?;
        let is_current = manifest.is_current(chunk);

        // The count for the metrics is exact unless copies hold some of the chunk, or it is shared
        // out.
        let copied = if is_current { chunk.copied_files() } else { 0 };
        let uncopied = (chunk.files - copied) as usize;
        let files = chunk.files_in_slice(slice) * uncopied / chunk.files as usize / share.of;

        let summary = pruner.chunk_bounds(dataset, manifest, std::slice::from_ref(chunk))?;
        if !pruner.keep_by_key_bounds(&summary)[0] {
            self.metrics.skipped_by_partition.add(files);
            return Ok(None);
        }
        if !pruner.keep_by_statistics(&summary)[0] {
            self.metrics.skipped_by_statistics.add(files);
            return Ok(None);
        }

        let columns = self.analyzed_and_tested(chunk, &pruner);
        let mut bounds = None;
        // A single file's bounds are its chunk's.
        if is_current && chunk.files > 1 && !columns.is_empty() {
            let of_files = manifest.read_bounds(chunk, slice, &columns).await?;
            let may_match = pruner.keep_by_statistics(&of_files).contains(&true);
            // With a test of partitions the keys are read anyway, to count each skip under its
            // reason.
            if !may_match && !pruner.tests_partitions() {
                self.metrics.skipped_by_statistics.add(files);
                return Ok(None);
            }
            bounds = Some(of_files);
        }

        let mut wanted = Wanted::listed(["etag"]).with_statistics([]);
        if chunk.copied_files() > 0 {
            wanted = wanted.with_copies();
        }
        let mut entries = manifest.read_slice(chunk, slice, &wanted).await?;
        entries.bounds = bounds.unwrap_or(entries.bounds);
        if share != Share::ALL {
            let in_share = (0..entries.len()).map(|row| Some(share.includes(row)));
            entries = entries.filter(&in_share.collect())?;
        }
        // A file that has a copy is read from that.
        if entries.copies.null_count() < entries.len() {
            entries = entries.filter(&is_null(&entries.copies)?)?;
        }
        self.slice_of(entries, 0, &pruner).map(Some)
    }

    /// The data columns whose bounds the chunk holds and the predicates test.
    fn analyzed_and_tested(&self, chunk: &Chunk, pruner: &Pruner) -> Vec<String> {
        let columns = &self.scan.dataset.definition.columns;
        columns
            .iter()
            .map(|column| &column.name)
            .filter(|name| pruner.statistics_columns().contains(name))
            .filter(|name| chunk.summary.columns.contains_key(*name))
            .cloned()
            .collect_vec()
    }

    fn slice_of(&self, entries: Entries, first_ordinal: usize, pruner: &Pruner) -> Result<Slice> {
        let partitions = self.scan.dataset.layout.values(&entries.files)?;
        let slice = Slice {
            entries,
            partitions,
            first_ordinal,
            generation: 0,
        };
        self.prune(slice, pruner)
    }

    /// Drops the files that their partition or their statistics rule out, and counts them.
    pub fn prune(&self, mut slice: Slice, pruner: &Pruner) -> Result<Slice> {
        let before = slice.entries.len();
        if pruner.tests_partitions() {
            let wanted = pruner.keep_partitions(&slice.partitions.partitions)?;
            slice = slice.filter(take(&wanted, &slice.partitions.of_file, None)?.as_boolean())?;
        }
        let in_partitions = slice.entries.len();

        // A predicate such as `day = 1 OR id = 5` needs the bounds of partition keys too.
        let mut bounds = slice.entries.bounds.clone();
        for (index, key) in self.scan.dataset.layout.keys.iter().enumerate() {
            if pruner.statistics_columns().contains(&key.name) {
                let values = slice.partitions.column(index)?;
                let of_key = ColumnBounds::of_constants(&values, &bounds.rows)?;
                bounds.columns.insert(key.name.clone(), of_key);
            }
        }
        if !bounds.columns.is_empty() || bounds.rows.null_count() < bounds.len() {
            slice = slice.filter(&pruner.keep_by_statistics(&bounds).into())?;
        }

        let metrics = &self.metrics;
        metrics.skipped_by_partition.add(before - in_partitions);
        metrics
            .skipped_by_statistics
            .add(in_partitions - slice.entries.len());
        slice.generation = pruner.generation;
        Ok(slice)
    }
}
