//! Finds the parts of JSON text without building anything from them.
//!
//! It also takes the `NaN` and `Infinity` that Python writes, and raw tabs in strings.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

/// Bounds the recursion, so that no file overflows the stack.
const MAX_DEPTH: usize = 512;
/// How many bytes of a string are searched at once, as one `u64`.
const WORD_BYTES: usize = 8;

/// Where the text stops being JSON, and what belongs there.
#[derive(Debug, Clone, Copy)]
pub struct SyntaxError {
    pub at: usize,
    pub expected: Expected,
}

/// What would have been valid.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Expected {
    Object,
    Key,
    Colon,
    Value,
    ClosingQuote,
    CommaOrBrace,
    CommaOrBracket,
    LessNesting,
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Object => "an object",
            Self::Key => "a key in double quotes",
            Self::Colon => "a colon",
            Self::Value => "a value",
            Self::ClosingQuote => "a closing quote",
            Self::CommaOrBrace => "a comma or a closing brace",
            Self::CommaOrBracket => "a comma or a closing bracket",
            Self::LessNesting => return write!(f, "at most {MAX_DEPTH} levels of nesting"),
        })
    }
}

type Parsed<T> = Result<T, SyntaxError>;

#[inline]
fn skip_space(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

/// The position after `byte`, which must be at `at`.
#[inline]
fn expect(text: &[u8], at: usize, byte: u8, expected: Expected) -> Parsed<usize> {
    if text.get(at) == Some(&byte) {
        Ok(at + 1)
    } else {
        Err(SyntaxError { at, expected })
    }
}

/// Where the first quote, backslash or line break in a word is.
#[inline]
fn first_special_byte(word: [u8; WORD_BYTES]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; WORD_BYTES]);
    const TOP_BITS: u64 = u64::from_ne_bytes([0x80; WORD_BYTES]);
    let word = u64::from_le_bytes(word);
    // An equal byte becomes zero, and subtracting one then sets its top bit. Only later bytes can
    // be marked wrongly.
    let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES) & !word;
    let found = (equal(b'"') | equal(b'\\') | equal(b'\n')) & TOP_BITS;
    (found != 0).then(|| (found.trailing_zeros() / u8::BITS) as usize)
}

/// The end of the string whose content starts at `at`.
#[inline]
fn string_end(text: &[u8], mut at: usize) -> Parsed<usize> {
    let unclosed = SyntaxError {
        at,
        expected: Expected::ClosingQuote,
    };
    loop {
        let rest = text.get(at..).ok_or(unclosed)?;
        at += match rest.first_chunk() {
            Some(word) => match first_special_byte(*word) {
                Some(offset) => offset,
                None => {
                    at += WORD_BYTES;
                    continue;
                }
            },
            None => rest
                .iter()
                .position(|byte| matches!(byte, b'"' | b'\\' | b'\n'))
                .ok_or(unclosed)?,
        };
        match (text[at], text.get(at + 1)) {
            (b'"', _) => return Ok(at + 1),
            (b'\n', _) | (_, Some(b'\n')) => return Err(unclosed),
            // A backslash, and the byte that it escapes.
            _ => at += 2,
        }
    }
}

/// The end of the value that starts at `at`.
#[inline]
fn value_end(text: &[u8], at: usize, depth: usize) -> Parsed<usize> {
    match text.get(at) {
        Some(b'"') => string_end(text, at + 1),
        Some(b'{' | b'[') if depth >= MAX_DEPTH => Err(SyntaxError {
            at,
            expected: Expected::LessNesting,
        }),
        Some(b'{') => members_at(text, at, depth + 1, &mut |_, _| {}),
        Some(b'[') => items_at(text, at, depth + 1, &mut |_| {}),
        _ => literal_end(text, at),
    }
}

/// The end of the number or word that starts at `at`. A number's form is checked when it is
/// converted.
#[inline]
fn literal_end(text: &[u8], at: usize) -> Parsed<usize> {
    const WORDS: [&[u8]; 6] = [
        b"null",
        b"true",
        b"false",
        b"NaN",
        b"Infinity",
        b"-Infinity",
    ];
    let rest = &text[at.min(text.len())..];
    let length = rest
        .iter()
        .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
        .count();
    if length > 0 && rest[length - 1].is_ascii_digit() {
        return Ok(at + length);
    }
    match WORDS.iter().find(|word| rest.starts_with(word)) {
        Some(word) => Ok(at + word.len()),
        None => Err(SyntaxError {
            at,
            expected: Expected::Value,
        }),
    }
}

/// Gives each key, with its quotes, and value of the object at `at` to `member`, and returns the
/// object's end.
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
    let mut at = skip_space(text, expect(text, at, b'{', Expected::Object)?);
    if text.get(at) == Some(&b'}') {
        return Ok(at + 1);
    }
    loop {
        let key_end = string_end(text, expect(text, at, b'"', Expected::Key)?)?;
        let after_colon = expect(text, skip_space(text, key_end), b':', Expected::Colon)?;
        let start = skip_space(text, after_colon);
        let end = value_end(text, start, depth)?;
        member(&text[at..key_end], start..end);
        at = skip_space(text, end);
        if text.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        at = skip_space(text, expect(text, at, b',', Expected::CommaOrBrace)?);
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
        at = skip_space(text, expect(text, at, b',', Expected::CommaOrBracket)?);
    }
}

/// The content of a string in quotes, or `None` if an escape in it is not valid.
#[inline]
pub fn unquote(string: &[u8]) -> Option<Cow<'_, [u8]>> {
    let content = &string[1..string.len() - 1];
    if !content.contains(&b'\\') {
        return Some(content.into());
    }
    let mut parser = serde_json::Deserializer::from_slice(string);
    let parsed = serde::Deserializer::deserialize_bytes(&mut parser, OwnedBytes).ok()?;
    // Half of a surrogate pair is no character.
    simdutf8::basic::from_utf8(&parsed).ok()?;
    Some(parsed.into())
}

/// The text of a key in quotes. It is empty if an escape in it is not valid.
pub fn key_text(key: &[u8]) -> String {
    String::from_utf8_lossy(&unquote(key).unwrap_or_default()).into_owned()
}

/// Has serde_json read a string as bytes, and so allow raw control characters in it.
struct OwnedBytes;

impl serde::de::Visitor<'_> for OwnedBytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}

/// A well-formed value without its spaces, so that pretty-printing changes nothing.
pub fn compact(value: &[u8]) -> Vec<u8> {
    let mut compacted = Vec::with_capacity(value.len());
    let mut at = 0;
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
