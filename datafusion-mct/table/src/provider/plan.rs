//! Plans a scan: from the log alone for a cached table, and from a listing for a plain one.

use std::sync::Arc;

use datafusion::common::human_readable_size;
use datafusion::config::ConfigOptions;
use futures::TryStreamExt;
use itertools::Itertools;
use mct_common::bounds::Bounds;
use mct_common::error::Result;
use mct_common::host::human_duration;
use mct_common::statement::StatementState;
use mct_common::types::Column;
use mct_manifest::cache::{Chunk, Manifest, Snapshot, Wanted};
use mct_manifest::layout::Listing;

use crate::dataset::Dataset;
use crate::scan::{
    CopyRead, FileFilter, Inventory, Output, Planned, Scan, ScanSource, Share, Size, estimate,
};

/// Up to this many files, planning reads the manifest to see exactly which are in the wanted partitions.
const FEW_FILES: u64 = 20_000;
/// Up to this many columns, a query may be an aggregate that statistics can answer.
const FEW_COLUMNS: usize = 4;

pub(super) struct Request<'a> {
    pub dataset: &'a Arc<Dataset>,
    pub columns: Vec<usize>,
    pub filter: FileFilter,
    pub has_limit: bool,
    /// Whether workers may divide the scan.
    pub may_spread: bool,
    pub options: &'a ConfigOptions,
    pub statement: Arc<StatementState>,
}

fn size_of(chunks: &[Arc<Chunk>]) -> Size {
    chunks
        .iter()
        .map(|chunk| Size {
            files: chunk.files,
            bytes: chunk.bytes,
        })
        .sum()
}

