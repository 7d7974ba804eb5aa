//! Finds the parts of JSON text without building anything from them.
//!
//! It also takes the `NaN` and `Infinity` that Python writes, and raw tabs in strings.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr2, memrchr_iter};

use super::line_end::LineEnd;

const DEEPEST: usize = 512;

/// Where the text stops being JSON, and what belongs there.
#[derive(Debug, Clone, Copy)]
pub struct Unexpected {
    pub at: usize,
    pub expected: &'static str,
}

type Parsed<T> = Result<T, Unexpected>;

#[inline]
pub fn skip_space(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

#[inline]
fn expect(text: &[u8], at: usize, byte: u8, expected: &'static str) -> Parsed<usize> {
    if text.get(at) == Some(&byte) {
        Ok(at + 1)
    } else {
        Err(Unexpected { at, expected })
    }
}

/// The end of the string whose content starts at `at`.
#[inline]
fn string_end(text: &[u8], mut at: usize) -> Parsed<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let unclosed = Unexpected {
        at,
        expected: "a closing quote",
    };
    loop {
        let rest = text.get(at..).ok_or(unclosed)?;
        at += match rest.first_chunk::<8>() {
            Some(word) => {
                let word = u64::from_le_bytes(*word);
                let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES) & !word;
                let stops = (equal(b'"') | equal(b'\\') | equal(b'\n')) & (ONES << 7);
                if stops == 0 {
                    at += 8;
                    continue;
                }
                stops.trailing_zeros() as usize / 8
            }
            None => rest
                .iter()
                .position(|byte| matches!(byte, b'"' | b'\\' | b'\n'))
                .ok_or(unclosed)?,
        };
        match (text[at], text.get(at + 1)) {
            (b'"', _) => return Ok(at + 1),
            (b'\n', _) | (_, Some(b'\n')) => return Err(unclosed),
            _ => at += 2,
        }
    }
}

/// The end of the value that starts at `at`.
#[inline]
fn value_end(text: &[u8], at: usize, depth: usize) -> Parsed<usize> {
    match text.get(at) {
        Some(b'"') => string_end(text, at + 1),
        Some(b'{' | b'[') if depth >= DEEPEST => Err(Unexpected {
            at,
            expected: "at most 512 levels of nesting",
        }),
        Some(b'{') => members_at(text, at, depth + 1, &mut |_, _| {}),
        Some(b'[') => items_at(text, at, depth + 1, &mut |_| {}),
        _ => {
            let rest = &text[at.min(text.len())..];
            let digits = rest
                .iter()
                .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
                .count();
            if digits > 0 && rest[digits - 1].is_ascii_digit() {
                return Ok(at + digits);
            }
            let words: [&[u8]; 6] = [
                b"null",
                b"true",
                b"false",
                b"NaN",
                b"Infinity",
                b"-Infinity",
            ];
            let word = words.iter().find(|word| rest.starts_with(word));
            word.map(|word| at + word.len()).ok_or(Unexpected {
                at,
                expected: "a value",
            })
        }
    }
}

/// Gives each key, with its quotes, and value of the object at `at` to `member`, and returns the object's end.
#[inline]
pub fn members(
    text: &[u8],
    at: usize,
    mut member: impl FnMut(&[u8], Range<usize>),
) -> Parsed<usize> {
    members_at(text, at, 0, &mut member)
}

fn members_at<F: FnMut(&[u8], Range<usize>)>(
    text: &[u8],
    at: usize,
    depth: usize,
    member: &mut F,
) -> Parsed<usize> {
    let mut at = skip_space(text, expect(text, at, b'{', "an object")?);
    if text.get(at) == Some(&b'}') {
        return Ok(at + 1);
    }
    loop {
        let key_end = string_end(text, expect(text, at, b'"', "a key in double quotes")?)?;
        let start = skip_space(
            text,
            expect(text, skip_space(text, key_end), b':', "a colon")?,
        );
        let end = value_end(text, start, depth)?;
        member(&text[at..key_end], start..end);
        at = skip_space(text, end);
        if text.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        at = skip_space(text, expect(text, at, b',', "a comma or a closing brace")?);
    }
}

