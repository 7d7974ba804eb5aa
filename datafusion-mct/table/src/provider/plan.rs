//! Plans a scan: from the log alone for a cached table, and from a listing for a plain one.

use std::sync::Arc;

use datafusion::common::human_readable_size;
use datafusion::config::ConfigOptions;
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use mct_common::bounds::Bounds;
use mct_common::error::Result;
use mct_common::host::human_duration;
use mct_common::statement::StatementState;
use mct_common::types::Column;
use mct_manifest::cache::{Chunk, Manifest, Snapshot, Wanted};
use mct_manifest::layout::Listing;
use mct_scan::dataset::Dataset;
use mct_scan::scan::{
    CopyRead, FileFilter, Inventory, Output, Planned, Scan, ScanSource, Share, Size, estimate,
};

/// Up to this many files, planning reads the manifest to see exactly which are in the wanted
/// partitions.
const FEW_FILES: u64 = 20_000;
/// Up to this many columns, a query may be an aggregate that statistics can answer.
const FEW_COLUMNS: usize = 4;
/// The most columns whose statistics planning reads from the manifest.
const MAX_STATISTICS_COLUMNS: usize = 16;
/// Copies are compressed, so a byte of one counts as this many bytes of work.
const COPY_EXPANSION: u64 = 4;

/// What a query asks of a table.
pub(super) struct Request<'a> {
    pub dataset: &'a Arc<Dataset>,
    /// The projection, as positions among the data columns and partition keys.
    pub columns: Vec<usize>,
    pub filter: FileFilter,
    pub has_limit: bool,
    /// Whether workers may divide the scan.
    pub may_spread: bool,
    pub options: &'a ConfigOptions,
    pub statement: Arc<StatementState>,
}

/// What planning knows of the files whose rows come out of a scan.
struct Selection {
    size: Size,
    bounds: Bounds,
    /// Whether these are just the files that the partition filters select.
    is_exact: bool,
}

