//! Merges a sorted listing with the manifest.
//!
//! New and changed files go into new chunks, so a chunk is rewritten only if it loses a file.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};
use mct_common::error::Result;
use mct_manifest::cache::{CHUNK_FILES, Chunk, ChunkSink, Cursor, Edit, Manifest, Wanted};
use mct_storage::{FileList, SortedListing};

use crate::dataset::Dataset;
use crate::scan::FileFilter;

struct OldChunk {
    cursor: Cursor,
    keep: Vec<bool>,
}

/// Fills in the edit that makes its base match the listing, which covers the given partitions or all.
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
    let (scope, pruner) = (filter.scope()?, filter.pruner()?);
    let touched =
        pruner.keep_by_key_bounds(&pruner.chunk_bounds(dataset, manifest, &edit.base.chunks)?);
    let schema = FileList::schema();
    let wanted = Wanted::listed(schema.fields().iter().map(|field| field.name().as_str()));
    // Bounds leave out the partitions of files with no rows, so they can't excuse a chunk that has any.
    let chunks = edit
        .base
        .chunks
        .iter()
        .zip(touched)
        .filter(|(chunk, touched)| *touched || chunk.has_empty_files);
    let mut old: Vec<_> = chunks
        .map(|(chunk, _)| OldChunk {
            cursor: manifest.cursor(chunk, wanted.clone()),
            keep: Vec::new(),
        })
        .collect();
    let outside_scope = |files: &FileList| -> Result<Vec<bool>> {
        if partitions.is_none() {
            return Ok(vec![false; files.len()]);
        }
        Ok(scope
            .covers(&dataset.layout, files)?
            .values()
            .iter()
            .map(|inside| !inside)
            .collect())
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
                    keep[start + row] = same_row(&entries.files, row, &page, listed);
                    is_new[listed] = !keep[start + row];
                    edit.changes.changed += u64::from(is_new[listed]);
                }
            }
        }
        let added = page.filter(&is_new.into())?;
        edit.changes.added += added.len() as u64;
        new.push(added.into()).await?;
    }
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
            rewrites.extend((keep.true_count() > 0).then_some((manifest.clone(), chunk, keep)));
        }
    }
    edit.changes.removed -= edit.changes.changed;
    let start = |(manifest, chunk, keep)| async move {
        SpawnedTask::spawn(rewrite(manifest, chunk, keep)).await?
    };
    let rewritten: Vec<_> = stream::iter(rewrites)
        .map(start)
        .buffer_unordered(4)
        .try_collect()
        .await?;
    edit.added = rewritten
        .into_iter()
        .flatten()
        .chain(new.finish().await?)
        .collect();
    Ok(())
}

fn same_row(old: &FileList, row: usize, new: &FileList, listed: usize) -> bool {
    old.same_content(row, new, listed)
        && old.modified(row) == new.modified(listed)
        && old.storage_class(row) == new.storage_class(listed)
}

async fn rewrite(
    manifest: Manifest,
    chunk: Arc<Chunk>,
    keep: BooleanArray,
) -> Result<Option<Arc<Chunk>>> {
    let (analyzed, mut start) = (manifest.analyzed_columns(std::slice::from_ref(&chunk)), 0);
    let files = keep.true_count();
    let kept = manifest
        .read(vec![chunk], Wanted::Everything)
        .map(move |slice| {
            let slice = slice?;
            start += slice.len();
            slice.filter(&keep.slice(start - slice.len(), slice.len()))
        });
    manifest.write_chunk(kept.boxed(), &analyzed, files).await
}