impl Request<'_> {
    fn projected(&self) -> Vec<&Column> {
        let all = self.dataset.definition.all_columns().collect_vec();
        self.columns.iter().map(|&index| all[index]).collect()
    }

    /// `rows` describes the files whose rows come out, and `work` what must be read for that.
    fn finish(
        self,
        inventory: Inventory,
        work: Size,
        rows: (Size, Bounds),
        exact: bool,
        mut planned: Planned,
    ) -> Result<ScanSource> {
        let outputs = self.columns.iter().copied().map(Output::Column).collect();
        let exact = exact && self.filter.hints.is_empty();
        let mut scan = Scan {
            filter: self.filter,
            has_limit: self.has_limit,
            ..Scan::new(self.dataset, inventory, outputs, work, self.options)
        };
        // The plan above a single partition counts on its holding every row, as a LIMIT or a window does.
        if self.may_spread && scan.divisibility() > 1 {
            scan.partitions = scan.partitions.max(2);
        }
        let statistics = estimate(&scan, rows.0, &rows.1, exact)?;
        planned.facts.extend([
            ("files", rows.0.files.to_string()),
            ("bytes", human_readable_size(rows.0.bytes as usize)),
        ]);
        Ok(ScanSource::new(
            scan,
            statistics,
            Planned {
                may_spread: self.may_spread,
                _statement: Some(self.statement),
                ..planned
            },
        ))
    }

    pub fn plain(self, listing: Arc<Listing>) -> Result<ScanSource> {
        let size = Size {
            files: listing.files.files(),
            bytes: listing.files.bytes(),
        };
        let planned = Planned {
            facts: vec![("cache", "none".into())],
            files_considered: size.files,
            ..Planned::default()
        };
        self.finish(
            Inventory::Listed(listing),
            size,
            (size, Bounds::unknown(1)),
            true,
            planned,
        )
    }

    pub async fn cached(self, snapshot: &Snapshot) -> Result<ScanSource> {
        let (dataset, pruner) = (self.dataset, self.filter.pruner()?);
        let manifest = &dataset.cached()?.manifest;
        let age = snapshot
            .refreshed_at
            .map_or("never refreshed".into(), |at| {
                human_duration(dataset.host().now() - at)
            });
        let mut planned = Planned {
            facts: vec![("snapshot", snapshot.version.to_string()), ("age", age)],
            files_considered: snapshot.files(),
            ..Planned::default()
        };

        let bounds = pruner.chunk_bounds(dataset, manifest, &snapshot.chunks)?;
        let mut chunks = Vec::new();
        for ((chunk, in_partitions), may_match) in snapshot
            .chunks
            .iter()
            .zip(pruner.keep_by_key_bounds(&bounds))
            .zip(pruner.keep_by_statistics(&bounds))
        {
            match (in_partitions, may_match) {
                (false, _) => planned.skipped_by_partition += chunk.files,
                (_, false) => planned.skipped_by_statistics += chunk.files,
                _ => chunks.push(Arc::clone(chunk)),
            }
        }
        let sets = snapshot
            .copies
            .iter()
            .filter(|set| chunks.iter().any(|chunk| chunk.files_in(set) > 0));
        let copies = sets
            .filter_map(|set| CopyRead::new(manifest, snapshot, set))
            .collect_vec();
        let uncopied = |chunk: &Chunk| {
            chunk.files
                - if manifest.is_current(chunk) {
                    chunk.copied_files()
                } else {
                    0
                }
        };
        let direct = chunks
            .iter()
            .filter(|chunk| uncopied(chunk) > 0)
            .cloned()
            .collect_vec();
        let copy_files = copies.iter().flat_map(|copies| &copies.files).collect_vec();

        let (mut size, mut exact) = (size_of(&chunks), self.filter.exact.is_empty());
        let mut known = manifest.summaries(&chunks, self.projected())?.merge()?;
        let is_counted = known.rows.iter().all(|rows| rows.is_some());
        if !exact
            && (size.files <= FEW_FILES
                || (is_counted
                    && self.filter.hints.is_empty()
                    && !self.has_limit
                    && self.columns.len() <= FEW_COLUMNS))
        {
            (size, known) = self.in_wanted_partitions(manifest, &chunks).await?;
            exact = true;
        } else if !is_counted && direct.is_empty() && !copy_files.is_empty() {
            known = Bounds::of_summaries(
                &copy_files.iter().map(|file| &file.summary).collect_vec(),
                self.projected(),
            )?
            .merge()?;
            exact &= copies.iter().all(|copies| copies.sift_by.is_none());
        }

        let copied_bytes = copy_files.iter().map(|file| file.size).sum::<u64>();
        let work = match copy_files.len() {
            0 => size,
            count => {
                planned.facts.push(("copies", count.to_string()));
                Size {
                    files: direct.iter().map(|chunk| uncopied(chunk)).sum(),
                    bytes: size_of(&direct).bytes + 4 * copied_bytes,
                }
            }
        };
        let inventory = Inventory::Cached {
            chunks: direct
                .into_iter()
                .map(|chunk| (chunk, Share::ALL))
                .collect(),
            copies,
        };
        self.finish(inventory, work, (size, known), exact, planned)
    }

    async fn in_wanted_partitions(
        &self,
        manifest: &Manifest,
        chunks: &[Arc<Chunk>],
    ) -> Result<(Size, Bounds)> {
        let (scope, projected) = (self.filter.scope()?, self.projected());
        let wanted = Wanted::listed([])
            .with_statistics(projected.iter().take(16).map(|column| column.name.as_str()));
        let (mut slices, mut sizes, mut parts) =
            (manifest.read(chunks.into(), wanted), Vec::new(), Vec::new());
        while let Some(slice) = slices.try_next().await? {
            let slice = slice.filter(&scope.covers(&manifest.layout, &slice.files)?)?;
            sizes.push(Size {
                files: slice.len() as u64,
                bytes: slice.files.bytes(),
            });
            parts.push(manifest.bounds_with_partitions(&slice)?.merge()?);
        }
        Ok((sizes.into_iter().sum(), Bounds::concat(&parts)?.merge()?))
    }
}
