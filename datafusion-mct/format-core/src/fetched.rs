//! Ranged reads of a columnar file.

use std::ops::Range;

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use itertools::Itertools;
use mct_common::error::{Error, Result, error};
use mct_storage::{FileRef, Folder};

/// This holds nearly every footer.
const USUAL_TAIL_BYTES: u64 = 64 << 10;
/// Ranges are not joined beyond this, so that a large read is several requests side by side.
const MAX_JOINED_BYTES: u64 = 16 << 20;

/// The parts of a file that have been read. Cloning it copies none of their bytes.
#[derive(Debug, Clone)]
pub struct Fetched {
    /// Of the whole file.
    size: u64,
    parts: Vec<Part>,
    /// The requests made since [`Self::take_cost`].
    requests: usize,
    /// The bytes that those returned.
    bytes_read: u64,
}

#[derive(Debug, Clone)]
struct Part {
    start: u64,
    bytes: Bytes,
}

impl Part {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl Fetched {
    /// A file that has been read whole.
    pub fn whole(bytes: Bytes) -> Self {
        Self {
            size: bytes.len() as u64,
            parts: vec![Part { start: 0, bytes }],
            requests: 0,
            bytes_read: 0,
        }
    }

    /// A file of which nothing has been read yet.
    pub fn nothing_of(file: &FileRef) -> Self {
        Self {
            size: file.size,
            parts: Vec::new(),
            requests: 0,
            bytes_read: 0,
        }
    }

    /// Reads the end of a file. Given its last few bytes, `needed` says how many its footer takes.
    pub async fn tail_of(
        folder: &Folder,
        file: &FileRef,
        needed: fn(&Self) -> Result<u64>,
    ) -> Result<Self> {
        // Far away, a small file costs no more whole than in part.
        let first = if file.size <= folder.cost().max_whole_read_bytes {
            file.size
        } else {
            USUAL_TAIL_BYTES
        };
        let last = |bytes| std::iter::once(file.size.saturating_sub(bytes)..file.size).collect();
        let mut tail = Self::nothing_of(file);
        tail.extend(folder, file, last(first)).await?;
        tail.extend(folder, file, last(needed(&tail)?)).await?;
        Ok(tail)
    }

    /// The requests and bytes spent since the last call.
    pub fn take_cost(&mut self) -> (usize, u64) {
        (
            std::mem::take(&mut self.requests),
            std::mem::take(&mut self.bytes_read),
        )
    }

    /// The bytes from `start` to the end of the longest part that holds it.
    fn onward(&self, start: u64) -> Option<Bytes> {
        let holding = self
            .parts
            .iter()
            .filter(|part| (part.start..=part.end()).contains(&start));
        let longest = holding.max_by_key(|part| part.end())?;
        Some(longest.bytes.slice((start - longest.start) as usize..))
    }

    /// Bytes that must have been read. Files name their own ranges, so it is the file's fault if
    /// they weren't.
    pub fn get(&self, start: u64, length: u64) -> Result<Bytes> {
        let found = self
            .onward(start)
            .filter(|bytes| bytes.len() as u64 >= length);
        Ok(found.ok_or_else(outside_file)?.slice(..length as usize))
    }

    /// The file's last `length` bytes.
    pub fn tail(&self, length: u64) -> Result<Bytes> {
        self.get(
            self.size.checked_sub(length).ok_or_else(outside_file)?,
            length,
        )
    }

    /// Reads those of the ranges that are missing. Near ones are joined, to save requests.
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
            if b.start <= a.end + gap && b.end - a.start <= MAX_JOINED_BYTES {
                Ok(a.start..a.end.max(b.end))
            } else {
                Err((a, b))
            }
        };
        let ranges = ranges.into_iter().coalesce(joined).collect_vec();
        if !ranges.is_empty() {
            let parts = folder.read_ranges(file, ranges.clone()).await?;
            self.requests += ranges.len();
            for (range, bytes) in ranges.iter().zip(parts) {
                self.bytes_read += bytes.len() as u64;
                self.parts.push(Part {
                    start: range.start,
                    bytes,
                });
            }
        }
        Ok(())
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size
    }
}

/// Lets Arrow's Parquet reader take pages from what has been fetched.
impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        match self.onward(start) {
            Some(bytes) => Ok(bytes.reader()),
            None => Err(ParquetError::External(Box::new(error!(
                BadData,
                "a page starts outside the file"
            )))),
        }
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.get(start, length as u64)
            .map_err(|error| ParquetError::External(Box::new(error)))
    }
}

fn outside_file() -> Error {
    error!(
        BadData,
        "the file is corrupt or cut off: it refers to bytes that it doesn't have"
    )
}