/// The items of an array that is known to be well formed.
pub fn items(array: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    _ = items_at(array, 0, 0, &mut |item| found.push(&array[item]));
    found
}

fn items_at<F: FnMut(Range<usize>)>(
    text: &[u8],
    at: usize,
    depth: usize,
    item: &mut F,
) -> Parsed<usize> {
    let mut at = skip_space(text, at + 1);
    if text.get(at) == Some(&b']') {
        return Ok(at + 1);
    }
    loop {
        let end = value_end(text, at, depth)?;
        item(at..end);
        at = skip_space(text, end);
        if text.get(at) == Some(&b']') {
            return Ok(at + 1);
        }
        at = skip_space(
            text,
            expect(text, at, b',', "a comma or a closing bracket")?,
        );
    }
}

/// The content of a string in quotes, or `None` if an escape in it is not valid.
#[inline]
pub fn unquote(string: &[u8]) -> Option<Cow<'_, [u8]>> {
    let content = &string[1..string.len() - 1];
    if !content.contains(&b'\\') {
        return Some(content.into());
    }
    let parsed = serde::Deserializer::deserialize_bytes(
        &mut serde_json::Deserializer::from_slice(string),
        OwnedBytes,
    )
    .ok()?;
    simdutf8::basic::from_utf8(&parsed)
        .is_ok()
        .then_some(parsed.into())
}

/// Read as bytes, a string may hold raw control characters.
struct OwnedBytes;

impl serde::de::Visitor<'_> for OwnedBytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}

/// A well-formed value without its spaces, so that pretty-printing changes nothing.
pub fn compact(value: &[u8]) -> Vec<u8> {
    let (mut compacted, mut at) = (Vec::with_capacity(value.len()), 0);
    while at < value.len() {
        let end = if value[at] == b'"' {
            string_end(value, at + 1).unwrap_or(value.len())
        } else {
            at + 1
        };
        compacted.extend_from_slice(&value[at..end]);
        at = skip_space(value, end);
    }
    compacted
}

/// The end of the last whole object in `text`, which starts between objects.
pub fn last_boundary(text: &[u8], in_array: bool, line_end: &LineEnd) -> Option<usize> {
    // No string holds a line break, and inside a value no `{` follows a `}`.
    let parts_objects = |&at: &usize| {
        text[..at].trim_ascii_end().ends_with(b"}")
            && text[at..].trim_ascii_start().starts_with(b"{")
    };
    if !in_array && let Some(at) = memrchr_iter(b'\n', text).take(1000).find(parts_objects) {
        return Some(at + 1);
    }
    let mut end = 0;
    loop {
        let start = next_object(text, end, in_array, line_end);
        match members(text, start, |_, _| {}) {
            Ok(next) => end = next,
            // The text may end inside a line delimiter.
            Err(_) if line_end.written().starts_with(&text[start..]) => {
                return (end > 0).then_some(end);
            }
            // A fault well before the end is not a cut, so the decoder should report it now.
            Err(fault)
                if end == 0
                    && memchr2(b'\n', b'"', &text[fault.at.min(text.len())..]).is_some()
                    && fault.expected != "a closing quote"
                    && !(in_array && text.get(start) == Some(&b']')) =>
            {
                return Some(text.len());
            }
            Err(_) => return (end > 0).then_some(end),
        }
    }
}

/// Skips what may lie between objects. Files joined with `cat` can have a byte order mark there.
#[inline]
pub fn next_object(text: &[u8], mut at: usize, in_array: bool, line_end: &LineEnd) -> usize {
    let mut takes_comma = in_array;
    loop {
        at += match &text[at..] {
            [b'{', ..] | [] => return at,
            rest if matches!(line_end, LineEnd::Byte(_) | LineEnd::Bytes(_))
                && rest.starts_with(line_end.written()) =>
            {
                line_end.written().len()
            }
            [b' ' | b'\n' | b'\r' | b'\t', ..] => 1,
            [b',', ..] if std::mem::take(&mut takes_comma) => 1,
            [0xef, 0xbb, 0xbf, ..] => 3,
            _ => return at,
        };
    }
}
