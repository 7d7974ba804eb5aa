//! Decodes the scalars of a column from its streams.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, Int32Array, Int64Array, PrimitiveArray,
    StringArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use mct_common::error::{Result, bail};
use mct_format_core::value::calendar::{self, Zone};
use mct_format_core::value::without_padding;
use orc_rust::proto::r#type::Kind;

use crate::runs::Runs;
use crate::stream::Stream;
use crate::{EPOCH_SECONDS, NANOS_PER_MILLI, NANOS_PER_SECOND, corrupt};

/// The rows of one batch. A stream holds nothing for those that are NULL.
pub(crate) struct Rows {
    pub count: usize,
    pub nulls: Option<NullBuffer>,
}

impl Rows {
    pub fn new(count: usize, nulls: Option<NullBuffer>) -> Self {
        Self {
            count,
            nulls: nulls.filter(|nulls| nulls.null_count() > 0),
        }
    }

    /// How many values a stream holds for them.
    pub fn stored(&self) -> usize {
        self.count - self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// One value for each row, from those that are stored. A NULL gets zero.
    pub fn spread<T: Copy + Default>(&self, stored: Vec<T>) -> Vec<T> {
        let Some(nulls) = &self.nulls else {
            return stored;
        };
        let mut spread = vec![T::default(); self.count];
        for (row, value) in nulls.valid_indices().zip(stored) {
            spread[row] = value;
        }
        spread
    }

    fn integers(&self, stored: Vec<i64>) -> Int64Array {
        Int64Array::new(self.spread(stored).into(), self.nulls.clone())
    }

    pub fn read_integers(&self, runs: &mut Runs) -> Result<Int64Array> {
        Ok(self.integers(runs.read(self.stored())?))
    }

    /// Reads a length for each row. Returns their offsets, and their sum.
    pub fn read_offsets(&self, lengths: &mut Runs) -> Result<(OffsetBuffer<i32>, usize)> {
        let lengths = self.spread(lengths.read(self.stored())?);
        let add =
            |sum: i32, &length: &i64| sum.checked_add(u32::try_from(length).ok()?.try_into().ok()?);
        let Some(total) = lengths.iter().try_fold(0, add) else {
            return Err(corrupt("the values of one batch take more than 2 GiB"));
        };
        let offsets = OffsetBuffer::from_lengths(lengths.into_iter().map(|length| length as usize));
        Ok((offsets, total as usize))
    }
}

/// Casts integers to a type that they must fit.
pub(crate) fn narrow(values: &Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    let narrowed = cast(values, data_type)?;
    if narrowed.null_count() > values.null_count() {
        return Err(corrupt("a number is too large for its type"));
    }
    Ok(narrowed)
}

pub(crate) fn read_floats<T: ArrowPrimitiveType, const WIDTH: usize>(
    data: &mut Stream,
    rows: Rows,
    from_bytes: impl Fn([u8; WIDTH]) -> T::Native,
) -> Result<ArrayRef> {
    let (chunks, _) = data.take(WIDTH * rows.stored())?.as_chunks();
    let values = rows.spread(chunks.iter().map(|bytes| from_bytes(*bytes)).collect());
    Ok(Arc::new(PrimitiveArray::<T>::new(
        values.into(),
        rows.nulls,
    )))
}

/// Strings or bytes that are stored one after another.
pub(crate) struct Strings {
    pub lengths: Runs,
    pub data: Stream,
    pub kind: Kind,
}

impl Strings {
    pub fn read(&mut self, rows: Rows) -> Result<ArrayRef> {
        let (offsets, total) = rows.read_offsets(&mut self.lengths)?;
        let mut bytes = BinaryArray::try_new(offsets, self.data.take(total)?.into(), rows.nulls)?;
        if self.kind == Kind::Char {
            bytes = bytes
                .iter()
                .map(|value| value.map(without_padding))
                .collect();
        }
        if self.kind != Kind::Binary
            && let Ok(text) = StringArray::try_from_binary(bytes.clone())
        {
            return Ok(Arc::new(text));
        }
        // Text that isn't UTF-8 stays bytes, for the declared type's rules to judge.
        Ok(Arc::new(bytes))
    }
}

/// Strings that are stored as keys into a list of the distinct ones.
pub(crate) struct Dictionary {
    keys: Runs,
    words: ArrayRef,
}

impl Dictionary {
    pub fn new(keys: Runs, mut words: ArrayRef) -> Result<Self> {
        // Taking views copies no text.
        if *words.data_type() == DataType::Utf8 {
            words = cast(&words, &DataType::Utf8View)?;
        }
        Ok(Self { keys, words })
    }

