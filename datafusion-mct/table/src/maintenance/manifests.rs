//! Merges chunks into full ones that don't overlap.

use std::sync::Arc;

use itertools::Itertools;
use mct_common::error::Result;
use mct_manifest::cache::{
    CHUNK_FILES, Chunk, ChunkSink, Cursor, Edit, Entries, Manifest, Operation, Wanted,
};

use super::tier;

pub struct ManifestRewrite {
    pub all: bool,
    pub min_inputs: usize,
    pub max_bytes: u64,
    pub dry_run: bool,
}

/// Returns how many chunks were rewritten, and how many they became.
pub async fn rewrite_manifests(
    manifest: &Manifest,
    rewrite: &ManifestRewrite,
) -> Result<(usize, usize)> {
    loop {
        let base = manifest.latest_existing().await?;
        // A quarter is kept in hand, because chunks don't compress alike.
        let bytes_per_file = (base.total(|chunk| chunk.size) * 5 / 4)
            .div_ceil(base.files().max(1))
            .max(1);
        let files_per_chunk =
            (rewrite.max_bytes / bytes_per_file).clamp(1, CHUNK_FILES as u64) as usize;
        let is_large = |chunk: &Arc<Chunk>| chunk.size > rewrite.max_bytes && chunk.files > 1;
        let chosen = base
            .chunks
            .iter()
            .filter(|chunk| {
                rewrite.all || is_large(chunk) || (chunk.files as usize) < files_per_chunk / 2
            })
            .cloned()
            .collect_vec();
        if chosen.is_empty()
            || !(rewrite.all
                || chosen.len() >= rewrite.min_inputs.max(2)
                || chosen.iter().any(is_large))
        {
            return Ok((0, 0));
        }
        if rewrite.dry_run {
            return Ok((
                chosen.len(),
                (chosen.iter().map(|chunk| chunk.files).sum::<u64>() as usize)
                    .div_ceil(files_per_chunk),
            ));
        }
        let mut edit = Edit::new(manifest, Operation::RewriteManifests, &base);
        (edit.added, edit.removed) = (merge(manifest, &chosen, files_per_chunk).await?, chosen);
        if manifest.commit(&edit).await?.is_some() {
            return Ok((edit.removed.len(), edit.added.len()));
        }
    }
}

/// Gives way to any other commit: the next refresh tries again.
pub(super) async fn merge_small_chunks(manifest: &Manifest) -> Result<()> {
    let base = manifest.latest_existing().await?;
    let small = base
        .chunks
        .iter()
        .filter(|chunk| (chunk.files as usize) < CHUNK_FILES / 2)
        .cloned()
        .collect();
    let mut edit = Edit::new(manifest, Operation::RewriteManifests, &base);
    edit.removed = tier(small, |chunk| chunk.files);
    if !edit.removed.is_empty() {
        edit.added = merge(manifest, &edit.removed, CHUNK_FILES).await?;
        manifest.commit(&edit).await?;
    }
    Ok(())
}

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
    // No cursor has a key below the nearest reach that it can't hand out at once.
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
