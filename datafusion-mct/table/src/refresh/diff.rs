//! Merges a sorted listing with the manifest.
//!
//! New and changed files go into new chunks, so a chunk is rewritten only if it loses a file.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::Result;
use mct_manifest::cache::{CHUNK_FILES, Chunk, ChunkSink, Cursor, Edit, Manifest, Wanted};
use mct_scan::dataset::Dataset;
use mct_scan::scan::FileFilter;
use mct_storage::{FileList, SortedListing};

/// How many chunks are rewritten at once. Each takes a core, and memory for its entries.
const CONCURRENT_REWRITES: usize = 4;

/// A chunk of the base snapshot, read in step with the listing.
struct OldChunk {
    cursor: Cursor,
    /// For each entry read so far, whether it stays.
    keep: Vec<bool>,
}

/// A chunk that must be written again, with only some of its entries.
struct Rewrite {
    manifest: Manifest,
    chunk: Arc<Chunk>,
    keep: BooleanArray,
}

/// Fills in the edit that makes its base match the listing, which covers the given partitions or
/// all.
pub(super) async fn merge(
    dataset: &Dataset,
    manifest: &Manifest,
    listing: &SortedListing,
    partitions: Option<&FileFilter>,
    edit: &mut Edit,
) -> Result<()> {
    let filter = partitions
        .cloned()
        .unwrap_or_else(|| FileFilter::none(dataset));
    let scope = filter.scope()?;
    let mut old = chunks_to_compare(dataset, manifest, &filter, &edit.base.chunks)?;
    // An entry outside the scope stays, though the listing lacks it.
    let outside_scope = |files: &FileList| -> Result<Vec<bool>> {
        if partitions.is_none() {
            return Ok(vec![false; files.len()]);
        }
        let in_scope = scope.covers(&dataset.layout, files)?;
        Ok(in_scope.values().iter().map(|inside| !inside).collect())
    };

    let mut new = ChunkSink::new(manifest, Vec::new(), CHUNK_FILES);
    for index in 0..listing.page_count() {
        let page = listing.page(index)?;
        let mut is_new = vec![true; page.len()];
        for OldChunk { cursor, keep } in &mut old {
            while let Some((start, entries)) = cursor.next_through(page.key(page.len() - 1)).await?
            {
                keep.extend(outside_scope(&entries.files)?);
                for (row, listed) in entries.files.common_rows(&page) {
                    let is_same = same_row(&entries.files, row, &page, listed);
                    keep[start + row] = is_same;
                    is_new[listed] = !is_same;
                    edit.changes.changed += u64::from(!is_same);
                }
            }
        }
        let added = page.filter(&is_new.into())?;
        edit.changes.added += added.len() as u64;
        new.push(added.into()).await?;
    }
    // A changed file was counted as added too, and below is counted as removed.
    edit.changes.added -= edit.changes.changed;

    let mut rewrites = Vec::new();
    for OldChunk {
        mut cursor,
        mut keep,
    } in old
    {
        let chunk = Arc::clone(&cursor.chunk);
        while let Some((_, entries)) = cursor.next_through(&chunk.last_key).await? {
            keep.extend(outside_scope(&entries.files)?);
        }
        let keep = BooleanArray::from(keep);
        edit.changes.removed += keep.false_count() as u64;
        if keep.false_count() > 0 || !manifest.is_current(&chunk) {
            edit.removed.push(Arc::clone(&chunk));
            if keep.true_count() > 0 {
                rewrites.push(Rewrite {
                    manifest: manifest.clone(),
                    chunk,
                    keep,
                });
            }
        }
    }
    edit.changes.removed -= edit.changes.changed;
    let start = |rewrite: Rewrite| async move { SpawnedTask::spawn(rewrite.run()).await? };
    let rewritten: Vec<_> = stream::iter(rewrites)
        .map(start)
        .buffer_unordered(CONCURRENT_REWRITES)
        .try_collect()
        .await?;
    edit.added = rewritten
        .into_iter()
        .flatten()
        .chain(new.finish().await?)
        .collect();
    Ok(())
}

/// Opens the chunks that may have files in the filter's partitions.
fn chunks_to_compare(
    dataset: &Dataset,
    manifest: &Manifest,
    filter: &FileFilter,
    chunks: &[Arc<Chunk>],
) -> Result<Vec<OldChunk>> {
    let pruner = filter.pruner()?;
    let may_overlap = pruner.keep_by_key_bounds(&pruner.chunk_bounds(dataset, manifest, chunks)?);
    let schema = FileList::schema();
    let wanted = Wanted::listed(schema.fields().iter().map(|field| field.name().as_str()));
    let mut old = Vec::new();
    for (chunk, may_overlap) in chunks.iter().zip(may_overlap) {
        // Bounds leave out the partitions of files with no rows, so they can't rule out a chunk
        // that has any.
        if may_overlap || chunk.has_empty_files {
            old.push(OldChunk {
                cursor: manifest.cursor(chunk, wanted.clone()),
                keep: Vec::new(),
            });
        }
    }
    Ok(old)
}

/// Whether the manifest's entry for a file still says what the listing does.
fn same_row(old: &FileList, row: usize, new: &FileList, listed: usize) -> bool {
    old.same_content(row, new, listed)
        && old.modified(row) == new.modified(listed)
        && old.storage_class(row) == new.storage_class(listed)
}

impl Rewrite {
    async fn run(self) -> Result<Option<Arc<Chunk>>> {
        let Self {
            manifest,
            chunk,
            keep,
        } = self;
        let analyzed = manifest.analyzed_columns(std::slice::from_ref(&chunk));
        let files = keep.true_count();
        let mut start = 0;
        let kept = manifest
            .read(vec![chunk], Wanted::Everything)
            .map(move |slice| {
                let slice = slice?;
                let keep_of_slice = keep.slice(start, slice.len());
                start += slice.len();
                slice.filter(&keep_of_slice)
            });
        manifest.write_chunk(kept.boxed(), &analyzed, files).await
    }
}