/// How many of a chunk's files must be read from their source.
fn uncopied_files(manifest: &Manifest, chunk: &Chunk) -> u64 {
    if manifest.is_current(chunk) {
        chunk.files - chunk.copied_files()
    } else {
        chunk.files
    }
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

    /// Builds the scan. `work` is what must be read to give the selection's rows.
    fn finish(
        self,
        inventory: Inventory,
        work: Size,
        selection: Selection,
        mut planned: Planned,
    ) -> Result<ScanSource> {
        let outputs = self.columns.iter().copied().map(Output::Column).collect();
        let is_exact = selection.is_exact && self.filter.hints.is_empty();
        let mut scan = Scan {
            filter: self.filter,
            has_limit: self.has_limit,
            ..Scan::new(self.dataset, inventory, outputs, work, self.options)
        };
        // The plan above a single partition counts on its holding every row, as a LIMIT or a window
        // does.
        if self.may_spread && scan.divisibility() > 1 {
            scan.partitions = scan.partitions.max(2);
        }
        let Selection { size, bounds, .. } = selection;
        let statistics = estimate(&scan, size, &bounds, is_exact)?;
        planned.facts.extend([
            ("files", size.files.to_string()),
            ("bytes", human_readable_size(size.bytes as usize)),
        ]);
        planned.may_spread = self.may_spread;
        planned._statement = Some(self.statement);
        Ok(ScanSource::new(scan, statistics, planned))
    }

    /// Plans the scan of a plain table's listed files.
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
        let selection = Selection {
            size,
            bounds: Bounds::unknown(1),
            is_exact: true,
        };
        self.finish(Inventory::Listed(listing), size, selection, planned)
    }

    /// Plans the scan of a cached table at this snapshot.
    pub async fn cached(self, snapshot: &Snapshot) -> Result<ScanSource> {
        let dataset = self.dataset;
        let pruner = self.filter.pruner()?;
        let manifest = &dataset.cached()?.manifest;
        let age = match snapshot.refreshed_at {
            Some(at) => human_duration(dataset.host().now() - at),
            None => "never refreshed".into(),
        };
        let mut planned = Planned {
            facts: vec![("snapshot", snapshot.version.to_string()), ("age", age)],
            files_considered: snapshot.files(),
            ..Planned::default()
        };

        let bounds = pruner.chunk_bounds(dataset, manifest, &snapshot.chunks)?;
        let in_partitions = pruner.keep_by_key_bounds(&bounds);
        let may_match = pruner.keep_by_statistics(&bounds);
        let mut chunks = Vec::new();
        for (chunk, in_partitions, may_match) in izip!(&snapshot.chunks, in_partitions, may_match) {
            if !in_partitions {
                planned.skipped_by_partition += chunk.files;
            } else if !may_match {
                planned.skipped_by_statistics += chunk.files;
            } else {
                chunks.push(Arc::clone(chunk));
            }
        }
        let sets = snapshot
            .copies
            .iter()
            .filter(|set| chunks.iter().any(|chunk| chunk.files_in(set) > 0));
        let copies = sets
            .filter_map(|set| CopyRead::new(manifest, snapshot, set))
            .collect_vec();
        let direct = chunks
            .iter()
            .filter(|chunk| uncopied_files(manifest, chunk) > 0)
            .cloned()
            .collect_vec();
        let copy_files = copies.iter().flat_map(|copies| &copies.files).collect_vec();

        let mut selection = Selection {
            size: size_of(&chunks),
            bounds: manifest.summaries(&chunks, self.projected())?.merge()?,
            is_exact: self.filter.exact.is_empty(),
        };
        let is_counted = selection.bounds.rows.iter().all(|rows| rows.is_some());
        let is_worth_reading_manifest = selection.size.files <= FEW_FILES
            || (is_counted && self.may_be_answered_by_statistics());
        if !selection.is_exact && is_worth_reading_manifest {
            selection = self.in_wanted_partitions(manifest, &chunks).await?;
        } else if !is_counted && direct.is_empty() && !copy_files.is_empty() {
            // Copies have statistics even if the table was never analyzed.
            let summaries = copy_files.iter().map(|file| &file.summary).collect_vec();
            selection.bounds = Bounds::of_summaries(&summaries, self.projected())?.merge()?;
            selection.is_exact &= copies.iter().all(|copies| copies.live_chunks.is_none());
        }

        let mut work = selection.size;
        if !copy_files.is_empty() {
            planned.facts.push(("copies", copy_files.len().to_string()));
            let copied_bytes: u64 = copy_files.iter().map(|file| file.size).sum();
            work = Size {
                files: direct
                    .iter()
                    .map(|chunk| uncopied_files(manifest, chunk))
                    .sum(),
                bytes: size_of(&direct).bytes + COPY_EXPANSION * copied_bytes,
            };
        }
        let inventory = Inventory::Cached {
            chunks: direct
                .into_iter()
                .map(|chunk| (chunk, Share::ALL))
                .collect(),
            copies,
        };
        self.finish(inventory, work, selection, planned)
    }

    /// Whether the query may be an aggregate that exact statistics answer without a scan.
    fn may_be_answered_by_statistics(&self) -> bool {
        self.filter.hints.is_empty() && !self.has_limit && self.columns.len() <= FEW_COLUMNS
    }

    /// Reads the chunks, to select exactly the files that pass the partition filters.
    async fn in_wanted_partitions(
        &self,
        manifest: &Manifest,
        chunks: &[Arc<Chunk>],
    ) -> Result<Selection> {
        let scope = self.filter.scope()?;
        let projected = self.projected();
        let names = projected
            .iter()
            .take(MAX_STATISTICS_COLUMNS)
            .map(|column| column.name.as_str());
        let mut slices = manifest.read(chunks.into(), Wanted::listed([]).with_statistics(names));
        let mut sizes = Vec::new();
        let mut parts = Vec::new();
        while let Some(slice) = slices.try_next().await? {
            let slice = slice.filter(&scope.covers(&manifest.layout, &slice.files)?)?;
            sizes.push(Size {
                files: slice.len() as u64,
                bytes: slice.files.bytes(),
            });
            parts.push(manifest.bounds_with_partitions(&slice)?.merge()?);
        }
        Ok(Selection {
            size: sizes.into_iter().sum(),
            bounds: Bounds::concat(&parts)?.merge()?,
            is_exact: true,
        })
    }
}
