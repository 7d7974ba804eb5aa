//! Parses text as those of Arrow's fixed-width types that Hive lacks, or spells in another way.
//!
//! Dates, times and intervals go through Arrow's own parsers, so they mean what they do in
//! DataFusion's CSV and JSON readers.

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayData, ArrayRef, make_array, new_null_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::compute::kernels::cast_utils::{
    Parser, parse_decimal, parse_interval_day_time, parse_interval_month_day_nano,
    parse_interval_year_month, string_to_datetime,
};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Date64Type, Decimal256Type, Float16Type, IntervalUnit,
    Time32MillisecondType, Time32SecondType, Time64MicrosecondType, Time64NanosecondType, TimeUnit,
    ToByteSlice,
};
use mct_common::error::Result;
use mct_common::types::ticks_per_second;

use super::parse;
use super::parse_time::{self, NANOS_PER_DAY, NANOS_PER_SECOND};

/// The digits of the largest `u64`.
const U64_DIGITS: u8 = 20;

/// The values of one column, in Arrow's layout.
pub(super) struct ArrowScalars {
    data_type: DataType,
    /// The zone of a timestamp whose text names none. `None` if Arrow doesn't know the type's.
    zone: Option<Tz>,
    width: usize,
    bytes: Vec<u8>,
}

impl ArrowScalars {
    pub fn new(data_type: &DataType) -> Self {
        let zone = match data_type {
            DataType::Timestamp(_, Some(zone)) => zone,
            _ => "+00:00",
        };
        Self {
            data_type: data_type.clone(),
            zone: zone.parse().ok(),
            width: data_type.primitive_width().unwrap_or(0),
            bytes: Vec::new(),
        }
    }

    /// Adds the filler for a NULL.
    pub fn push_zero(&mut self) {
        self.bytes.resize(self.bytes.len() + self.width, 0);
    }

    pub fn truncate(&mut self, rows: usize) {
        self.bytes.truncate(rows * self.width);
    }

    #[inline]
    fn push(&mut self, value: impl ToByteSlice) -> Option<()> {
        self.bytes.extend_from_slice(value.to_byte_slice());
        Some(())
    }

    /// Adds a value, or returns `None` if the text is not one.
    pub fn push_text(&mut self, text: &[u8], time_formats: &[String]) -> Option<()> {
        use DataType as A;
        let utf8 = || std::str::from_utf8(text).ok();
        match self.data_type {
            A::Null => Some(()),
            A::UInt8 => self.push(u8::try_from(parse::integer(text)?).ok()?),
            A::UInt16 => self.push(u16::try_from(parse::integer(text)?).ok()?),
            A::UInt32 => self.push(u32::try_from(parse::integer(text)?).ok()?),
            A::UInt64 => self.push(match parse::integer(text) {
                Some(value) => u64::try_from(value).ok()?,
                None => u64::try_from(parse::decimal(text, U64_DIGITS, 0)?).ok()?,
            }),
            A::Float16 => {
                let value = Float16Type::parse(utf8()?)?;
                let overflowed = value.is_infinite() && text.last()?.is_ascii_digit();
                self.push((!overflowed).then_some(value)?)
            }
            A::Decimal256(precision, scale) if !text.is_empty() => {
                self.push(parse_decimal::<Decimal256Type>(utf8()?, precision, scale).ok()?)
            }
            A::Timestamp(unit, _) => {
                let nanos = self.instant(text, time_formats)?;
                let per_tick = NANOS_PER_SECOND / i128::from(ticks_per_second(unit));
                self.push(i64::try_from(nanos.div_euclid(per_tick)).ok()?)
            }
            A::Date32 => self.push(match parse_time::with_formats(text, time_formats) {
                Some(nanos) => i32::try_from(nanos.div_euclid(NANOS_PER_DAY)).ok()?,
                None => Date32Type::parse(utf8()?)?,
            }),
            A::Date64 => self.push(Date64Type::parse(utf8()?)?),
            A::Time32(TimeUnit::Second) => self.push(Time32SecondType::parse(utf8()?)?),
            A::Time32(_) => self.push(Time32MillisecondType::parse(utf8()?)?),
            A::Time64(TimeUnit::Microsecond) => self.push(Time64MicrosecondType::parse(utf8()?)?),
            A::Time64(_) => self.push(Time64NanosecondType::parse(utf8()?)?),
            A::Duration(_) => self.push(parse::integer(text)?),
            A::Interval(unit) if !text.is_empty() => match unit {
                IntervalUnit::YearMonth => self.push(parse_interval_year_month(utf8()?).ok()?),
                IntervalUnit::DayTime => self.push(parse_interval_day_time(utf8()?).ok()?),
                IntervalUnit::MonthDayNano => {
                    self.push(parse_interval_month_day_nano(utf8()?).ok()?)
                }
            },
            _ => None,
        }
    }

    /// Nanoseconds since the epoch.
    fn instant(&self, text: &[u8], time_formats: &[String]) -> Option<i128> {
        if let Some(nanos) = parse_time::with_formats(text, time_formats) {
            return Some(nanos);
        }
        let text = std::str::from_utf8(text).ok()?;
        let time = string_to_datetime(self.zone.as_ref()?, text).ok()?;
        Some(parse_time::nanos(time.naive_utc(), 0))
    }

    /// Adds a JSON number if this is a date or a time, where it counts the type's unit.
    pub fn push_count(&mut self, number: &[u8]) -> Option<()> {
        use DataType as A;
        match self.data_type {
            A::Date32 | A::Time32(_) => self.push(i32::try_from(parse::integer(number)?).ok()?),
            A::Date64 | A::Time64(_) | A::Timestamp(..) => self.push(parse::integer(number)?),
            _ => None,
        }
    }

    /// Takes the values out.
    pub fn finish(&mut self, rows: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        if self.width == 0 {
            return Ok(new_null_array(&self.data_type, rows));
        }
        // Copying gives the values the alignment that their type needs.
        let values = Buffer::from_slice_ref(&self.bytes);
        self.bytes.clear();
        let data = ArrayData::builder(self.data_type.clone())
            .len(rows)
            .nulls(nulls);
        Ok(make_array(data.add_buffer(values).build()?))
    }
}
