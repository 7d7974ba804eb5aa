//! Encodes one column of a stripe, in the direct encodings that every ORC reader knows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{cast, filter, take};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::ticks_per_second;
use orc_rust::proto::stream::Kind as StreamKind;

use crate::runs::Sign;
use crate::write_runs::{write_bits, write_bytes, write_integers, write_varint, zigzag};
use crate::write_statistics::Statistics;
use crate::{EPOCH_SECONDS, NANOS_PER_MILLI, NANOS_PER_SECOND};

/// Holds one column of the current stripe, with all that is nested in it.
#[derive(Default)]
pub(crate) struct ColumnWriter {
    /// For each row, whether it is not NULL.
    present: Vec<bool>,
    /// Booleans wait here, because they are packed eight to a byte across batches.
    bits: Vec<bool>,
    data: Vec<u8>,
    lengths: Vec<u8>,
    /// The scales of decimals, or the nanoseconds of times.
    secondary: Vec<u8>,
    statistics: Statistics,
    children: Vec<ColumnWriter>,
}

/// One column of a finished stripe, before compression.
pub(crate) struct EncodedColumn {
    pub streams: Vec<(StreamKind, Vec<u8>)>,
    pub statistics: Statistics,
}

impl ColumnWriter {
    pub fn new(children: Vec<Self>) -> Self {
        Self {
            children,
            ..Self::default()
        }
    }

