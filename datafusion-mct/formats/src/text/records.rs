//! Splits delimited text into records and fields.

use memchr::{memchr, memchr2, memmem};

use super::line_end::LineEnd;
use crate::options::{Delimited, Dialect, Quoting};

#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub start: usize,
    pub end: usize,
    pub quoted: bool,
    /// It holds doubled or escaped quotes.
    pub escaped: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    UnclosedQuote,
    TextAfterQuote,
}

pub struct Splitter<'a> {
    pub dialect: &'a Delimited,
    pub line_end: &'a LineEnd,
}

/// The first `separator` in `text` that no `escape` comes before.
#[inline]
pub fn find_unescaped(text: &[u8], separator: &[u8], escape: Option<u8>) -> Option<usize> {
    match (separator, escape) {
        ([byte], None) => memchr(*byte, text),
        (_, None) => memmem::find(text, separator),
        (_, Some(escape)) => {
            let mut at = 0;
            loop {
                at += memchr2(separator[0], escape, text.get(at..)?)?;
                if text[at..].starts_with(separator) {
                    return Some(at);
                }
                at += if text[at] == escape { 2 } else { 1 };
            }
        }
    }
}

/// The top bit of each of the word's bytes that equals `byte`.
#[inline]
fn places_of(byte: u8, word: [u8; 8]) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let differences = u64::from_le_bytes(word) ^ u64::from_ne_bytes([byte; 8]);
    !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS)
}

