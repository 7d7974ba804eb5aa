//! Reads scalars from text. Each function returns `None` unless nothing is lost.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

pub fn boolean(text: &[u8]) -> Option<bool> {
    let any = |words: [&[u8]; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if any([b"true", b"1", b"t"]) {
        Some(true)
    } else {
        any([b"false", b"0", b"f"]).then_some(false)
    }
}

#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if (1..=18).contains(&digits.len()) {
        let (mut value, mut plain) = (0_i64, true);
        for byte in digits {
            let digit = byte.wrapping_sub(b'0');
            plain &= digit < 10;
            value = value.wrapping_mul(10).wrapping_add(i64::from(digit));
        }
        if plain {
            return Some(if digits.len() < text.len() {
                -value
            } else {
                value
            });
        }
    }
    decimal(text, 19, 0)?.try_into().ok()
}

/// The value times ten to the `scale`.
pub fn decimal(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let (negative, text) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (
            &text[..at],
            i64::from(lexical_core::parse::<i32>(&text[at + 1..]).ok()?),
        ),
        None => (text, 0),
    };
    // Zeros wait for a digit after them, so that any number of trailing ones fits.
    let (mut value, mut zeros, mut shift, mut in_fraction) =
        (0_i128, 0, i64::from(scale) + exponent, false);
    for &byte in mantissa {
        match byte {
            b'.' if !in_fraction => {
                in_fraction = true;
                continue;
            }
            b'0' => zeros += u32::from(value != 0),
            b'1'..=b'9' => {
                value = value
                    .checked_mul(10_i128.checked_pow(zeros + 1)?)?
                    .checked_add(i128::from(byte - b'0'))?;
                zeros = 0;
            }
            _ => return None,
        }
        shift -= i64::from(in_fraction);
    }
    if mantissa.len() == usize::from(in_fraction) {
        return None;
    }
    if value != 0 {
        value =
            value.checked_mul(10_i128.checked_pow((shift + i64::from(zeros)).try_into().ok()?)?)?;
    }
    (value < 10_i128.pow(precision.into())).then_some(if negative { -value } else { value })
}

pub fn float<F: lexical_core::FromLexical + Into<f64> + Copy>(text: &[u8]) -> Option<F> {
    let value: F = lexical_core::parse(text).ok()?;
    let overflowed = value.into().is_infinite() && text.last().is_some_and(u8::is_ascii_digit);
    (!overflowed).then_some(value)
}

/// Nanoseconds since the epoch. A time with an offset becomes UTC.
///
/// Without `formats` only year-first spellings are read, because the others are ambiguous.
pub fn instant(text: &[u8], formats: &[String]) -> Option<i128> {
    with_formats(text, formats).or_else(|| year_first(text))
}

/// As [`instant`], by the first of `formats` that fits and no other spelling.
#[inline]
pub(super) fn with_formats(text: &[u8], formats: &[String]) -> Option<i128> {
    formats.iter().find_map(|format| {
        if format == "millis" {
            Some(i128::from(integer(text)?) * 1_000_000)
        } else {
            with_format(std::str::from_utf8(text).ok()?, format)
        }
    })
}

pub(super) fn nanos(time: NaiveDateTime, offset_seconds: i64) -> i128 {
    let time = time.and_utc();
    i128::from(time.timestamp() - offset_seconds) * NANOS_PER_SECOND
        + i128::from(time.timestamp_subsec_nanos())
}

fn with_format(text: &str, format: &str) -> Option<i128> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let time = if parsed.hour_mod_12().is_some() {
        parsed.to_naive_time().ok()?
    } else {
        NaiveTime::MIN
    };
    Some(nanos(
        parsed.to_naive_date().ok()?.and_time(time),
        parsed.offset().unwrap_or(0).into(),
    ))
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let length = self
            .0
            .iter()
            .take(most)
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        (length >= fewest).then(|| {
            digits
                .iter()
                .fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
        })
    }

    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self
            .0
            .split_first()
            .filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }
}

fn year_first(text: &[u8]) -> Option<i128> {
    let mut text = Cursor(text);
    let year = text.number(4, 4)?;
    let (month, day) = match text.take(b"-/.") {
        Some(separator) => (
            text.number(1, 2)?,
            text.take(&[separator]).and_then(|_| text.number(1, 2))?,
        ),
        None => (text.number(2, 2)?, text.number(2, 2)?),
    };
    let date = NaiveDate::from_ymd_opt(year as i32, month, day)?;
    if text.0.is_empty() {
        return Some(nanos(date.into(), 0));
    }
    text.take(b" Tt")?;
    let (hour, minute) = (
        text.number(1, 2)?,
        text.take(b":").and_then(|_| text.number(2, 2))?,
    );
    let second = if text.take(b":").is_some() {
        text.number(2, 2)?
    } else {
        0
    };
    let mut fraction = 0;
    if text.take(b".,").is_some() {
        let before = text.0.len();
        fraction = text.number(1, 9)? * 10_u32.pow(9 - (before - text.0.len()) as u32);
    }
    text.take(b" ");
    let offset = if matches!(text.0, b"" | b"Z" | b"z" | b"UTC") {
        0
    } else {
        offset_seconds(text.0)?
    };
    Some(nanos(
        date.and_hms_nano_opt(hour, minute, second, fraction)?,
        offset,
    ))
}

/// Reads `+08:00`, `-0530` or `+8`.
pub fn offset_seconds(text: &[u8]) -> Option<i64> {
    let mut text = Cursor(text);
    let sign = if text.take(b"+-")? == b'-' { -1 } else { 1 };
    let hours = text.number(1, 2)?;
    text.take(b":");
    let minutes = if text.0.is_empty() {
        0
    } else {
        text.number(2, 2)?
    };
    (text.0.is_empty() && hours < 24 && minutes < 60)
        .then_some(sign * i64::from(hours * 3600 + minutes * 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_convert_only_where_nothing_is_lost() {
        for (text, expected) in [
            ("06", Some(6)),
            ("+7", Some(7)),
            ("1.0", Some(1)),
            ("1e3", Some(1000)),
            ("-9223372036854775808", Some(i64::MIN)),
        ] {
            assert_eq!(integer(text.as_bytes()), expected, "{text}");
        }
        for text in [
            "",
            "-",
            ".",
            "1.5",
            "1,000",
            "9223372036854775808",
            "1e",
            "0x1",
            "1e999999999",
        ] {
            assert_eq!(integer(text.as_bytes()), None, "{text}");
        }
        assert_eq!(
            decimal(b"-10.500000000000000000000000000000000000000000", 4, 2),
            Some(-1050)
        );
        assert_eq!(decimal(b".05", 2, 2), Some(5));
        assert_eq!(decimal(b"1.005", 12, 2), None);
        assert_eq!(decimal(b"100", 4, 2), None);
        assert_eq!(float::<f32>(b"1e39"), None);
        assert_eq!(float::<f64>(b"-Infinity"), Some(f64::NEG_INFINITY));
    }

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
