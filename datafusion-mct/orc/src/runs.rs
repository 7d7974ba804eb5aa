//! Reads ORC's run-length encodings of bytes, bits and integers.
//!
//! In bytes, and in the first version for integers, a header byte starts each run. One from zero up
//! counts values that repeat or have a fixed step, and a negative one counts literals. The second
//! version has four kinds of run.

use mct_common::error::Result;

use crate::corrupt;
use crate::stream::Stream;

/// The length of the shortest run, which headers count from.
pub(crate) const MIN_RUN: usize = 3;
/// The length of the longest run in any encoding of integers.
const MAX_RUN: usize = 512;
/// Room for no more values is reserved ahead, since a corrupt file can ask for any number.
const MAX_RESERVED: usize = 1 << 16;

/// The kinds of run in the second version, by the top two bits of the header. The fourth is deltas.
const SHORT_REPEAT: u8 = 0;
const DIRECT: u8 = 1;
const PATCHED_BASE: u8 = 2;
/// Widths, and the count of patches, take five bits of a header.
const FIVE_BITS: u8 = 0b1_1111;

/// Whether integers may be negative, and so are stored in zigzag order: 0, -1, 1, -2 and so on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sign {
    Signed,
    Unsigned,
}

impl Sign {
    #[inline]
    fn decode(self, stored: u64) -> i64 {
        match self {
            Self::Signed => (stored >> 1) as i64 ^ -((stored & 1) as i64),
            Self::Unsigned => stored as i64,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Bytes,
    /// Bytes, each of which holds eight values, highest first.
    Bits,
    V1(Sign),
    V2(Sign),
}

/// Decodes one stream of runs.
pub(crate) struct Runs {
    stream: Stream,
    encoding: Encoding,
    /// What the last run held beyond the values asked for.
    left_over: Vec<i64>,
}

/// The width in bits that the low five bits of `code` stand for.
fn width_of(code: u8) -> usize {
    const WIDE: [usize; 8] = [26, 28, 30, 32, 40, 48, 56, 64];
    match usize::from(code & FIVE_BITS) {
        code @ 0..24 => code + 1,
        code => WIDE[code - 24],
    }
}

impl Runs {
    pub fn new(stream: Stream, encoding: Encoding) -> Self {
        Self {
            stream,
            encoding,
            left_over: Vec::new(),
        }
    }

    pub fn read(&mut self, count: usize) -> Result<Vec<i64>> {
        let mut values = std::mem::take(&mut self.left_over);
        // The last run may go beyond `count`. That is worth room only if growing would copy much.
        let overshoot = if count > MAX_RUN { MAX_RUN } else { 0 };
        values.reserve(count.min(MAX_RESERVED) + overshoot);
        while values.len() < count {
            match self.encoding {
                Encoding::Bytes => self.byte_run(|byte| values.push((byte as i8).into()))?,
                Encoding::Bits => self.byte_run(|byte| {
                    values.extend((0..u8::BITS).rev().map(|bit| i64::from(byte >> bit & 1)))
                })?,
                Encoding::V1(sign) => self.v1_run(sign, &mut values)?,
                Encoding::V2(sign) => self.v2_run(sign, &mut values)?,
            }
        }
        self.left_over = values[count..].to_vec();
        values.truncate(count);
        Ok(values)
    }

    fn byte_run(&mut self, push: impl FnMut(u8)) -> Result<()> {
        let header = self.stream.byte()? as i8;
        if header >= 0 {
            std::iter::repeat_n(self.stream.byte()?, header as usize + MIN_RUN).for_each(push);
        } else {
            let literals = self.stream.take(header.unsigned_abs().into())?;
            literals.iter().copied().for_each(push);
        }
        Ok(())
    }

    #[inline]
    fn varint(&mut self, sign: Sign) -> Result<i64> {
        Ok(sign.decode(self.stream.varint()? as u64))
    }

    fn v1_run(&mut self, sign: Sign, values: &mut Vec<i64>) -> Result<()> {
        let header = self.stream.byte()? as i8;
        if header >= 0 {
            let step = i64::from(self.stream.byte()? as i8);
            let first = self.varint(sign)?;
            values.extend(sequence(first, step, header as usize + MIN_RUN));
        } else {
            for _ in 0..header.unsigned_abs() {
                values.push(self.varint(sign)?);
            }
        }
        Ok(())
    }

    fn v2_run(&mut self, sign: Sign, values: &mut Vec<i64>) -> Result<()> {
        let header = self.stream.byte()?;
        let kind = header >> 6;
        if kind == SHORT_REPEAT {
            // Three bits give the value's length in bytes, and three the count.
            let value = self.big_endian(usize::from(header >> 3) + 1)?;
            let count = usize::from(header & 0b111) + MIN_RUN;
            values.extend(std::iter::repeat_n(sign.decode(value), count));
            return Ok(());
        }
        // Five bits give a width, and the next nine the count.
        let width_code = header >> 1 & FIVE_BITS;
        let count = (usize::from(header & 1) << 8 | usize::from(self.stream.byte()?)) + 1;
        match kind {
            DIRECT => {
                let start = values.len();
                self.unpack(count, width_of(width_code), values)?;
                if sign == Sign::Signed {
                    for value in &mut values[start..] {
                        *value = Sign::Signed.decode(*value as u64);
                    }
                }
                Ok(())
            }
            PATCHED_BASE => self.patched_run(count, width_of(width_code), values),
            _ => self.delta_run(count, width_code, sign, values),
        }
    }

    /// A first value and a step, then the sizes of the later steps, which all go the same way.
    fn delta_run(
        &mut self,
        count: usize,
        width_code: u8,
        sign: Sign,
        values: &mut Vec<i64>,
    ) -> Result<()> {
        let first = self.varint(sign)?;
        let step = self.varint(Sign::Signed)?;
        // Here a code of zero means that every step is the same.
        if width_code == 0 {
            values.extend(sequence(first, step, count));
            return Ok(());
        }
        let later_steps = count
            .checked_sub(2)
            .ok_or_else(|| corrupt("a run is too short"))?;
        let mut last = first.wrapping_add(step);
        values.extend([first, last]);
        let start = values.len();
        self.unpack(later_steps, width_of(width_code), values)?;
        for value in &mut values[start..] {
            last = if step < 0 {
                last.wrapping_sub(*value)
            } else {
                last.wrapping_add(*value)
            };
            *value = last;
        }
        Ok(())
    }

    /// Offsets from a base, with the high bits of a few outliers listed apart as patches.
    fn patched_run(&mut self, count: usize, width: usize, values: &mut Vec<i64>) -> Result<()> {
        let third_byte = self.stream.byte()?;
        let base_bytes = usize::from(third_byte >> 5) + 1;
        let patch_width = width_of(third_byte);
        let fourth_byte = self.stream.byte()?;
        let gap_width = usize::from(fourth_byte >> 5) + 1;
        let patch_count = usize::from(fourth_byte & FIVE_BITS);

        // The base is stored as a sign bit and a magnitude.
        let stored_base = self.big_endian(base_bytes)?;
        let sign_bit = 1 << (8 * base_bytes - 1);
        let magnitude = (stored_base & !sign_bit) as i64;
        let base = if stored_base & sign_bit == 0 {
            magnitude
        } else {
            -magnitude
        };
        let start = values.len();
        self.unpack(count, width, values)?;

        // Each entry has the distance from the last patched value, and then the patch.
        let entry_width = (0..=FIVE_BITS)
            .map(width_of)
            .find(|&allowed| allowed >= patch_width + gap_width)
            .ok_or_else(|| corrupt("a patch is too wide"))?;
        let mut entries = Vec::new();
        self.unpack(patch_count, entry_width, &mut entries)?;
        let mut position = start;
        for entry in entries {
            position += (entry as u64 >> patch_width) as usize;
            let patch = entry as u64 & ((1 << patch_width) - 1);
            let value = values
                .get_mut(position)
                .ok_or_else(|| corrupt("a patch lies outside its run"))?;
            *value |= patch.checked_shl(width as u32).unwrap_or(0) as i64;
        }
        for value in &mut values[start..] {
            *value = value.wrapping_add(base);
        }
        Ok(())
    }

    fn big_endian(&mut self, length: usize) -> Result<u64> {
        let bytes = self.stream.take(length)?;
        Ok(bytes
            .iter()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Appends `count` values of `width` bits, which are packed highest bit first.
    fn unpack(&mut self, count: usize, width: usize, values: &mut Vec<i64>) -> Result<()> {
        let bytes = self.stream.take((count * width).div_ceil(8))?;
        // Widths above 32 bits are whole bytes, so every value lies within the eight bytes where it
        // starts.
        values.extend((0..count).map(|index| {
            let first_bit = index * width;
            let rest = &bytes[first_bit / 8..];
            let word = match rest.first_chunk() {
                Some(word) => *word,
                None => std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)),
            };
            (u64::from_be_bytes(word) << (first_bit % 8) >> (64 - width)) as i64
        }));
        Ok(())
    }
}

#[inline]
fn sequence(first: i64, step: i64, count: usize) -> impl Iterator<Item = i64> {
    (0..count as i64).map(move |index| first.wrapping_add(index.wrapping_mul(step)))
}

#[cfg(test)]
mod tests {
    use orc_rust::proto::CompressionKind;

    use super::*;
    use crate::stream::Compression;

    fn read(encoding: Encoding, bytes: &[u8], count: usize) -> Vec<i64> {
        let stream = Stream::new(
            bytes.to_vec().into(),
            Compression {
                kind: CompressionKind::None,
                block_size: 0,
            },
        );
        Runs::new(stream, encoding).read(count).unwrap()
    }

    #[test]
    fn each_kind_of_run_decodes() {
        let unsigned = Encoding::V2(Sign::Unsigned);
        assert_eq!(read(unsigned, &[0x08, 0x01, 0x00], 3), [256; 3]);
        assert_eq!(
            read(Encoding::V2(Sign::Signed), &[0x46, 0x02, 0x12, 0x30], 3),
            [-1, 1, -2]
        );
        assert_eq!(
            read(unsigned, &[0xc2, 0x03, 0x0a, 0x01, 0b0110_0000], 4),
            [10, 9, 8, 6]
        );
        // Base -1, four-bit offsets 0, 1, 2, and the patch 0b11 on the third.
        assert_eq!(
            read(
                unsigned,
                &[0x86, 0x02, 0x01, 0x21, 0x81, 0x01, 0x20, 0b1011_0000],
                3
            ),
            [-1, 0, 49]
        );
        assert_eq!(
            read(
                Encoding::V1(Sign::Unsigned),
                &[0x00, 0xff, 0x05, 0xff, 0x09],
                4
            ),
            [5, 4, 3, 9]
        );
        assert_eq!(read(Encoding::Bits, &[0xff, 0b1010_0000], 3), [1, 0, 1]);
    }
}