    /// About how much memory it holds.
    pub fn buffered(&self) -> usize {
        let own = self.present.len()
            + self.bits.len()
            + self.data.len()
            + self.lengths.len()
            + self.secondary.len();
        own + self.children.iter().map(Self::buffered).sum::<usize>()
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        self.present
            .extend((0..array.len()).map(|row| array.is_valid(row)));
        // The other streams hold nothing for a NULL.
        let values = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
            None => Arc::clone(array),
        };
        self.statistics.values += values.len() as u64;
        self.statistics.has_null |= values.len() < array.len();
        match values.data_type() {
            DataType::Boolean => self.bits.extend(values.as_boolean().values()),
            DataType::Float32 => {
                let floats = values.as_primitive::<Float32Type>().values().iter();
                self.data
                    .extend(floats.flat_map(|value| value.to_le_bytes()));
            }
            DataType::Float64 => {
                let floats = values.as_primitive::<Float64Type>().values().iter();
                self.data
                    .extend(floats.flat_map(|value| value.to_le_bytes()));
            }
            DataType::Int8
            | DataType::Int16
            | DataType::Int32
            | DataType::Int64
            | DataType::Date32 => self.write_numbers(&values)?,
            DataType::Utf8 | DataType::Utf8View | DataType::Binary => {
                self.write_strings(&values)?
            }
            DataType::Decimal128(_, scale) => {
                for &value in values.as_primitive::<Decimal128Type>().values() {
                    write_varint(zigzag(value), &mut self.data);
                }
                let scales = vec![i64::from(*scale); values.len()];
                write_integers(&scales, Sign::Signed, &mut self.secondary);
            }
            DataType::Timestamp(unit, _) => {
                self.write_times(&as_integers(&values)?, ticks_per_second(*unit))?
            }
            DataType::List(_) => {
                let list = values.as_list::<i32>();
                self.write_entries(list.value_offsets(), &[list.values()])?;
            }
            DataType::Map(..) => {
                let map = values.as_map();
                self.write_entries(map.value_offsets(), &[map.keys(), map.values()])?;
            }
            DataType::Struct(_) => {
                for (child, member) in self.children.iter_mut().zip(values.as_struct().columns()) {
                    child.write(member)?;
                }
            }
            other => bail!(Invalid, "ORC can't hold the type {other}"),
        }
        Ok(())
    }

    /// Writes integers or dates.
    fn write_numbers(&mut self, values: &ArrayRef) -> Result<()> {
        let integers = as_integers(values)?;
        let extremes = match values.data_type() {
            DataType::Date32 => &mut self.statistics.days,
            _ => &mut self.statistics.integers,
        };
        extremes.include(integers.iter().copied());
        if *values.data_type() == DataType::Int8 {
            let bytes = integers.iter().map(|&value| value as u8).collect_vec();
            write_bytes(&bytes, &mut self.data);
        } else {
            write_integers(&integers, Sign::Signed, &mut self.data);
        }
        Ok(())
    }

    /// Writes strings or bytes.
    fn write_strings(&mut self, values: &ArrayRef) -> Result<()> {
        let views = cast(values, &DataType::BinaryView)?;
        let strings = views.as_binary_view().iter().flatten().collect_vec();
        if values.data_type().is_string()
            && let Some((min, max)) = strings.iter().minmax().into_option()
        {
            let extremes = [min, max].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
            self.statistics.texts.include(extremes);
        }
        let lengths = strings
            .iter()
            .map(|string| string.len() as i64)
            .collect_vec();
        write_integers(&lengths, Sign::Unsigned, &mut self.lengths);
        for string in strings {
            self.data.extend_from_slice(string);
        }
        Ok(())
    }

    fn write_times(&mut self, ticks: &[i64], ticks_per_second: i64) -> Result<()> {
        let mut all_seconds = Vec::with_capacity(ticks.len());
        let mut all_nanos = Vec::with_capacity(ticks.len());
        for tick in ticks {
            let mut seconds = tick.div_euclid(ticks_per_second);
            let nanos = tick.rem_euclid(ticks_per_second) * (NANOS_PER_SECOND / ticks_per_second);
            // Readers take a second off a time before 1970 that has milliseconds, so one second has
            // no spelling.
            if seconds < 0 && nanos >= NANOS_PER_MILLI {
                if seconds == -1 {
                    bail!(
                        BadData,
                        "ORC can't hold a time between 1969-12-31 23:59:59.001 and 1970-01-01"
                    );
                }
                seconds += 1;
            }
            let Some(since_epoch) = seconds.checked_sub(EPOCH_SECONDS) else {
                bail!(BadData, "a time is too early for ORC")
            };
            all_seconds.push(since_epoch);
            all_nanos.push(stored_nanos(nanos));
        }
        write_integers(&all_seconds, Sign::Signed, &mut self.data);
        write_integers(&all_nanos, Sign::Unsigned, &mut self.secondary);
        Ok(())
    }

    /// Writes lists or maps. `inner` has the items, or the keys and the values.
    fn write_entries(&mut self, offsets: &[i32], inner: &[&ArrayRef]) -> Result<()> {
        let lengths = offsets
            .windows(2)
            .map(|pair| i64::from(pair[1] - pair[0]))
            .collect_vec();
        write_integers(&lengths, Sign::Unsigned, &mut self.lengths);
        // A slice of an array still holds the entries of its other rows.
        let used =
            UInt32Array::from_iter_values(offsets[0] as u32..offsets[offsets.len() - 1] as u32);
        for (child, values) in self.children.iter_mut().zip(inner) {
            child.write(&take(values, &used, None)?)?;
        }
        Ok(())
    }

    /// Appends this column and then those in it, which is the order of their ids, and starts
    /// afresh.
    pub fn finish_stripe(&mut self, columns: &mut Vec<EncodedColumn>) {
        let mut done = std::mem::take(self);
        self.children = done.children;
        let mut streams = Vec::new();
        if done.statistics.has_null {
            let mut present = Vec::new();
            write_bits(&done.present, &mut present);
            streams.push((StreamKind::Present, present));
        }
        write_bits(&done.bits, &mut done.data);
        streams.push((StreamKind::Data, done.data));
        streams.push((StreamKind::Length, done.lengths));
        streams.push((StreamKind::Secondary, done.secondary));
        columns.push(EncodedColumn {
            streams,
            statistics: done.statistics,
        });
        for child in &mut self.children {
            child.finish_stripe(columns);
        }
    }
}

fn as_integers(values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let integers = cast(values, &DataType::Int64)?;
    Ok(integers.as_primitive::<Int64Type>().values().clone())
}

/// From two to eight trailing zeros are dropped, and the low three bits hold one less than their
/// count.
fn stored_nanos(nanos: i64) -> i64 {
    let has_zeros = |&zeros: &u32| nanos != 0 && nanos % 10_i64.pow(zeros) == 0;
    match (2..=8).rev().find(has_zeros) {
        Some(zeros) => (nanos / 10_i64.pow(zeros)) << 3 | i64::from(zeros - 1),
        None => nanos << 3,
    }
}
