//! Parquet's mix of run-length encoding and bit packing, which holds NULL flags and dictionary
//! keys.

use bytes::Bytes;
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use mct_common::error::{Error, Result, error};

/// Values are packed in groups of this many.
const GROUP: usize = 8;
/// A run of up to this many values is written with one fixed-size store.
const SLACK: usize = 16;
/// Enough bytes to load the last value of the widest group as a `u64`.
const WINDOW: usize = 40;
/// A run's header is a varint of at most five bytes, with seven bits in each.
const MAX_HEADER_BITS: usize = 35;
/// NULL flags are moved this many at a time: whole bytes, and few enough to mask in a `u64`.
const FLAGS_STEP: usize = 56;

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed,
}

/// Decodes one sequence of runs.
pub(super) struct HybridDecoder {
    data: Bytes,
    /// Where the next header or packed group starts.
    position: usize,
    /// The bits in each value.
    width: usize,
    run: Run,
    /// The values of the run that are yet to be decoded.
    left: usize,
    /// The rest of a group that was decoded past the end of the last read.
    ahead: Vec<u32>,
}

fn cut_off() -> Error {
    error!(BadData, "the file is corrupt: a page is short of values")
}

/// The bytes from `start` on, with zeros after the end.
#[inline]
fn window<const N: usize>(data: &[u8], start: usize) -> [u8; N] {
    let rest = &data[start.min(data.len())..];
    rest.first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)))
}

/// Unpacks one group. With the width known, every shift and mask is a constant.
#[inline]
fn unpack<const WIDTH: usize>(bytes: &[u8; WINDOW]) -> [u32; GROUP] {
    std::array::from_fn(|index| {
        let word = u64::from_le_bytes(window(bytes, index * WIDTH / 8));
        (word >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32
    })
}

impl HybridDecoder {
    pub fn new(data: Bytes, width: usize) -> Self {
        Self {
            data,
            position: 0,
            width,
            run: Run::Packed,
            left: 0,
            ahead: Vec::new(),
        }
    }

    /// Reads the header of the next run. Its lowest bit tells its kind, and the others count groups
    /// or values.
    #[inline(always)]
    fn start_run(&mut self) -> Result<()> {
        let mut header = 0;
        for shift in (0..MAX_HEADER_BITS).step_by(7) {
            let byte = *self.data.get(self.position).ok_or_else(cut_off)?;
            self.position += 1;
            header |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let count = header >> 1;
        let bytes_left = self.data.len() - self.position;
        let value_bytes = self.width.div_ceil(8);
        if header & 1 == 1 {
            self.run = Run::Packed;
            self.left = count * GROUP;
            // Some writers don't pad the last group.
            if count * self.width > bytes_left {
                self.left = bytes_left * 8 / self.width;
            }
        } else if value_bytes <= bytes_left {
            let word = u64::from_le_bytes(window(&self.data, self.position));
            let value = word & ((1 << (8 * value_bytes)) - 1);
            self.run = Run::Repeated(value as u32);
            self.left = count;
            self.position += value_bytes;
        } else {
            return Err(cut_off());
        }
        Ok(())
    }

    /// The next `count` values.
    pub fn read(&mut self, count: usize) -> Result<Vec<u32>> {
        macro_rules! by_width {
            ($($width:literal)*) => {
                match self.width {
                    $($width => self.read_of_width::<$width>(count),)*
                    width => Err(error!(BadData, "the file is corrupt: a page has keys of {width} bits")),
                }
            };
        }
        by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    }

    fn read_of_width<const WIDTH: usize>(&mut self, count: usize) -> Result<Vec<u32>> {
        // Short runs and whole groups are written past their end, into the slack.
        let mut values = vec![0; count + SLACK];
        let mut filled = self.ahead.len();
        values[..filled].copy_from_slice(&self.ahead);
        while filled < count {
            if self.left == 0 {
                self.start_run()?;
            }
            let mut taken = self.left.min(count - filled);
            match self.run {
                Run::Repeated(value) if taken <= SLACK => values[filled..][..SLACK].fill(value),
                Run::Repeated(value) => values[filled..][..taken].fill(value),
                Run::Packed => {
                    let groups = taken.div_ceil(GROUP);
                    let data = &self.data[..];
                    let (slots, _) = values[filled..].as_chunks_mut();
                    for (index, group) in slots[..groups].iter_mut().enumerate() {
                        let start = self.position + index * WIDTH;
                        *group = match data[start..].first_chunk() {
                            Some(bytes) => unpack::<WIDTH>(bytes),
                            None => unpack::<WIDTH>(&window(data, start)),
                        };
                    }
                    self.position += groups * WIDTH;
                    taken = self.left.min(groups * GROUP);
                }
            }
            self.left -= taken;
            filled += taken;
        }
        self.ahead.clear();
        self.ahead.extend(&values[count..filled]);
        values.truncate(count);
        Ok(values)
    }

    /// Reads a page's definition levels, of one bit each. `None` if no row is NULL.
    pub fn nulls(data: Bytes, rows: usize) -> Result<Option<NullBuffer>> {
        let mut levels = Self::new(data, 1);
        // Each step writes to two words.
        let mut words = vec![0_u64; rows / 64 + 2];
        let mut filled = 0;
        while filled < rows {
            if levels.left == 0 {
                levels.start_run()?;
            }
            let taken = levels.left.min(rows - filled).min(FLAGS_STEP);
            let bits = match levels.run {
                Run::Repeated(1) if levels.left >= rows && filled == 0 => return Ok(None),
                // All zeros or all ones.
                Run::Repeated(level) => u64::from(level & 1).wrapping_neg(),
                Run::Packed => {
                    let bytes = window(&levels.data, levels.position);
                    levels.position += taken.div_ceil(8);
                    u64::from_le_bytes(bytes)
                }
            };
            let placed = u128::from(bits & ((1 << taken) - 1)) << (filled % 64);
            words[filled / 64] |= placed as u64;
            words[filled / 64 + 1] |= (placed >> 64) as u64;
            levels.left -= taken;
            filled += taken;
        }
        Ok(Some(
            BooleanBuffer::new(Buffer::from_vec(words), 0, rows).into(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_example_of_the_format_and_then_a_run() {
        let mut values = HybridDecoder::new(
            vec![0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010, 40, 5].into(),
            3,
        );
        assert_eq!(values.read(3).unwrap(), [0, 1, 2]);
        assert_eq!(values.read(2).unwrap(), [3, 4]);
        assert_eq!(values.read(5).unwrap(), [5, 6, 7, 5, 5]);
        assert_eq!(values.read(18).unwrap(), [5; 18]);
        assert!(values.read(1).is_err());
    }

    #[test]
    fn a_last_group_needs_no_padding_and_gives_no_value_that_it_lacks() {
        let unpadded = || HybridDecoder::new(vec![0b11, 7, 0, 9, 0].into(), 16);
        assert_eq!(unpadded().read(2).unwrap(), [7, 9]);
        assert!(unpadded().read(3).is_err());
    }

    #[test]
    fn levels_cross_words() {
        let nulls = HybridDecoder::nulls(vec![120, 1, 0b11, 0b0101_1111, 6, 0].into(), 71)
            .unwrap()
            .unwrap();
        assert_eq!(
            (0..71)
                .filter(|&row| nulls.is_null(row))
                .collect::<Vec<_>>(),
            [65, 67, 68, 69, 70]
        );
        assert!(
            HybridDecoder::nulls(vec![120, 1].into(), 60)
                .unwrap()
                .is_none()
        );
        assert!(HybridDecoder::nulls(vec![120, 1].into(), 61).is_err());
    }
}
