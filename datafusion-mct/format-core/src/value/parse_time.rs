//! Reads dates and times from text, as nanoseconds since 1970.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use mct_common::zone::offset_seconds;

use super::parse::integer;

pub const NANOS_PER_MICRO: i128 = 1000;
pub const NANOS_PER_MILLI: i128 = 1_000_000;
pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
/// The digits after the point of a time to the nanosecond.
const FRACTION_DIGITS: usize = 9;

/// Reads by one of `formats`, or else year first. A time with an offset becomes UTC.
///
/// Spellings that start with the day or the month are ambiguous, so they need a format.
pub fn instant(text: &[u8], formats: &[String]) -> Option<i128> {
    with_formats(text, formats).or_else(|| year_first(text))
}

/// Reads by the first of `formats` that fits, and in no other way.
#[inline]
pub fn with_formats(text: &[u8], formats: &[String]) -> Option<i128> {
    formats.iter().find_map(|format| {
        if format == "millis" {
            Some(i128::from(integer(text)?) * NANOS_PER_MILLI)
        } else {
            with_format(std::str::from_utf8(text).ok()?, format)
        }
    })
}

/// The instant of a local time that is `offset_seconds` east of UTC.
pub fn nanos(time: NaiveDateTime, offset_seconds: i64) -> i128 {
    let time = time.and_utc();
    i128::from(time.timestamp() - offset_seconds) * NANOS_PER_SECOND
        + i128::from(time.timestamp_subsec_nanos())
}

fn with_format(text: &str, format: &str) -> Option<i128> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let has_time = parsed.hour_mod_12().is_some();
    let time = if has_time {
        parsed.to_naive_time().ok()?
    } else {
        NaiveTime::MIN
    };
    let date = parsed.to_naive_date().ok()?;
    Some(nanos(
        date.and_time(time),
        parsed.offset().unwrap_or(0).into(),
    ))
}

/// Reads a date, and perhaps a time and a zone, such as `2024-01-31T12:00:00.5+08:00`.
fn year_first(text: &[u8]) -> Option<i128> {
    let mut text = Cursor { rest: text };
    let date = text.date()?;
    if text.rest.is_empty() {
        return Some(nanos(date.into(), 0));
    }
    text.one_of(b" Tt")?;
    let time = text.time()?;
    text.one_of(b" ");
    let offset = match text.rest {
        b"" | b"Z" | b"z" | b"UTC" => 0,
        zone => offset_seconds(zone)?,
    };
    Some(nanos(date.and_time(time), offset))
}

/// Takes the parts of a date or a time off the start of a text.
struct Cursor<'a> {
    rest: &'a [u8],
}

impl Cursor<'_> {
    #[inline]
    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let length = self
            .rest
            .iter()
            .take(max_digits)
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        if length < min_digits {
            return None;
        }
        Some(
            digits
                .iter()
                .fold(0, |value, digit| value * 10 + u32::from(digit - b'0')),
        )
    }

    /// Takes the next byte if it is one of these.
    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.rest.split_first()?;
        if !bytes.contains(&first) {
            return None;
        }
        self.rest = rest;
        Some(first)
    }

    /// Reads `2024-01-31`, `2024/1/31` or `20240131`.
    #[inline]
    fn date(&mut self) -> Option<NaiveDate> {
        let year = self.number(4, 4)?;
        let separator = self.one_of(b"-/.");
        let min_digits = if separator.is_some() { 1 } else { 2 };
        let month = self.number(min_digits, 2)?;
        if let Some(separator) = separator {
            self.one_of(&[separator])?;
        }
        let day = self.number(min_digits, 2)?;
        NaiveDate::from_ymd_opt(year as i32, month, day)
    }

    /// Reads `9:30`, `09:30:15` or `09:30:15.25`.
    #[inline]
    fn time(&mut self) -> Option<NaiveTime> {
        let hour = self.number(1, 2)?;
        self.one_of(b":")?;
        let minute = self.number(2, 2)?;
        let second = match self.one_of(b":") {
            Some(_) => self.number(2, 2)?,
            None => 0,
        };
        let mut nanos = 0;
        if self.one_of(b".,").is_some() {
            let length_before = self.rest.len();
            let fraction = self.number(1, FRACTION_DIGITS)?;
            let digits = length_before - self.rest.len();
            nanos = fraction * 10_u32.pow((FRACTION_DIGITS - digits) as u32);
        }
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_year_first_or_by_a_given_format() {
        let seconds = |text: &str, formats: &[String]| {
            instant(text.as_bytes(), formats).map(|nanos| nanos / NANOS_PER_SECOND)
        };
        for text in [
            "1970-01-02",
            "1970/1/2",
            "19700102",
            "1970-01-02T08:00:00+08:00",
            "1970-01-02 00:00Z",
        ] {
            assert_eq!(seconds(text, &[]), Some(86_400), "{text}");
        }
        assert_eq!(seconds("9999-12-31 23:59:59", &[]), Some(253_402_300_799));
        assert_eq!(seconds("02/01/1970", &[]), None);
        assert_eq!(seconds("1970-02-30", &[]), None);
        assert_eq!(seconds("02/01/1970", &["%d/%m/%Y".into()]), Some(86_400));
    }
}