    pub fn read(&mut self, rows: Rows) -> Result<ArrayRef> {
        let keys = self.keys.read(rows.stored())?;
        let size = self.words.len();
        if keys.iter().any(|&key| key as usize >= size) {
            return Err(corrupt("a value lies outside its dictionary"));
        }
        let keys: Int32Array = rows.integers(keys).unary(|key| key as i32);
        Ok(take(&self.words, &keys, None)?)
    }
}

/// Decimals, each of which is stored with a scale of its own.
pub(crate) struct Decimals {
    pub digits: Stream,
    pub scales: Runs,
    /// The column's scale.
    pub scale: i8,
}

impl Decimals {
    pub fn read(&mut self, rows: Rows, data_type: &DataType) -> Result<ArrayRef> {
        let scales = self.scales.read(rows.stored())?;
        let mut values = Vec::with_capacity(scales.len());
        for stored_scale in scales {
            let zigzag = self.digits.varint()?;
            let digits = (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
            let Some(value) = rescale(digits, i64::from(self.scale).saturating_sub(stored_scale))
            else {
                bail!(
                    BadData,
                    "a decimal has more digits than the file's type allows"
                );
            };
            values.push(value);
        }
        let decimals = Decimal128Array::new(rows.spread(values).into(), rows.nulls);
        Ok(Arc::new(decimals.with_data_type(data_type.clone())))
    }
}

/// The value times ten to the `power`, if that is a whole number that fits.
#[inline]
fn rescale(value: i128, power: i64) -> Option<i128> {
    let factor = 10_i128.checked_pow(u32::try_from(power.unsigned_abs()).ok()?)?;
    if power >= 0 {
        value.checked_mul(factor)
    } else {
        (value % factor == 0).then(|| value / factor)
    }
}

/// Timestamps, which are stored as seconds from [`EPOCH_SECONDS`] in the writer's zone, and
/// nanoseconds.
pub(crate) struct Times {
    pub seconds: Runs,
    pub nanos: Runs,
    pub zone: Zone,
    pub hybrid_calendar: bool,
    pub ticks_per_second: i64,
}

impl Times {
    pub fn read(&mut self, rows: Rows, data_type: &DataType) -> Result<ArrayRef> {
        // The offset depends on the instant, which is first estimated from the local time.
        let epoch = EPOCH_SECONDS
            - self
                .zone
                .offset_at(EPOCH_SECONDS - self.zone.offset_at(EPOCH_SECONDS));
        let mut values = self.seconds.read(rows.stored())?;
        let nanos = self.nanos.read(rows.stored())?;
        for (value, nanos) in values.iter_mut().zip(nanos) {
            let Some(ticks) = self.ticks(epoch, *value, nanos) else {
                bail!(
                    BadData,
                    "a time is out of range; TIMESTAMP(9) holds only the years 1677 to 2262"
                );
            };
            *value = ticks;
        }
        Ok(cast(&rows.integers(values), data_type)?)
    }

    /// The date and time that the writer was given.
    #[inline]
    fn ticks(&self, epoch: i64, seconds: i64, stored_nanos: i64) -> Option<i64> {
        // The low three bits tell how many trailing zeros were dropped: none, or one more than they
        // say.
        let nanos = match stored_nanos & 0b111 {
            0 => stored_nanos >> 3,
            zeros => (stored_nanos >> 3).checked_mul(10_i64.pow(zeros as u32 + 1))?,
        };
        // Writers round the seconds of a time before 1970 toward zero, by its milliseconds.
        let instant = seconds.checked_add(epoch)?;
        let instant = instant.checked_sub(i64::from(instant < 0 && nanos >= NANOS_PER_MILLI))?;
        let mut local = instant.checked_add(self.zone.offset_at(instant))?;
        if self.hybrid_calendar {
            local = calendar::from_hybrid_seconds(local);
        }
        let fraction = nanos.div_euclid(NANOS_PER_SECOND / self.ticks_per_second);
        let ticks = i128::from(local) * i128::from(self.ticks_per_second) + i128::from(fraction);
        ticks.try_into().ok()
    }
}
