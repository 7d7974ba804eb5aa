//! Writes the first version of ORC's run-length encodings, which every reader knows. See
//! [`crate::runs`].

use crate::runs::{MIN_RUN, Sign};

/// A run's header counts its values beyond [`MIN_RUN`] in seven bits.
const MAX_RUN: usize = MIN_RUN + i8::MAX as usize;
/// A header that is negative counts values that form no run.
const MAX_LITERALS: usize = i8::MIN.unsigned_abs() as usize;

/// Maps signed numbers to unsigned ones so that those near zero stay small.
pub(crate) fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> (i128::BITS - 1))) as u128
}

/// Writes seven bits to a byte, lowest first. The top bit says that more follow.
pub(crate) fn write_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn write_integers(values: &[i64], sign: Sign, out: &mut Vec<u8>) {
    let step = |a: i64, b: i64| b.checked_sub(a)?.try_into().ok();
    write_runs(values, step, out, |step, value, out| {
        if let Some(step) = step {
            out.push(step as u8);
        }
        let unsigned = match sign {
            Sign::Signed => zigzag(value.into()),
            Sign::Unsigned => value as u128,
        };
        write_varint(unsigned, out);
    });
}

pub(crate) fn write_bytes(values: &[u8], out: &mut Vec<u8>) {
    // A run of bytes only repeats one.
    let step = |a: u8, b: u8| (a == b).then_some(0);
    write_runs(values, step, out, |_, value, out| out.push(value));
}

/// Packs bits into bytes, highest first.
pub(crate) fn write_bits(bits: &[bool], out: &mut Vec<u8>) {
    let pack = |bits: &[bool]| {
        let mut byte = 0;
        for (at, &bit) in bits.iter().enumerate() {
            byte |= u8::from(bit) << (7 - at);
        }
        byte
    };
    let bytes: Vec<u8> = bits.chunks(u8::BITS as usize).map(pack).collect();
    write_bytes(&bytes, out);
}

/// Cuts values into runs with one `step` between them, and literals between the runs.
///
/// `write` is given a run's step and first value, or no step and a literal.
fn write_runs<T: Copy>(
    mut values: &[T],
    step: impl Fn(T, T) -> Option<i8>,
    out: &mut Vec<u8>,
    write: impl Fn(Option<i8>, T, &mut Vec<u8>),
) {
    let step_of_run = |values: &[T]| {
        let &[first, second, third] = values.first_chunk::<MIN_RUN>()?;
        step(first, second).filter(|&found| step(second, third) == Some(found))
    };
    while !values.is_empty() {
        let length;
        if let Some(run_step) = step_of_run(values) {
            let pairs = values.windows(2).take(MAX_RUN - 1);
            length = 1 + pairs
                .take_while(|pair| step(pair[0], pair[1]) == Some(run_step))
                .count();
            out.push((length - MIN_RUN) as u8);
            write(Some(run_step), values[0], out);
        } else {
            let limit = values.len().min(MAX_LITERALS);
            length = (1..limit)
                .find(|&at| step_of_run(&values[at..]).is_some())
                .unwrap_or(limit);
            out.push((length as u8).wrapping_neg());
            for &value in &values[..length] {
                write(None, value, out);
            }
        }
        values = &values[length..];
    }
}
