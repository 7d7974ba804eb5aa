//! Encodes one column of a stripe, in the direct encodings that every ORC reader knows.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::compute::{cast, filter, take};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use mct_common::error::{Result, bail};
use mct_common::types::ticks_per_second;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::{ColumnStatistics, DateStatistics, IntegerStatistics, StringStatistics};

use super::EPOCH_SECONDS;

/// Longer bounds are left out of the statistics.
const LONGEST_BOUND: usize = 1024;

#[derive(Default)]
pub(super) struct ColumnWriter {
    present: Vec<bool>,
    /// Booleans wait here, because they are packed eight to a byte across batches.
    bits: Vec<bool>,
    data: Vec<u8>,
    lengths: Vec<u8>,
    secondary: Vec<u8>,
    statistics: Statistics,
    pub children: Vec<ColumnWriter>,
}

#[derive(Default, Clone)]
pub(super) struct Statistics {
    values: u64,
    has_null: bool,
    integers: Option<(i64, i64)>,
    days: Option<(i64, i64)>,
    texts: Option<(String, String)>,
}

fn widen<T: Ord>(range: &mut Option<(T, T)>, other: Option<(T, T)>) {
    *range = range
        .take()
        .into_iter()
        .chain(other)
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
}

impl Statistics {
    pub fn add(&mut self, other: &Self) {
        self.values += other.values;
        self.has_null |= other.has_null;
        widen(&mut self.integers, other.integers);
        widen(&mut self.days, other.days);
        widen(&mut self.texts, other.texts.clone());
    }

    pub fn to_proto(&self) -> ColumnStatistics {
        let short = self
            .texts
            .clone()
            .filter(|(min, max)| min.len().max(max.len()) <= LONGEST_BOUND);
        ColumnStatistics {
            number_of_values: Some(self.values),
            has_null: Some(self.has_null),
            int_statistics: self.integers.map(|(min, max)| IntegerStatistics {
                minimum: Some(min),
                maximum: Some(max),
                sum: None,
            }),
            date_statistics: self.days.map(|(min, max)| DateStatistics {
                minimum: Some(min as i32),
                maximum: Some(max as i32),
            }),
            string_statistics: short.map(|(min, max)| StringStatistics {
                minimum: Some(min),
                maximum: Some(max),
                ..Default::default()
            }),
            ..Default::default()
        }
    }
}

impl ColumnWriter {
    pub fn buffered(&self) -> usize {
        let own = self.present.len()
            + self.bits.len()
            + self.data.len()
            + self.lengths.len()
            + self.secondary.len();
        own + self.children.iter().map(Self::buffered).sum::<usize>()
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        use itertools::Itertools;
        self.present
            .extend((0..array.len()).map(|row| array.is_valid(row)));
        let values = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
            None => std::sync::Arc::clone(array),
        };
        self.statistics.values += values.len() as u64;
        self.statistics.has_null |= values.len() < array.len();
        let integers = || {
            Ok::<_, mct_common::error::Error>(
                cast(&values, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .values()
                    .clone(),
            )
        };
        match values.data_type() {
            DataType::Boolean => self.bits.extend(values.as_boolean().values()),
            DataType::Float32 => self.data.extend(
                values
                    .as_primitive::<Float32Type>()
                    .values()
                    .iter()
                    .flat_map(|value| value.to_le_bytes()),
            ),
            DataType::Float64 => self.data.extend(
                values
                    .as_primitive::<Float64Type>()
                    .values()
                    .iter()
                    .flat_map(|value| value.to_le_bytes()),
            ),
            data_type @ (DataType::Int8
            | DataType::Int16
            | DataType::Int32
            | DataType::Int64
            | DataType::Date32) => {
                let integers = integers()?;
                let range = if *data_type == DataType::Date32 {
                    &mut self.statistics.days
                } else {
                    &mut self.statistics.integers
                };
                widen(range, integers.iter().copied().minmax().into_option());
                match data_type {
                    DataType::Int8 => write_bytes(
                        &integers.iter().map(|&value| value as u8).collect_vec(),
                        &mut self.data,
                    ),
                    _ => write_integers(&integers, true, &mut self.data),
                }
            }
            DataType::Utf8 | DataType::Utf8View | DataType::Binary => {
                let bytes = cast(&values, &DataType::BinaryView)?;
                let bytes = bytes.as_binary_view().iter().flatten().collect_vec();
                if values.data_type().is_string() {
                    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                    widen(
                        &mut self.statistics.texts,
                        bytes
                            .iter()
                            .minmax()
                            .into_option()
                            .map(|(min, max)| (text(min), text(max))),
                    );
                }
                write_integers(
                    &bytes.iter().map(|value| value.len() as i64).collect_vec(),
                    false,
                    &mut self.lengths,
                );
                bytes
                    .iter()
                    .for_each(|value| self.data.extend_from_slice(value));
            }
            DataType::Decimal128(_, scale) => {
                values
                    .as_primitive::<Decimal128Type>()
                    .values()
                    .iter()
                    .for_each(|&value| write_varint(zigzag(value), &mut self.data));
                write_integers(
                    &vec![i64::from(*scale); values.len()],
                    true,
                    &mut self.secondary,
                );
            }
            DataType::Timestamp(unit, _) => {
                self.write_times(&integers()?, ticks_per_second(*unit))?
            }
            DataType::List(_) => self.write_repeated(
                values.as_list::<i32>().value_offsets(),
                &[values.as_list::<i32>().values()],
            )?,
            DataType::Map(..) => self.write_repeated(
                values.as_map().value_offsets(),
                &[values.as_map().keys(), values.as_map().values()],
            )?,
            DataType::Struct(_) => self
                .children
                .iter_mut()
                .zip(values.as_struct().columns())
                .try_for_each(|(child, member)| child.write(member))?,
            other => bail!(Invalid, "ORC can't hold the type {other}"),
        }
        Ok(())
    }

