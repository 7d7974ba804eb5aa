//! Merges chunks into full ones that don't overlap.

use std::sync::Arc;

use itertools::Itertools;
use mct_common::error::Result;
use mct_manifest::cache::{
    CHUNK_FILES, Chunk, ChunkSink, Cursor, Edit, Entries, Manifest, Operation, Snapshot, Wanted,
};

use super::choose_to_merge;

/// Which chunks to rewrite.
pub(crate) struct ManifestRewrite {
    /// Every chunk, and not only those that are too small or too large.
    pub all: bool,
    /// Fewer small chunks than this are not worth a rewrite.
    pub min_inputs: usize,
    /// The size that no chunk should pass.
    pub max_bytes: u64,
    pub dry_run: bool,
}

/// Chunks don't compress alike, so one is planned as if its entries were a quarter larger.
const SIZE_MARGIN_PERCENT: u64 = 125;

/// Returns how many chunks were rewritten, and how many they became.
pub(crate) async fn rewrite_manifests(
    manifest: &Manifest,
    rewrite: &ManifestRewrite,
) -> Result<(usize, usize)> {
    // It starts over whenever another commit gets in first.
    loop {
        let base = manifest.latest_existing().await?;
        let files_per_chunk = files_per_chunk(&base, rewrite.max_bytes);
        let is_large = |chunk: &Arc<Chunk>| chunk.size > rewrite.max_bytes && chunk.files > 1;
        let is_small = |chunk: &Arc<Chunk>| (chunk.files as usize) < files_per_chunk / 2;
        let chosen = base
            .chunks
            .iter()
            .filter(|chunk| rewrite.all || is_large(chunk) || is_small(chunk))
            .cloned()
            .collect_vec();
        let is_worthwhile =
            rewrite.all || chosen.len() >= rewrite.min_inputs.max(2) || chosen.iter().any(is_large);
        if chosen.is_empty() || !is_worthwhile {
            return Ok((0, 0));
        }
        if rewrite.dry_run {
            let files: u64 = chosen.iter().map(|chunk| chunk.files).sum();
            return Ok((chosen.len(), (files as usize).div_ceil(files_per_chunk)));
        }
        let mut edit = Edit::new(manifest, Operation::RewriteManifests, &base);
        edit.added = merge(manifest, &chosen, files_per_chunk).await?;
        edit.removed = chosen;
        if manifest.commit(&edit).await?.is_some() {
            return Ok((edit.removed.len(), edit.added.len()));
        }
    }
}

/// How many files a chunk of `max_bytes` can hold, judging by the snapshot's chunks.
fn files_per_chunk(snapshot: &Snapshot, max_bytes: u64) -> usize {
    let bytes = snapshot.total(|chunk| chunk.size) * SIZE_MARGIN_PERCENT / 100;
    let bytes_per_file = bytes.div_ceil(snapshot.files().max(1)).max(1);
    (max_bytes / bytes_per_file).clamp(1, CHUNK_FILES as u64) as usize
}

/// Merges the small chunks that refreshes leave. If another commit gets in first, the next refresh
/// tries again.
pub(super) async fn merge_small_chunks(manifest: &Manifest) -> Result<()> {
    let base = manifest.latest_existing().await?;
    let small = base
        .chunks
        .iter()
        .filter(|chunk| (chunk.files as usize) < CHUNK_FILES / 2)
        .cloned()
        .collect();
    let mut edit = Edit::new(manifest, Operation::RewriteManifests, &base);
    edit.removed = choose_to_merge(small, |chunk| chunk.files);
    if !edit.removed.is_empty() {
        edit.added = merge(manifest, &edit.removed, CHUNK_FILES).await?;
        manifest.commit(&edit).await?;
    }
    Ok(())
}

/// Writes the entries of `chunks` to new chunks, in key order.
async fn merge(
    manifest: &Manifest,
    chunks: &[Arc<Chunk>],
    files_per_chunk: usize,
) -> Result<Vec<Arc<Chunk>>> {
    let mut sink = ChunkSink::new(manifest, manifest.analyzed_columns(chunks), files_per_chunk);
    let mut cursors = chunks
        .iter()
        .map(|chunk| manifest.cursor(chunk, Wanted::Everything))
        .collect_vec();
    // Each round merges the keys up to the lowest of the cursors' reaches, so that it holds only a
    // little of each chunk.
    while let Some(through) = cursors.iter().map(Cursor::reach).min().map(String::from) {
        let mut parts = Vec::new();
        for cursor in &mut cursors {
            while let Some((_, entries)) = cursor.next_through(&through).await? {
                parts.push(entries);
            }
        }
        sink.push(Entries::merge(&parts)?).await?;
        cursors.retain(|cursor| !cursor.is_done());
    }
    sink.finish().await
}
