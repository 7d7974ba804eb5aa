//! Records statistics or copies against files, wherever in the manifest those are by then.
//!
//! Reading files takes long, and refreshes go on meanwhile. So what was learnt is matched to the
//! latest snapshot by key and content, and applies only to files that have not changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{StringArray, UInt32Array};
use datafusion::arrow::compute::take;
use futures::StreamExt;
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::{Result, bail};
use mct_common::types::Column;
use mct_storage::FileList;

use super::{Chunk, CopySet, Edit, Entries, Manifest, Operation, Snapshot, Wanted};

/// What [`Notes`] record about their files.
#[derive(Debug, Clone)]
pub enum Note {
    /// The entries' bounds replace what the manifest has.
    Statistics,
    /// The entries' rows are in these copies.
    Copied(Arc<CopySet>),
}

/// What was learnt about files of one snapshot. It applies to those that have not changed since.
#[derive(Debug)]
pub struct Notes {
    pub note: Note,
    /// The snapshot in which the files were found.
    pub base: Arc<Snapshot>,
    /// The chunks of `base` that hold them.
    pub chunks: Vec<Arc<Chunk>>,
    pub entries: Vec<Entries>,
}

impl Notes {
    /// How many files the notes are about.
    pub fn files(&self) -> usize {
        self.entries.iter().map(Entries::len).sum()
    }

    /// Drops the files at these positions, counted across all entries.
    pub fn drop_files(&mut self, ordinals: &HashSet<usize>) -> Result<()> {
        let mut first = 0;
        for entries in &mut self.entries {
            let end = first + entries.len();
            let keep = (first..end).map(|ordinal| Some(!ordinals.contains(&ordinal)));
            *entries = entries.filter(&keep.collect())?;
            first = end;
        }
        Ok(())
    }

    /// The entries whose keys overlap the range from `first` to `last`.
    fn overlapping(&self, first: &str, last: &str) -> impl Iterator<Item = &Entries> {
        self.entries.iter().filter(move |noted| {
            !noted.is_empty()
                && noted.files.key(0) <= last
                && first <= noted.files.key(noted.len() - 1)
        })
    }

    /// Whether a chunk of a later snapshot may hold some of the files.
    fn may_be_in(&self, chunk: &Chunk) -> bool {
        let is_source = self.chunks.iter().any(|source| source.name == chunk.name);
        // Files move only into chunks that were written since.
        let is_new = !self.base.holds(chunk);
        let mut overlapping = self.overlapping(&chunk.first_key, &chunk.last_key);
        (is_source || is_new) && overlapping.next().is_some()
    }

    fn has_bounds_for(&self, column: &Column) -> bool {
        self.entries
            .iter()
            .any(|entries| entries.bounds.columns.contains_key(&column.name))
    }

    /// Applies the notes to one slice of a chunk, which is never empty.
    fn apply(&self, mut slice: Entries) -> Result<Entries> {
        match &self.note {
            Note::Statistics => slice.bounds = self.new_bounds(&slice)?,
            Note::Copied(copies) => slice.copies = self.new_copy_ids(&slice, &copies.ids[0]),
        }
        Ok(slice)
    }

    /// The slice's bounds, with the noted ones in place of those of unchanged files.
    fn new_bounds(&self, slice: &Entries) -> Result<Bounds> {
        let files = &slice.files;
        // The noted bounds are put after the slice's own, and then each row picks one from all.
        let mut parts = vec![slice.bounds.clone()];
        let mut picks = (0..slice.len() as u32).collect_vec();
        let mut next_index = slice.len() as u32;
        for noted in self.overlapping(files.key(0), files.key(files.len() - 1)) {
            let mut noted_rows = Vec::new();
            for (row, noted_row) in unchanged_rows(files, &noted.files) {
                noted_rows.push(noted_row as u32);
                picks[row] = next_index;
                next_index += 1;
            }
            parts.push(take_rows(&noted.bounds, noted_rows)?);
        }
        take_rows(&Bounds::concat(&parts)?, picks)
    }

    /// The slice's copy ids, with `id` for the noted files that are unchanged.
    fn new_copy_ids(&self, slice: &Entries, id: &str) -> StringArray {
        let files = &slice.files;
        let mut ids = slice.copies.iter().collect_vec();
        for noted in self.overlapping(files.key(0), files.key(files.len() - 1)) {
            for (row, _) in unchanged_rows(files, &noted.files) {
                ids[row] = Some(id);
            }
        }
        ids.into_iter().collect()
    }
}

/// The pairs of rows, in `files` and in `noted`, that have the same key and content.
fn unchanged_rows<'a>(
    files: &'a FileList,
    noted: &'a FileList,
) -> impl Iterator<Item = (usize, usize)> {
    files
        .common_rows(noted)
        .filter(|&(row, noted_row)| files.same_content(row, noted, noted_row))
}

fn take_rows(bounds: &Bounds, rows: Vec<u32>) -> Result<Bounds> {
    let rows = UInt32Array::from(rows);
    bounds.map(|array| Ok(take(array, &rows, None)?))
}

impl Manifest {
    /// Commits the notes, and tries again on each newer snapshot until that succeeds.
    /// The commit's duration is counted from `began`.
    pub async fn annotate(&self, notes: &Notes, began: Instant) -> Result<Arc<Snapshot>> {
        loop {
            let latest = self.latest_existing().await?;
            let mut edit = Edit::new(self, Operation::Analyze, &latest);
            edit.began.instant = began;
            if let Note::Copied(copies) = &notes.note {
                if latest.fence != notes.base.fence {
                    self.discard_copies(copies).await;
                    bail!(
                        Conflict,
                        "orphan files were removed while copies were being written. \
                         Run the rewrite again"
                    );
                }
                edit.operation = Operation::RewriteDataFiles;
                edit.added_copies = Some(Arc::clone(copies));
            }
            for chunk in &latest.chunks {
                if notes.may_be_in(chunk) {
                    edit.added.extend(self.rewrite_with(chunk, notes).await?);
                    edit.removed.push(Arc::clone(chunk));
                }
            }
            if let Some(committed) = self.commit(&edit).await? {
                return Ok(committed);
            }
        }
    }

    /// Writes a chunk again, with the notes applied.
    async fn rewrite_with(&self, chunk: &Arc<Chunk>, notes: &Notes) -> Result<Option<Arc<Chunk>>> {
        let kept = self.analyzed_columns(std::slice::from_ref(chunk));
        let analyzed = self
            .columns
            .iter()
            .filter(|column| kept.contains(column) || notes.has_bounds_for(column))
            .cloned()
            .collect_vec();
        let slices = self
            .read(vec![Arc::clone(chunk)], Wanted::Everything)
            .map(|slice| notes.apply(slice?))
            .boxed();
        self.write_chunk(slices, &analyzed, chunk.files as usize)
            .await
    }
}