    fn write_times(&mut self, ticks: &[i64], per_second: i64) -> Result<()> {
        let (mut seconds, mut fractions) = (Vec::new(), Vec::new());
        for tick in ticks {
            let (whole, nanos) = (
                tick.div_euclid(per_second),
                tick.rem_euclid(per_second) * (1_000_000_000 / per_second),
            );
            // Readers take a second off a time before 1970 that has milliseconds, so one second has no spelling.
            if whole == -1 && nanos > 999_999 {
                bail!(
                    BadData,
                    "ORC can't hold a time between 1969-12-31 23:59:59.001 and 1970-01-01"
                );
            }
            seconds.push(whole + i64::from(whole < 0 && nanos > 999_999) - EPOCH_SECONDS);
            let zeros = (2..=8)
                .rev()
                .find(|&zeros| nanos != 0 && nanos % 10_i64.pow(zeros) == 0);
            fractions.push(zeros.map_or(nanos << 3, |zeros| {
                (nanos / 10_i64.pow(zeros)) << 3 | i64::from(zeros - 1)
            }));
        }
        write_integers(&seconds, true, &mut self.data);
        write_integers(&fractions, false, &mut self.secondary);
        Ok(())
    }

    fn write_repeated(&mut self, offsets: &[i32], inner: &[&ArrayRef]) -> Result<()> {
        write_integers(
            &offsets
                .windows(2)
                .map(|pair| i64::from(pair[1] - pair[0]))
                .collect::<Vec<_>>(),
            false,
            &mut self.lengths,
        );
        let used =
            UInt32Array::from_iter_values(offsets[0] as u32..offsets[offsets.len() - 1] as u32);
        self.children
            .iter_mut()
            .zip(inner)
            .try_for_each(|(child, values)| child.write(&take(values, &used, None)?))
    }

    /// Hands over the streams and statistics of this column and then of those in it, and starts afresh.
    pub fn drain(&mut self, column: &mut impl FnMut(Vec<(StreamKind, Vec<u8>)>, Statistics)) {
        let children = std::mem::take(&mut self.children);
        let mut done = std::mem::replace(
            self,
            Self {
                children,
                ..Self::default()
            },
        );
        write_bits(&done.bits, &mut done.data);
        let mut streams = vec![
            (StreamKind::Data, done.data),
            (StreamKind::Length, done.lengths),
            (StreamKind::Secondary, done.secondary),
        ];
        if done.statistics.has_null {
            streams.insert(0, (StreamKind::Present, Vec::new()));
            write_bits(&done.present, &mut streams[0].1);
        }
        column(streams, done.statistics);
        self.children
            .iter_mut()
            .for_each(|child| child.drain(column));
    }
}

fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> 127)) as u128
}

fn write_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Cuts values into runs of 3 to 130 with one `step` between them, and up to 128 literals between runs.
fn write_runs<T: Copy>(
    mut values: &[T],
    step: impl Fn(T, T) -> Option<i8>,
    out: &mut Vec<u8>,
    write: impl Fn(Option<i8>, T, &mut Vec<u8>),
) {
    let run_at = |values: &[T]| {
        step(*values.first()?, *values.get(1)?).filter(|&first| {
            values
                .get(2)
                .is_some_and(|&third| step(values[1], third) == Some(first))
        })
    };
    while !values.is_empty() {
        let length = if let Some(run_step) = run_at(values) {
            let length = 1 + values
                .windows(2)
                .take(129)
                .take_while(|pair| step(pair[0], pair[1]) == Some(run_step))
                .count();
            out.push((length - 3) as u8);
            write(Some(run_step), values[0], out);
            length
        } else {
            let most = values.len().min(128);
            let length = (1..most)
                .find(|&at| run_at(&values[at..]).is_some())
                .unwrap_or(most);
            out.push((length as u8).wrapping_neg());
            values[..length]
                .iter()
                .for_each(|&value| write(None, value, out));
            length
        };
        values = &values[length..];
    }
}

fn write_integers(values: &[i64], signed: bool, out: &mut Vec<u8>) {
    write_runs(
        values,
        |a, b| b.checked_sub(a)?.try_into().ok(),
        out,
        |step, value, out| {
            out.extend(step.map(|step| step as u8));
            write_varint(
                if signed {
                    zigzag(value.into())
                } else {
                    value as u128
                },
                out,
            );
        },
    );
}

fn write_bytes(values: &[u8], out: &mut Vec<u8>) {
    write_runs(
        values,
        |a, b| (a == b).then_some(0),
        out,
        |_, value, out| out.push(value),
    );
}

fn write_bits(bits: &[bool], out: &mut Vec<u8>) {
    let pack = |bits: &[bool]| {
        bits.iter()
            .enumerate()
            .fold(0, |byte, (at, &bit)| byte | u8::from(bit) << (7 - at))
    };
    write_bytes(&bits.chunks(8).map(pack).collect::<Vec<_>>(), out);
}
