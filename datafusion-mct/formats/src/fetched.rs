//! Ranged reads of a columnar file.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use mct_common::error::{Error, Result, error};
use mct_storage::{FileRef, Folder};

/// The parts of a file that have been read.
#[derive(Debug, Clone)]
pub struct Fetched {
    size: u64,
    parts: Vec<(u64, Bytes)>,
    cost: (usize, u64),
}

impl Fetched {
    pub(super) fn whole(bytes: Bytes) -> Self {
        Self {
            size: bytes.len() as u64,
            parts: vec![(0, bytes)],
            cost: (0, 0),
        }
    }

    pub(super) fn nothing_of(file: &FileRef) -> Self {
        Self {
            size: file.size,
            parts: Vec::new(),
            cost: (0, 0),
        }
    }

    /// Reads a file's last bytes, as many as `needed` makes of the first that it sees.
    pub(super) async fn tail_of(
        folder: &Folder,
        file: &FileRef,
        needed: fn(&Self) -> Result<u64>,
    ) -> Result<Self> {
        // This holds nearly every footer. Far away, a small file costs no more whole than in part.
        let first = if file.size <= folder.cost().max_whole_read_bytes {
            file.size
        } else {
            64 << 10
        };
        let last = |bytes| std::iter::once(file.size.saturating_sub(bytes)..file.size).collect();
        let mut tail = Self::nothing_of(file);
        tail.extend(folder, file, last(first)).await?;
        tail.extend(folder, file, last(needed(&tail)?)).await?;
        Ok(tail)
    }

    /// The requests and bytes spent since the last call.
    pub fn take_cost(&mut self) -> (usize, u64) {
        std::mem::take(&mut self.cost)
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// The bytes from `start` to the end of the longest part that holds it.
    pub(super) fn onward(&self, start: u64) -> Option<Bytes> {
        let holding = self
            .parts
            .iter()
            .filter(|(offset, bytes)| (*offset..=offset + bytes.len() as u64).contains(&start));
        holding
            .max_by_key(|(offset, bytes)| offset + bytes.len() as u64)
            .map(|(offset, bytes)| bytes.slice((start - offset) as usize..))
    }

    pub(super) fn get(&self, start: u64, length: u64) -> Result<Bytes> {
        let found = self
            .onward(start)
            .filter(|bytes| bytes.len() as u64 >= length);
        Ok(found.ok_or_else(outside_file)?.slice(..length as usize))
    }

    pub(super) fn tail(&self, length: u64) -> Result<Bytes> {
        self.get(
            self.size.checked_sub(length).ok_or_else(outside_file)?,
            length,
        )
    }

    /// Reads those ranges that are missing, as few requests of bounded size.
    pub async fn extend(
        &mut self,
        folder: &Folder,
        file: &FileRef,
        mut ranges: Vec<Range<u64>>,
    ) -> Result<()> {
        if ranges
            .iter()
            .any(|range| range.start > range.end || range.end > self.size)
        {
            return Err(outside_file());
        }
        ranges.retain(|range| {
            !range.is_empty() && self.get(range.start, range.end - range.start).is_err()
        });
        ranges.sort_by_key(|range| range.start);
        let gap = folder.cost().max_gap_bytes;
        let joined = |a: Range<u64>, b: Range<u64>| {
            if b.start <= a.end + gap && b.end - a.start <= 16 << 20 {
                Ok(a.start..a.end.max(b.end))
            } else {
                Err((a, b))
            }
        };
        let ranges = ranges.into_iter().coalesce(joined).collect_vec();
        if !ranges.is_empty() {
            let parts = folder.read_ranges(file, ranges.clone()).await?;
            self.cost = (
                self.cost.0 + ranges.len(),
                self.cost.1 + parts.iter().map(|part| part.len() as u64).sum::<u64>(),
            );
            self.parts
                .extend(ranges.iter().map(|range| range.start).zip(parts));
        }
        Ok(())
    }
}

fn outside_file() -> Error {
    error!(
        BadData,
        "the file is corrupt or cut off: it refers to bytes that it doesn't have"
    )
}
