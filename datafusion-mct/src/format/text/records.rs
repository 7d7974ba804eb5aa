//! Splits delimited text into records and fields.

use memchr::{memchr, memchr2, memmem};

use crate::definition::{Delimited, Quoting};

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
    pub newline: u8,
}

/// Where the line at `start` ends, without its CR, and where the next begins.
#[inline]
pub fn line_at(text: &[u8], start: usize, newline: u8) -> (usize, usize) {
    let (end, next) =
        memchr(newline, &text[start..]).map_or((text.len(), text.len()), |at| (start + at, start + at + 1));
    (end - usize::from(newline == b'\n' && end > start && text[end - 1] == b'\r'), next)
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

impl Splitter<'_> {
    /// Splits the record at `start` and returns where the next begins. After `most` fields it may stop splitting.
    #[inline]
    pub fn split(&self, text: &[u8], start: usize, most: usize, fields: &mut Vec<Field>) -> Result<usize, Fault> {
        fields.clear();
        let (end, next) = line_at(text, start, self.newline);
        if let Some(quoting) = self.dialect.quoting
            && memchr2(quoting.quote, quoting.escape.unwrap_or(quoting.quote), &text[start..end]).is_some()
        {
            return self.split_quoted(text, start, quoting, fields);
        }
        let plain = |start, end| Field { start, end, quoted: false, escaped: false };
        let mut from = start;
        if let ([delimiter], None) = (&self.dialect.delimiter[..], self.dialect.escape) {
            // Fields are short, so testing eight bytes at a time beats a call to memchr for each.
            const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
            let (words, rest) = text[start..end].as_chunks::<8>();
            let mut last = [!*delimiter; 8];
            last[..rest.len()].copy_from_slice(rest);
            for (index, word) in words.iter().chain([&last]).enumerate() {
                let differences = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([*delimiter; 8]);
                let mut matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
                while matches != 0 {
                    let at = start + 8 * index + matches.trailing_zeros() as usize / 8;
                    fields.push(plain(from, at));
                    from = at + 1;
                    matches &= matches - 1;
                }
                if fields.len() >= most {
                    return Ok(next);
                }
            }
        } else {
            while let Some(length) = find_unescaped(&text[from..end], &self.dialect.delimiter, self.dialect.escape) {
                fields.push(plain(from, from + length));
                from += length + self.dialect.delimiter.len();
            }
        }
        fields.push(plain(from, end));
        Ok(next)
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
        let (mut end, mut next) = line_at(text, at, self.newline);
        loop {
            if text.get(at) == Some(&quoting.quote) {
                let (close, escaped) = closing_quote(text, at + 1, quoting).ok_or(Fault::UnclosedQuote)?;
                fields.push(Field { start: at + 1, end: close, quoted: true, escaped });
                at = close + 1;
                if at > end {
                    (end, next) = line_at(text, at, self.newline);
                }
                while at < end && text[at] == b' ' && delimiter[0] != b' ' {
                    at += 1;
                }
                if at < end && !text[at..end].starts_with(delimiter) {
                    return Err(Fault::TextAfterQuote);
                }
            } else {
                let length = find_unescaped(&text[at..end], delimiter, None).unwrap_or(end - at);
                let escaped = quoting.escape.is_some_and(|escape| text[at..at + length].contains(&escape));
                fields.push(Field { start: at, end: at + length, quoted: false, escaped });
                at += length;
            }
            if at >= end {
                return Ok(next);
            }
            at += delimiter.len();
        }
    }

    /// A field's text without its quoting.
    #[inline]
    pub fn text<'t>(&self, text: &'t [u8], field: Field, scratch: &'t mut Vec<u8>) -> &'t [u8] {
        let raw = &text[field.start..field.end];
        let Some(Quoting { quote, escape }) = self.dialect.quoting.filter(|_| field.escaped) else { return raw };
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
                .map(|&field| String::from_utf8_lossy(self.text(text, field, &mut scratch)).into_owned())
                .collect(),
            next,
        ))
    }
}

fn closing_quote(text: &[u8], mut at: usize, Quoting { quote, escape }: Quoting) -> Option<(usize, bool)> {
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
