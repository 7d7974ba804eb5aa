//! ORC's run-length encodings of bytes, bits and integers.

use mct_common::error::Result;

use super::corrupt;
use super::stream::Stream;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Bytes,
    Bits,
    V1 { signed: bool },
    V2 { signed: bool },
}

pub(super) struct Runs {
    stream: Stream,
    encoding: Encoding,
    /// What the last run held beyond the values asked for.
    left_over: Vec<i64>,
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

fn decode(value: u64, signed: bool) -> i64 {
    if signed {
        unzigzag(value)
    } else {
        value as i64
    }
}

/// The width in bits that a five-bit code stands for.
fn width_of(code: u8) -> usize {
    match code & 31 {
        code @ 0..24 => usize::from(code) + 1,
        code => [26, 28, 30, 32, 40, 48, 56, 64][usize::from(code) - 24],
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
        values.reserve(count.min(1 << 16) + 512 * usize::from(count > 512));
        while values.len() < count {
            match self.encoding {
                Encoding::Bytes => self.byte_run(|byte| values.push((byte as i8).into()))?,
                Encoding::Bits => self.byte_run(|byte| {
                    values.extend((0..8).rev().map(|bit| i64::from(byte >> bit & 1)))
                })?,
                Encoding::V1 { signed } => self.v1_run(signed, &mut values)?,
                Encoding::V2 { signed } => self.v2_run(signed, &mut values)?,
            }
        }
        self.left_over = values[count..].to_vec();
        values.truncate(count);
        Ok(values)
    }

    fn byte_run(&mut self, push: impl FnMut(u8)) -> Result<()> {
        match self.stream.byte()? as i8 {
            repeats @ 0.. => {
                std::iter::repeat_n(self.stream.byte()?, repeats as usize + 3).for_each(push)
            }
            literals => self
                .stream
                .take(literals.unsigned_abs().into())?
                .iter()
                .copied()
                .for_each(push),
        }
        Ok(())
    }

    fn v1_run(&mut self, signed: bool, values: &mut Vec<i64>) -> Result<()> {
        match self.stream.byte()? as i8 {
            repeats @ 0.. => {
                let (step, first) = (
                    i64::from(self.stream.byte()? as i8),
                    decode(self.stream.varint()? as u64, signed),
                );
                values.extend(
                    (0..i64::from(repeats) + 3).map(|index| first.wrapping_add(index * step)),
                );
            }
            literals => {
                for _ in 0..literals.unsigned_abs() {
                    values.push(decode(self.stream.varint()? as u64, signed));
                }
            }
        }
        Ok(())
    }

    fn v2_run(&mut self, signed: bool, values: &mut Vec<i64>) -> Result<()> {
        let header = self.stream.byte()?;
        if header >> 6 == 0 {
            let value = self.big_endian(usize::from(header >> 3) + 1)?;
            values.extend(std::iter::repeat_n(
                decode(value, signed),
                usize::from(header & 7) + 3,
            ));
            return Ok(());
        }
        let (code, count) = (
            header >> 1 & 31,
            (usize::from(header & 1) << 8 | usize::from(self.stream.byte()?)) + 1,
        );
        let start = values.len();
        match header >> 6 {
            1 => {
                self.unpack(count, width_of(code), values)?;
                if signed {
                    values[start..]
                        .iter_mut()
                        .for_each(|value| *value = unzigzag(*value as u64));
                }
            }
            2 => self.patched_run(count, width_of(code), values)?,
            _ => {
                let (mut last, step) = (
                    decode(self.stream.varint()? as u64, signed),
                    unzigzag(self.stream.varint()? as u64),
                );
                if code == 0 {
                    values.extend(
                        (0..count as i64).map(|index| last.wrapping_add(index.wrapping_mul(step))),
                    );
                    return Ok(());
                }
                values.extend([last, last.wrapping_add(step)]);
                last = last.wrapping_add(step);
                self.unpack(
                    count
                        .checked_sub(2)
                        .ok_or_else(|| corrupt("a run is too short"))?,
                    width_of(code),
                    values,
                )?;
                for value in &mut values[start + 2..] {
                    last = if step < 0 {
                        last.wrapping_sub(*value)
                    } else {
                        last.wrapping_add(*value)
                    };
                    *value = last;
                }
            }
        }
        Ok(())
    }

    /// Offsets from a base, with the high bits of a few outliers listed apart.
    fn patched_run(&mut self, count: usize, width: usize, values: &mut Vec<i64>) -> Result<()> {
        let (third, fourth) = (self.stream.byte()?, self.stream.byte()?);
        let (base_bytes, patch_width, gap_width) = (
            usize::from(third >> 5) + 1,
            width_of(third),
            usize::from(fourth >> 5) + 1,
        );
        let (base, sign) = (self.big_endian(base_bytes)?, 1 << (8 * base_bytes - 1));
        let base = if base & sign == 0 {
            base as i64
        } else {
            -((base & !sign) as i64)
        };
        let start = values.len();
        self.unpack(count, width, values)?;
        let entry_width = (0..32)
            .map(width_of)
            .find(|&fixed| fixed >= patch_width + gap_width)
            .ok_or_else(|| corrupt("a patch is too wide"))?;
        let (mut patches, mut position) = (Vec::new(), start);
        self.unpack(usize::from(fourth & 31), entry_width, &mut patches)?;
        for entry in patches {
            position += (entry as u64 >> patch_width) as usize;
            let high = (entry as u64 & ((1 << patch_width) - 1))
                .checked_shl(width as u32)
                .unwrap_or(0);
            *values
                .get_mut(position)
                .ok_or_else(|| corrupt("a patch lies outside its run"))? |= high as i64;
        }
        values[start..]
            .iter_mut()
            .for_each(|value| *value = value.wrapping_add(base));
        Ok(())
    }

    fn big_endian(&mut self, length: usize) -> Result<u64> {
        Ok(self
            .stream
            .take(length)?
            .iter()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn unpack(&mut self, count: usize, width: usize, values: &mut Vec<i64>) -> Result<()> {
        let bytes = self.stream.take((count * width).div_ceil(8))?;
        // Widths above 32 bits are whole bytes, so every value lies within the eight bytes where it starts.
        values.extend((0..count).map(|index| {
            let rest = &bytes[index * width / 8..];
            let word = rest
                .first_chunk()
                .copied()
                .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
            (u64::from_be_bytes(word) << (index * width % 8) >> (64 - width)) as i64
        }));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use orc_rust::proto::CompressionKind;

    use super::*;
    use crate::orc::stream::Compression;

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
        let unsigned = Encoding::V2 { signed: false };
        assert_eq!(read(unsigned, &[0x08, 0x01, 0x00], 3), [256; 3]);
        assert_eq!(
            read(Encoding::V2 { signed: true }, &[0x46, 0x02, 0x12, 0x30], 3),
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
                Encoding::V1 { signed: false },
                &[0x00, 0xff, 0x05, 0xff, 0x09],
                4
            ),
            [5, 4, 3, 9]
        );
        assert_eq!(read(Encoding::Bits, &[0xff, 0b1010_0000], 3), [1, 0, 1]);
    }
}
