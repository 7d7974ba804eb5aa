//! Streams a scan's files as pruned slices.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray};
use datafusion::arrow::compute::{filter, is_null, take};
use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use mct_common::bounds::ColumnBounds;
use mct_common::error::Result;
use mct_manifest::cache::{Chunk, Entries, Wanted};
use mct_manifest::layout::{Listing, PartitionValues};
use mct_storage::FileList;

use super::fetcher::Fetcher;
use super::filter::Pruner;
use super::{Inventory, Share};

/// Some files, with all that a scan needs to know of them.
#[derive(Debug)]
pub(super) struct Slice {
    pub entries: Entries,
    pub partitions: PartitionValues,
    /// The ordinal of the first file, where no file has been pruned.
    pub first_ordinal: usize,
    /// Of the predicates that it was pruned with.
    pub generation: u64,
}

impl Slice {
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

    pub fn range(&self, rows: std::ops::Range<usize>) -> Result<Self> {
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
async fn list_part(scan: &super::Scan, part: super::UnlistedPart) -> Result<Listing> {
    use mct_common::error::bail;
    let dataset = &scan.dataset;
    if dataset.folder()?.is_missing() && part.files > 0 {
        bail!(
            Storage,
            "the folder {} does not exist on this machine",
            dataset.location
        );
    }
    let scope = mct_manifest::layout::Scope {
        range: part.range,
        as_of: Some(part.as_of),
        ..scan.filter.scope()?
    };
    let was_there = |files: &FileList| {
        Ok((0..files.len())
            .map(|row| Some(files.modified(row) <= part.newest))
            .collect())
    };
    let listing = dataset
        .list(&scope, None)
        .await?
        .filter(dataset.memory_pool(), was_there)?;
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
    pub fn slices(self: &Arc<Self>) -> BoxStream<'static, Result<Option<Slice>>> {
        let fetcher = Arc::clone(self);
        let listed = move |first_ordinal: &mut usize, files: Result<FileList>| {
            let slice = files.and_then(|files| {
                let first = std::mem::replace(first_ordinal, *first_ordinal + files.len());
                fetcher
                    .slice_of(files.into(), first, &*fetcher.pruner()?)
                    .map(Some)
            });
            std::future::ready(Some(slice))
        };
        match &self.scan.inventory {
            Inventory::Files(lists) => stream::iter(lists.clone()).map(Ok).scan(0, listed).boxed(),
            Inventory::Listed(listing) => pages_of(Arc::clone(listing)).scan(0, listed).boxed(),
            Inventory::Unlisted(parts) => {
                let scan = Arc::clone(&self.scan);
                let list = move |part| {
                    let scan = Arc::clone(&scan);
                    async move { list_part(&scan, part).await.map(Arc::new).map(pages_of) }
                };
                let pages = stream::iter(parts.clone()).then(list).try_flatten();
                pages.scan(0, listed).boxed()
            }
            Inventory::Cached { chunks, .. } => {
                let slices = chunks
                    .iter()
                    .flat_map(|(chunk, share)| {
                        (0..chunk.slices()).map(|slice| (Arc::clone(chunk), *share, slice))
                    })
                    .collect_vec();
                let fetcher = Arc::clone(self);
                let load = move |(chunk, share, slice): (Arc<Chunk>, Share, usize)| {
                    let fetcher = Arc::clone(&fetcher);
                    let task =
                        SpawnedTask::spawn(async move { fetcher.load(&chunk, share, slice).await });
                    async move { task.await? }
                };
                // The first slice is read alone, because it may be the only one that is needed.
                let (first, rest) =
                    slices.split_at(slices.len().min(usize::from(self.scan.has_limit)));
                let ahead = self
                    .scan
                    .dataset
                    .cache
                    .as_ref()
                    .map_or(1, |cache| cache.manifest.read_ahead());
                stream::iter(first.to_vec())
                    .then(load.clone())
                    .chain(stream::iter(rest.to_vec()).map(load).buffered(ahead))
                    .boxed()
            }
        }
    }

    /// Rules a slice out by its chunk's summary, then by its statistics, and only then decodes its keys.
    async fn load(&self, chunk: &Arc<Chunk>, share: Share, slice: usize) -> Result<Option<Slice>> {
        let (manifest, pruner) = (&self.scan.dataset.cached()?.manifest, self.pruner()?);
        let is_current = manifest.is_current(chunk);
        // Counts are exact unless copies hold some of the chunk, or it is shared out.
        let files = chunk.files_in_slice(slice)
            * (chunk.files - if is_current { chunk.copied_files() } else { 0 }) as usize
            / chunk.files as usize
            / share.of;
        let summary =
            pruner.chunk_bounds(&self.scan.dataset, manifest, std::slice::from_ref(chunk))?;
        if !pruner.keep_by_key_bounds(&summary)[0] {
            self.metrics.skipped_by_partition.add(files);
            return Ok(None);
        }
        if !pruner.keep_by_statistics(&summary)[0] {
            self.metrics.skipped_by_statistics.add(files);
            return Ok(None);
        }
        let columns = self
            .scan
            .dataset
            .definition
            .columns
            .iter()
            .map(|column| &column.name);
        let columns = columns
            .filter(|name| {
                // A single file's bounds are its chunk's.
                is_current
                    && chunk.files > 1
                    && pruner.statistics_columns().contains(name)
                    && chunk.summary.columns.contains_key(*name)
            })
            .cloned()
            .collect_vec();
        let mut wanted = Wanted::listed(["etag"]).with_statistics([]);
        if chunk.copied_files() > 0 {
            wanted = wanted.with_copies();
        }
        let bounds = if columns.is_empty() {
            None
        } else {
            Some(manifest.read_bounds(chunk, slice, &columns).await?)
        };
        if bounds
            .as_ref()
            .is_some_and(|bounds| !pruner.keep_by_statistics(bounds).contains(&true))
            && !pruner.tests_partitions()
        {
            self.metrics.skipped_by_statistics.add(files);
            return Ok(None);
        }
        let mut entries = manifest.read_slice(chunk, slice, &wanted).await?;
        entries.bounds = bounds.unwrap_or(entries.bounds);
        if share != Share::ALL {
            entries = entries.filter(
                &(0..entries.len())
                    .map(|row| Some(share.includes(row)))
                    .collect(),
            )?;
        }
        if entries.copies.null_count() < entries.len() {
            entries = entries.filter(&is_null(&entries.copies)?)?;
        }
        self.slice_of(entries, 0, &pruner).map(Some)
    }

    fn slice_of(&self, entries: Entries, first_ordinal: usize, pruner: &Pruner) -> Result<Slice> {
        let partitions = self.scan.dataset.layout.values(&entries.files)?;
        self.prune(
            Slice {
                entries,
                partitions,
                first_ordinal,
                generation: 0,
            },
            pruner,
        )
    }

    pub fn prune(&self, mut slice: Slice, pruner: &Pruner) -> Result<Slice> {
        let before = slice.entries.len();
        if pruner.tests_partitions() {
            let wanted = pruner.keep_partitions(&slice.partitions.partitions)?;
            slice = slice.filter(take(&wanted, &slice.partitions.of_file, None)?.as_boolean())?;
        }
        let (in_partitions, mut bounds) = (slice.entries.len(), slice.entries.bounds.clone());
        // A predicate such as `day = 1 OR id = 5` needs both kinds of column.
        for (index, key) in self
            .scan
            .dataset
            .layout
            .keys
            .iter()
            .enumerate()
            .filter(|(_, key)| pruner.statistics_columns().contains(&key.name))
        {
            bounds.columns.insert(
                key.name.clone(),
                ColumnBounds::of_constants(&slice.partitions.column(index)?, &bounds.rows)?,
            );
        }
        if !bounds.columns.is_empty() || bounds.rows.null_count() < bounds.len() {
            slice = slice.filter(&pruner.keep_by_statistics(&bounds).into())?;
        }
        self.metrics
            .skipped_by_partition
            .add(before - in_partitions);
        self.metrics
            .skipped_by_statistics
            .add(in_partitions - slice.entries.len());
        Ok(Slice {
            generation: pruner.generation,
            ..slice
        })
    }
}
