//! Writes scalars as text that we read back unchanged, as do Hive and DataFusion.

use std::io::Write;

use chrono::DateTime;
use datafusion::arrow::array::{Array, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use mct_common::error::{Error, ErrorKind, Result, bail, quoted};
use mct_common::types::ticks_per_second;

use super::ValueRules;
use super::parse_time::instant;

const TIME: &str = "%Y-%m-%d %H:%M:%S%.f";
const TIME_IN_UTC: &str = "%Y-%m-%dT%H:%M:%S%.fZ";
const OPTIONS: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_timestamp_format(Some(TIME))
    .with_timestamp_tz_format(Some(TIME));

/// Writes the values of one array as text.
pub struct Spelling<'a> {
    array: &'a dyn Array,
    method: Method<'a>,
    /// For dates and times, the formats of the table that will read the text back.
    time_formats: Option<&'a [String]>,
}

enum Method<'a> {
    /// Strings and bytes are copied, and the rest goes through Arrow's formatter.
    Plain(ArrayFormatter<'a>),
    /// Durations are counts of their unit.
    Counts(Int64Array),
    /// Zoned times are written in UTC, because a local time can stand for two instants.
    Instants(Int64Array, TimeUnit),
    /// A dictionary's keys, and its values.
    Dictionary(Vec<usize>, Box<Spelling<'a>>),
}

impl<'a> Spelling<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        Self::with_rules(array, None)
    }

    /// Refuses a date or time that a table with these rules would read as another, or not at all.
    pub fn for_table(array: &'a dyn Array, rules: &'a ValueRules) -> Result<Self> {
        Self::with_rules(array, Some(rules))
    }

    fn with_rules(array: &'a dyn Array, rules: Option<&'a ValueRules>) -> Result<Self> {
        let counts = || -> Result<Int64Array> {
            Ok(cast(array, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .clone())
        };
        let is_for_arrow = rules.is_some_and(|rules| rules.follows_arrow);
        let method = match array.data_type() {
            DataType::Duration(_) if is_for_arrow => Method::Counts(counts()?),
            DataType::Timestamp(unit, Some(_)) if rules.is_some() => {
                Method::Instants(counts()?, *unit)
            }
            DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let dictionary = array.as_any_dictionary();
                let values = Self::with_rules(dictionary.values(), rules)?;
                Method::Dictionary(dictionary.normalized_keys(), Box::new(values))
            }
            _ => Method::Plain(ArrayFormatter::try_new(array, &OPTIONS)?),
        };
        let has_dates = matches!(
            array.data_type(),
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
        );
        let time_formats = rules
            .filter(|_| has_dates)
            .map(|rules| &rules.time_formats[..]);
        Ok(Self {
            array,
            method,
            time_formats,
        })
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        match &self.method {
            Method::Plain(formatter) => self.write_plain(formatter, row, out)?,
            Method::Counts(counts) => write!(out, "{}", counts.value(row))?,
            Method::Instants(ticks, unit) => write_instant(ticks.value(row), *unit, out)?,
            Method::Dictionary(keys, values) => values.write(keys[row], out)?,
        }
        match self.time_formats {
            Some(formats) => check_time_reads_back(&out[start..], formats),
            None => Ok(()),
        }
    }

    #[inline]
    fn write_plain(
        &self,
        formatter: &ArrayFormatter<'_>,
        row: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let array = self.array;
        let bytes = match array.data_type() {
            DataType::Utf8View => array.as_string_view().value(row).as_bytes(),
            DataType::Utf8 => array.as_string::<i32>().value(row).as_bytes(),
            DataType::Binary => array.as_binary::<i32>().value(row),
            DataType::LargeBinary => array.as_binary::<i64>().value(row),
            DataType::BinaryView => array.as_binary_view().value(row),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row),
            data_type => {
                let start = out.len();
                let written = formatter.value(row).write(&mut TextSink(out));
                written.map_err(|cause| Error::wrap(ErrorKind::BadData, cause))?;
                if data_type.is_floating() && out[start..].ends_with(b"inf") {
                    out.truncate(out.len() - "inf".len());
                    out.extend_from_slice(b"Infinity");
                }
                return Ok(());
            }
        };
        out.extend_from_slice(bytes);
        Ok(())
    }
}

fn write_instant(ticks: i64, unit: TimeUnit, out: &mut Vec<u8>) -> Result<()> {
    let per_second = ticks_per_second(unit);
    let nanos =
        ticks.rem_euclid(per_second) * (ticks_per_second(TimeUnit::Nanosecond) / per_second);
    let Some(time) = DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32) else {
        bail!(
            BadData,
            "a time is outside the years 0 to 9999, so it would not read back from text"
        );
    };
    Ok(write!(out, "{}", time.format(TIME_IN_UTC))?)
}

fn check_time_reads_back(text: &[u8], formats: &[String]) -> Result<()> {
    if !text.first().is_some_and(u8::is_ascii_digit) {
        bail!(
            BadData,
            "{} is outside the years 0 to 9999, so it would not read back from text",
            quoted(text)
        );
    }
    if !formats.is_empty() && instant(text, formats) != instant(text, &[]) {
        bail!(
            BadData,
            "{} would read back as another time, because of the table's 'timestamp.formats'",
            quoted(text)
        );
    }
    Ok(())
}

/// Lets a formatter append to bytes.
struct TextSink<'a>(&'a mut Vec<u8>);

impl std::fmt::Write for TextSink<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