impl Splitter<'_> {
    /// Splits the record at `start` and returns where the next begins. After `most` fields it may stop splitting.
    #[inline]
    pub fn split(
        &self,
        text: &[u8],
        start: usize,
        most: usize,
        fields: &mut Vec<Field>,
    ) -> Result<usize, Fault> {
        match self.dialect.quoting {
            Some(quoting)
                if self.has_quotes(&text[start..self.line_end.line_at(text, start).0]) =>
            {
                fields.clear();
                self.split_quoted(text, start, quoting, fields)
            }
            _ => Ok(self.split_unquoted(text, start, most, fields)),
        }
    }

    pub fn has_quotes(&self, text: &[u8]) -> bool {
        self.dialect
            .quoting
            .is_some_and(|it| memchr2(it.quote, it.escape.unwrap_or(it.quote), text).is_some())
    }

    /// As [`Self::split`], for a record that is known to have no quotes.
    #[inline]
    pub fn split_unquoted(
        &self,
        text: &[u8],
        start: usize,
        most: usize,
        fields: &mut Vec<Field>,
    ) -> usize {
        fields.clear();
        let plain = |start, end| Field {
            start,
            end,
            quoted: false,
            escaped: false,
        };
        let mut from = start;
        let newline = match self.line_end {
            LineEnd::LfOrCrLf => Some(b'\n'),
            LineEnd::Byte(byte) => Some(*byte),
            LineEnd::Any | LineEnd::Bytes(_) => None,
        };
        let (&[delimiter], None, Some(newline)) =
            (&self.dialect.delimiter[..], self.dialect.escape, newline)
        else {
            let (end, next) = self.line_end.line_at(text, start);
            while let Some(length) = find_unescaped(
                &text[from..end],
                &self.dialect.delimiter,
                self.dialect.escape,
            ) {
                fields.push(plain(from, from + length));
                from += length + self.dialect.delimiter.len();
            }
            fields.push(plain(from, end));
            return next;
        };
        // Fields are short, so testing eight bytes at a time beats a call to memchr for each.
        let mut at = start;
        loop {
            let word = text[at..].first_chunk().copied().unwrap_or_else(|| {
                std::array::from_fn(|index| text.get(at + index).copied().unwrap_or(newline))
            });
            let line_ends = places_of(newline, word);
            let mut delimiters =
                places_of(delimiter, word) & (line_ends ^ line_ends.wrapping_sub(1));
            while delimiters != 0 {
                let end = at + delimiters.trailing_zeros() as usize / 8;
                fields.push(plain(from, end));
                (from, delimiters) = (end + 1, delimiters & (delimiters - 1));
            }
            if line_ends != 0 {
                let end = at + line_ends.trailing_zeros() as usize / 8;
                let has_cr = end > from
                    && text[end - 1] == b'\r'
                    && matches!(self.line_end, LineEnd::LfOrCrLf);
                fields.push(plain(from, end - usize::from(has_cr)));
                return text.len().min(end + 1);
            }
            at += 8;
            if fields.len() >= most {
                return self.line_end.line_at(text, at).1;
            }
        }
    }

    /// A quote counts only at the start of a field, so `5" disk` is plain text.
    fn split_quoted(
        &self,
        text: &[u8],
        mut at: usize,
        quoting: Quoting,
        fields: &mut Vec<Field>,
    ) -> Result<usize, Fault> {
        let delimiter = &self.dialect.delimiter[..];
        let (mut end, mut next) = self.line_end.line_at(text, at);
        loop {
            if let Some(open) = self.opening_quote(&text[..end], at, quoting.quote) {
                let (close, escaped) =
                    closing_quote(text, open + 1, quoting).ok_or(Fault::UnclosedQuote)?;
                fields.push(Field {
                    start: open + 1,
                    end: close,
                    quoted: true,
                    escaped,
                });
                at = close + 1;
                if at > end {
                    (end, next) = self.line_end.line_at(text, at);
                }
                while at < end && text[at] == b' ' && delimiter[0] != b' ' {
                    at += 1;
                }
                if at < end && !text[at..end].starts_with(delimiter) {
                    return Err(Fault::TextAfterQuote);
                }
            } else {
                let length = find_unescaped(&text[at..end], delimiter, None).unwrap_or(end - at);
                let escaped = quoting
                    .escape
                    .is_some_and(|escape| text[at..at + length].contains(&escape));
                fields.push(Field {
                    start: at,
                    end: at + length,
                    quoted: false,
                    escaped,
                });
                at += length;
            }
            if at >= end {
                return Ok(next);
            }
            at += delimiter.len();
        }
    }

    /// The quote that opens the field at `start`. OpenCSVSerde allows white space before it.
    #[inline]
    fn opening_quote(&self, line: &[u8], start: usize, quote: u8) -> Option<usize> {
        let mut at = start;
        loop {
            match *line.get(at)? {
                byte if byte == quote => return Some(at),
                byte @ (b' ' | b'\t')
                    if self.dialect.dialect == Dialect::OpenCsv
                        && byte != self.dialect.delimiter[0] =>
                {
                    at += 1
                }
                _ => return None,
            }
        }
    }

    /// A field's text without its quoting.
    #[inline]
    pub fn text<'t>(&self, text: &'t [u8], field: Field, scratch: &'t mut Vec<u8>) -> &'t [u8] {
        let raw = &text[field.start..field.end];
        let Some(Quoting { quote, escape }) = self.dialect.quoting.filter(|_| field.escaped) else {
            return raw;
        };
        scratch.clear();
        let mut bytes = raw.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            let escapes = |&next: &u8| {
                (field.quoted && byte == quote && next == quote)
                    || (Some(byte) == escape && (next == quote || next == byte))
            };
            scratch.push(bytes.next_if(escapes).unwrap_or(byte));
        }
        scratch
    }

    /// The texts of the record at `start`, and where the next begins.
    pub fn texts(&self, text: &[u8], start: usize) -> Result<(Vec<String>, usize), Fault> {
        let (mut fields, mut scratch) = (Vec::new(), Vec::new());
        let next = self.split(text, start, usize::MAX, &mut fields)?;
        Ok((
            fields
                .iter()
                .map(|&field| {
                    String::from_utf8_lossy(self.text(text, field, &mut scratch)).into_owned()
                })
                .collect(),
            next,
        ))
    }
}

fn closing_quote(
    text: &[u8],
    mut at: usize,
    Quoting { quote, escape }: Quoting,
) -> Option<(usize, bool)> {
    let mut escaped = false;
    loop {
        at += memchr2(quote, escape.unwrap_or(quote), &text[at..])?;
        let (found, following) = (text[at], text.get(at + 1).copied());
        if found == quote && following != Some(quote) {
            return Some((at, escaped));
        }
        let pair = following == Some(quote) || following == Some(found);
        escaped |= pair;
        at += 1 + usize::from(pair);
    }
}
