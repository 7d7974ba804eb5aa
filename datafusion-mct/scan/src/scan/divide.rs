//! Divides a scan into parts that run apart, by references to the manifest and never by lists of
//! files.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_manifest::cache::Chunk;
use mct_manifest::layout::Listing;
use mct_storage::KeyRange;

use super::{CopyRead, Inventory, Scan, Share, Size, UnlistedPart};

/// A request costs about as much as reading this many bytes.
const BYTES_PER_REQUEST: u64 = 256 << 10;
/// A chunk goes whole to one task only if a task's fair load has room for this many like it.
const MIN_WHOLE_CHUNKS_PER_TASK: u64 = 8;

/// What one task has been given.
#[derive(Clone, Default)]
struct Load {
    weight: u64,
    chunks: Vec<(Arc<Chunk>, Share)>,
}

impl Scan {
    /// Scans of about equal weight that together give this one's rows. The same scan is always
    /// divided alike.
    pub fn divide(&self, parts: usize) -> Result<Vec<Self>> {
        let size = Size {
            files: self.size.files.div_ceil(parts as u64),
            bytes: self.size.bytes / parts as u64,
        };
        let inventories = self.inventory.divide(parts)?.into_iter();
        Ok(inventories
            .map(|inventory| Self {
                inventory,
                size,
                ..self.clone()
            })
            .collect())
    }
}

impl Inventory {
    fn divide(&self, parts: usize) -> Result<Vec<Self>> {
        let one_each = |unlisted: Vec<UnlistedPart>| {
            unlisted
                .into_iter()
                .map(|part| Self::Unlisted(vec![part]))
                .collect()
        };
        Ok(match self {
            _ if parts == 1 => vec![self.clone()],
            Self::Cached { chunks, copies } => {
                let mut divided = Vec::new();
                for (part, chunks) in divide_chunks(chunks, parts).into_iter().enumerate() {
                    // Each set of copies starts at another part, so that those of one row group are
                    // spread too.
                    let share = |(set, copies): (usize, &CopyRead)| CopyRead {
                        share: Share {
                            index: (part + set) % parts,
                            of: parts,
                        },
                        ..copies.clone()
                    };
                    divided.push(Self::Cached {
                        chunks,
                        copies: copies.iter().enumerate().map(share).collect(),
                    });
                }
                divided
            }
            Self::Listed(listing) => one_each(divide_listing(listing, parts)?),
            Self::Unlisted(unlisted) if unlisted.len() == parts => one_each(unlisted.clone()),
            Self::Unlisted(_) | Self::Files(_) => bail!(Internal, "this scan can't be divided"),
        })
    }
}

/// Gives out whole chunks while that keeps the loads even, and deals the files of the rest one by
/// one.
fn divide_chunks(chunks: &[(Arc<Chunk>, Share)], tasks: usize) -> Vec<Vec<(Arc<Chunk>, Share)>> {
    let weight = |chunk: &Chunk| chunk.bytes + chunk.files * BYTES_PER_REQUEST;
    let fair = chunks.iter().map(|(chunk, _)| weight(chunk)).sum::<u64>() / tasks as u64;
    let mut loads = vec![Load::default(); tasks];
    let heaviest_first = chunks
        .iter()
        .map(|(chunk, _)| chunk)
        .sorted_by_key(|chunk| Reverse(weight(chunk)));
    for (position, chunk) in heaviest_first.enumerate() {
        let weight = weight(chunk);
        let is_small = MIN_WHOLE_CHUNKS_PER_TASK * weight <= fair;
        if is_small
            && let Some(lightest) = loads.iter_mut().min_by_key(|load| load.weight)
            && lightest.weight + weight <= fair
        {
            lightest.weight += weight;
            lightest.chunks.push((Arc::clone(chunk), Share::ALL));
            continue;
        }
        for (task, load) in loads.iter_mut().enumerate() {
            // Each chunk's first file goes to another task, so that chunks of few files are spread
            // too.
            let share = Share {
                index: (task + position) % tasks,
                of: tasks,
            };
            load.weight += weight / tasks as u64;
            load.chunks.push((Arc::clone(chunk), share));
        }
    }
    loads.into_iter().map(|load| load.chunks).collect()
}

/// Ranges of about equal weight that together cover every key.
pub fn divide_listing(listing: &Listing, tasks: usize) -> Result<Vec<UnlistedPart>> {
    let total = listing.files.bytes() + listing.files.files() * BYTES_PER_REQUEST;
    let mut cuts = Vec::new();
    let mut counts = vec![0; tasks];
    let mut so_far = 0;
    let mut newest = i64::MIN;
    for page in listing.files.pages() {
        let page = page?;
        for (row, key) in page.keys().enumerate() {
            so_far += page.sizes()[row] as u64 + BYTES_PER_REQUEST;
            newest = newest.max(page.modified(row));
            counts[cuts.len()] += 1;
            // The nth cut falls where the weight so far reaches n tasks' fair share.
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
