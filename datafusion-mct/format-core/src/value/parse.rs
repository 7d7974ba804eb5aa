//! Reads numbers and booleans from text. Each function returns `None` unless nothing is lost.

/// Any number of up to this many digits fits an `i64`.
const SAFE_I64_DIGITS: usize = 18;
/// The digits of the largest `i64`.
const MAX_I64_DIGITS: u8 = 19;

#[inline]
pub fn boolean(text: &[u8]) -> Option<bool> {
    let is_any = |words: [&[u8]; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_any([b"true", b"1", b"t"]) {
        Some(true)
    } else if is_any([b"false", b"0", b"f"]) {
        Some(false)
    } else {
        None
    }
}

/// Also reads whole numbers in other spellings, such as `+7`, `1.0` and `1e3`.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if (1..=SAFE_I64_DIGITS).contains(&digits.len()) {
        // The loop has no branch. If a byte is no digit, its result is thrown away.
        let mut value = 0_i64;
        let mut is_all_digits = true;
        for byte in digits {
            let digit = byte.wrapping_sub(b'0');
            is_all_digits &= digit < 10;
            value = value.wrapping_mul(10).wrapping_add(i64::from(digit));
        }
        if is_all_digits {
            let is_negative = digits.len() < text.len();
            return Some(if is_negative { -value } else { value });
        }
    }
    decimal(text, MAX_I64_DIGITS, 0)?.try_into().ok()
}

/// The value times ten to the `scale`.
pub fn decimal(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let (is_negative, text) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    // The power of ten that the digits are to be multiplied by.
    let mut power = i64::from(scale);
    let mut mantissa = text;
    if let Some(at) = text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        mantissa = &text[..at];
        power += i64::from(lexical_core::parse::<i32>(&text[at + 1..]).ok()?);
    }
    let mut value = 0_i128;
    // Zeros are applied only when another digit follows, so that any number of trailing ones fits.
    let mut pending_zeros = 0;
    let mut is_in_fraction = false;
    for &byte in mantissa {
        match byte {
            b'.' if !is_in_fraction => {
                is_in_fraction = true;
                continue;
            }
            b'0' => pending_zeros += u32::from(value != 0),
            b'1'..=b'9' => {
                let shifted = value.checked_mul(10_i128.checked_pow(pending_zeros + 1)?)?;
                value = shifted.checked_add(i128::from(byte - b'0'))?;
                pending_zeros = 0;
            }
            _ => return None,
        }
        power -= i64::from(is_in_fraction);
    }
    let has_digits = mantissa.len() > usize::from(is_in_fraction);
    if !has_digits {
        return None;
    }
    if value != 0 {
        // A negative power would drop digits.
        let power = u32::try_from(power + i64::from(pending_zeros)).ok()?;
        value = value.checked_mul(10_i128.checked_pow(power)?)?;
    }
    let fits = value < 10_i128.checked_pow(precision.into())?;
    fits.then_some(if is_negative { -value } else { value })
}

/// Rounds to the nearest float, but refuses a finite number that is too large.
#[inline]
pub fn float<F: lexical_core::FromLexical + Into<f64> + Copy>(text: &[u8]) -> Option<F> {
    let value: F = lexical_core::parse(text).ok()?;
    let overflowed = value.into().is_infinite() && text.last().is_some_and(u8::is_ascii_digit);
    (!overflowed).then_some(value)
}

/// A CHAR loses its padding, so that it compares as in Hive.
#[inline]
pub fn without_padding(text: &[u8]) -> &[u8] {
    let last = text.iter().rposition(|&byte| byte != b' ');
    &text[..last.map_or(0, |last| last + 1)]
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
}
