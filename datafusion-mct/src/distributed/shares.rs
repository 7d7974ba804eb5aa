//! Divides a scan among workers, by references to the manifest and never by lists of files.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedLeafExec,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
};
use itertools::Itertools;
use mct_manifest::cache::Chunk;
use mct_manifest::layout::Listing;
use mct_storage::KeyRange;
use mct_table::scan::{CopyRead, Inventory, Scan, ScanSource, Share, Size, UnlistedPart};

/// A request costs about as much as reading this many bytes.
const BYTES_PER_REQUEST: u64 = 256 << 10;

pub(super) fn scan_in(plan: &Arc<dyn ExecutionPlan>) -> Option<&ScanSource> {
    plan.downcast_ref::<DataSourceExec>()?
        .data_source()
        .downcast_ref()
}

pub(super) fn desired_tasks(
    event: DesiredTaskCountEvent<'_>,
) -> Option<Result<DesiredTaskCountEventResponse>> {
    Some(Ok(match scan_in(event.plan)?.scan.divisibility() {
        1 => DesiredTaskCountEventResponse::maximum(1),
        tasks => DesiredTaskCountEventResponse::desired(tasks),
    }))
}

pub(super) fn scale_up(
    event: ScaleUpLeafNodeEvent<'_>,
) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let (source, tasks) = (scan_in(event.plan)?, event.task_count);
    let scale = || {
        let size = Size {
            files: source.scan.size.files.div_ceil(tasks as u64),
            bytes: source.scan.size.bytes / tasks as u64,
        };
        let variant = |inventory| {
            DataSourceExec::from_data_source(source.with_scan(Scan {
                inventory,
                size,
                ..Scan::clone(&source.scan)
            })) as _
        };
        let leaf = DistributedLeafExec::try_new(
            Arc::clone(event.plan),
            divide(&source.scan.inventory, tasks)?
                .into_iter()
                .map(variant),
        )?;
        Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(leaf)))
    };
    Some(scale())
}

fn divide(inventory: &Inventory, tasks: usize) -> crate::Result<Vec<Inventory>> {
    Ok(match inventory {
        Inventory::Cached { chunks, copies } => {
            let of_task = |(task, chunks)| {
                let share = |(at, copies): (usize, &CopyRead)| CopyRead {
                    share: Share {
                        index: (task + at) % tasks,
                        of: tasks,
                    },
                    ..copies.clone()
                };
                Inventory::Cached {
                    chunks,
                    copies: copies.iter().enumerate().map(share).collect(),
                }
            };
            divide_chunks(chunks, tasks)
                .into_iter()
                .enumerate()
                .map(of_task)
                .collect()
        }
        Inventory::Listed(listing) => divide_listing(listing, tasks)?
            .into_iter()
            .map(Inventory::Unlisted)
            .collect(),
        _ => mct_common::error::bail!(Internal, "this scan can't be divided"),
    })
}

/// Gives out whole chunks while that keeps the loads even, and deals the files of the rest one by one.
fn divide_chunks(chunks: &[(Arc<Chunk>, Share)], tasks: usize) -> Vec<Vec<(Arc<Chunk>, Share)>> {
    let weight = |chunk: &Chunk| chunk.bytes + chunk.files * BYTES_PER_REQUEST;
    let fair = chunks.iter().map(|(chunk, _)| weight(chunk)).sum::<u64>() / tasks as u64;
    let mut loads = vec![(0, Vec::new()); tasks];
    for (at, (chunk, _)) in chunks
        .iter()
        .sorted_by_key(|(chunk, _)| std::cmp::Reverse(weight(chunk)))
        .enumerate()
    {
        match loads
            .iter_mut()
            .min_by_key(|(load, _)| *load)
            .filter(|(load, _)| 8 * weight(chunk) <= fair && load + weight(chunk) <= fair)
        {
            Some((load, taken)) => {
                *load += weight(chunk);
                taken.push((Arc::clone(chunk), Share::ALL));
            }
            None => {
                for (task, (load, taken)) in loads.iter_mut().enumerate() {
                    *load += weight(chunk) / tasks as u64;
                    taken.push((
                        Arc::clone(chunk),
                        Share {
                            index: (task + at) % tasks,
                            of: tasks,
                        },
                    ));
                }
            }
        }
    }
    loads.into_iter().map(|(_, taken)| taken).collect()
}

/// Ranges of about equal weight that together cover every key.
pub(super) fn divide_listing(listing: &Listing, tasks: usize) -> crate::Result<Vec<UnlistedPart>> {
    let total = listing.files.bytes() + listing.files.files() * BYTES_PER_REQUEST;
    let (mut cuts, mut counts) = (Vec::new(), vec![0; tasks]);
    let (mut so_far, mut newest) = (0, i64::MIN);
    for page in listing.files.pages() {
        let page = page?;
        for (row, key) in page.keys().enumerate() {
            so_far += page.sizes()[row] as u64 + BYTES_PER_REQUEST;
            newest = newest.max(page.modified(row));
            counts[cuts.len()] += 1;
            while cuts.len() + 1 < tasks
                && u128::from(so_far) * tasks as u128
                    >= u128::from(total) * (cuts.len() as u128 + 1)
            {
                cuts.push(key.to_owned());
            }
        }
    }
    cuts.resize(tasks - 1, String::new());
    let part = |(range, files)| UnlistedPart {
        range,
        as_of: listing.as_of,
        files,
        newest,
    };
    Ok(KeyRange::default()
        .divide(cuts)
        .zip(counts)
        .map(part)
        .collect())
}
