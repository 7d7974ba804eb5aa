//! Records statistics or copies against files, wherever in the manifest those are by then.

use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::{Result, bail};

use super::{Chunk, CopySet, Edit, Entries, Manifest, Operation, Snapshot, Wanted};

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
    /// Where the files were found: a snapshot, and those of its chunks.
    pub base: Arc<Snapshot>,
    pub chunks: Vec<Arc<Chunk>>,
    pub entries: Vec<Entries>,
}

impl Notes {
    fn overlaps(&self, first: &str, last: &str) -> impl Iterator<Item = &Entries> {
        self.entries.iter().filter(move |noted| {
            !noted.is_empty()
                && noted.files.key(0) <= last
                && first <= noted.files.key(noted.len() - 1)
        })
    }

    fn apply(&self, mut slice: Entries) -> Result<Entries> {
        let files = slice.files.clone();
        let (mut bounds, mut source) = (
            vec![slice.bounds.clone()],
            (0..slice.len() as u32).collect_vec(),
        );
        for noted in self.overlaps(files.key(0), files.key(files.len() - 1)) {
            let same = files
                .common_rows(&noted.files)
                .filter(|&(row, there)| files.same_content(row, &noted.files, there));
            let (rows, noted_rows): (Vec<_>, Vec<_>) =
                same.map(|(row, there)| (row, there as u32)).unzip();
            let start = bounds.iter().map(Bounds::len).sum::<usize>() as u32;
            rows.iter()
                .zip(start..)
                .for_each(|(&row, index)| source[row] = index);
            let noted_rows = UInt32Array::from(noted_rows);
            bounds.push(
                noted
                    .bounds
                    .map(|array| Ok(take(array, &noted_rows, None)?))?,
            );
        }
        match &self.note {
            Note::Statistics => {
                let source = UInt32Array::from(source);
                slice.bounds =
                    Bounds::concat(&bounds)?.map(|array| Ok(take(array, &source, None)?))?;
            }
            Note::Copied(copies) => {
                let ids = slice.copies.iter().zip(source).map(|(old, from)| {
                    if from as usize >= files.len() {
                        Some(copies.ids[0].as_str())
                    } else {
                        old
                    }
                });
                slice.copies = ids.collect();
            }
        }
        Ok(slice)
    }
}

impl Manifest {
    pub async fn annotate(
        &self,
        notes: &Notes,
        began: std::time::Instant,
    ) -> Result<Arc<Snapshot>> {
        let noted = |name: &String| {
            notes
                .entries
                .iter()
                .any(|entries| entries.bounds.columns.contains_key(name))
        };
        loop {
            let latest = self.latest_existing().await?;
            let mut edit = Edit::new(self, Operation::Analyze, &latest);
            edit.began.1 = began;
            if let Note::Copied(copies) = &notes.note {
                if latest.fence != notes.base.fence {
                    self.discard_copies(copies).await;
                    bail!(
                        Conflict,
                        "orphan files were removed while copies were being written. Run the rewrite again"
                    );
                }
                (edit.operation, edit.added_copies) =
                    (Operation::RewriteDataFiles, Some(Arc::clone(copies)));
            }
            let may_hold = |chunk: &&Arc<Chunk>| {
                (notes.chunks.iter().any(|source| source.name == chunk.name)
                    || !notes.base.holds(chunk))
                    && notes
                        .overlaps(&chunk.first_key, &chunk.last_key)
                        .next()
                        .is_some()
            };
            edit.removed = latest.chunks.iter().filter(may_hold).cloned().collect();
            for chunk in &edit.removed {
                let kept = self.analyzed_columns(std::slice::from_ref(chunk));
                let analyzed = self
                    .columns
                    .iter()
                    .filter(|column| kept.contains(column) || noted(&column.name))
                    .cloned()
                    .collect_vec();
                let slices = self
                    .read(vec![Arc::clone(chunk)], Wanted::Everything)
                    .map(|slice| notes.apply(slice?));
                edit.added.extend(
                    self.write_chunk(
                        slices.into_stream().boxed(),
                        &analyzed,
                        chunk.files as usize,
                    )
                    .await?,
                );
            }
            if let Some(committed) = self.commit(&edit).await? {
                return Ok(committed);
            }
        }
    }
}
