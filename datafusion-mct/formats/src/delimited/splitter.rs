//! Splits delimited text into records and fields.

use mct_format_core::text::LineEnd;
use memchr::{memchr, memchr2, memmem};

use super::options::{Dialect, Quoting, Syntax};

/// How many bytes are searched at once, as one `u64`.
const WORD_BYTES: usize = 8;

/// Where a field's text is, without any quotes around it.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub start: usize,
    pub end: usize,
    pub is_quoted: bool,
    /// It holds doubled or escaped quotes.
    has_escapes: bool,
}

impl Field {
    #[inline]
    fn plain(start: usize, end: usize) -> Self {
        Self {
            start,
            end,
            is_quoted: false,
            has_escapes: false,
        }
    }
}

/// Why a record can't be split.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum QuoteError {
    Unclosed,
    TextAfterQuote,
}

/// Splits the records of one block.
pub struct Splitter<'a> {
    pub syntax: &'a Syntax,
    pub line_end: &'a LineEnd,
}

impl Splitter<'_> {
    /// Splits the record at `start` into `fields`, and returns where the next begins.
    ///
    /// It may stop splitting once it has `fields_needed`.
    #[inline]
    pub fn split(
        &self,
        text: &[u8],
        start: usize,
        fields_needed: usize,
        fields: &mut Vec<Field>,
    ) -> Result<usize, QuoteError> {
        if let Some(quoting) = self.syntax.quoting
            && self.has_quotes(&text[start..self.line_end.line_at(text, start).end])
        {
            fields.clear();
            return self.split_quoted(text, start, quoting, fields);
        }
        Ok(self.split_unquoted(text, start, fields_needed, fields))
    }

    /// Whether the text has a quote, or the escape that goes with quotes.
    pub fn has_quotes(&self, text: &[u8]) -> bool {
        let Some(Quoting { quote, escape }) = self.syntax.quoting else {
            return false;
        };
        memchr2(quote, escape.unwrap_or(quote), text).is_some()
    }

    /// As [`Self::split`], for a record that is known to have no quotes.
    #[inline]
    pub fn split_unquoted(
        &self,
        text: &[u8],
        start: usize,
        fields_needed: usize,
        fields: &mut Vec<Field>,
    ) -> usize {
        fields.clear();
        let newline = match self.line_end {
            LineEnd::LfOrCrLf => b'\n',
            LineEnd::Byte(byte) => *byte,
            LineEnd::Any | LineEnd::Bytes(_) => return self.split_by_search(text, start, fields),
        };
        let (&[delimiter], None) = (&self.syntax.delimiter[..], self.syntax.escape) else {
            return self.split_by_search(text, start, fields);
        };
        // Fields are short, so testing a word at a time beats a call to memchr for each.
        let mut field_start = start;
        let mut at = start;
        loop {
            let word = word_at(text, at, newline);
            let line_ends = matching_bytes(newline, word);
            let before_line_end = line_ends ^ line_ends.wrapping_sub(1);
            let mut delimiters = matching_bytes(delimiter, word) & before_line_end;
            while delimiters != 0 {
                let end = at + first_match(delimiters);
                fields.push(Field::plain(field_start, end));
                field_start = end + 1;
                // Clears the lowest bit.
                delimiters &= delimiters - 1;
            }
            if line_ends != 0 {
                let end = at + first_match(line_ends);
                let has_cr = end > field_start
                    && text[end - 1] == b'\r'
                    && matches!(self.line_end, LineEnd::LfOrCrLf);
                fields.push(Field::plain(field_start, end - usize::from(has_cr)));
                return text.len().min(end + 1);
            }
            at += WORD_BYTES;
            if fields.len() >= fields_needed {
                return self.line_end.line_at(text, at).next;
            }
        }
    }

    /// Splits a record with no quotes where there are escapes, or delimiters of several bytes.
    #[inline]
    fn split_by_search(&self, text: &[u8], mut start: usize, fields: &mut Vec<Field>) -> usize {
        let Syntax {
            delimiter, escape, ..
        } = self.syntax;
        let line = self.line_end.line_at(text, start);
        while let Some(length) = find_unescaped(&text[start..line.end], delimiter, *escape) {
            fields.push(Field::plain(start, start + length));
            start += length + delimiter.len();
        }
        fields.push(Field::plain(start, line.end));
        line.next
    }

    /// A quote counts only at the start of a field, so `5" disk` is plain text.
    fn split_quoted(
        &self,
        text: &[u8],
        mut at: usize,
        quoting: Quoting,
        fields: &mut Vec<Field>,
    ) -> Result<usize, QuoteError> {
        let delimiter = &self.syntax.delimiter[..];
        let mut line = self.line_end.line_at(text, at);
        loop {
            if let Some(quote) = self.opening_quote(&text[..line.end], at, quoting.quote) {
                let field = quoted_field(text, quote + 1, quoting).ok_or(QuoteError::Unclosed)?;
                fields.push(field);
                at = field.end + 1;
                if at > line.end {
                    // The field held a line end.
                    line = self.line_end.line_at(text, at);
                }
                while at < line.end && text[at] == b' ' && delimiter[0] != b' ' {
                    at += 1;
                }
                if at < line.end && !text[at..line.end].starts_with(delimiter) {
                    return Err(QuoteError::TextAfterQuote);
                }
            } else {
                let end = find_unescaped(&text[at..line.end], delimiter, None)
                    .map_or(line.end, |length| at + length);
                let has_escapes = quoting
                    .escape
                    .is_some_and(|escape| text[at..end].contains(&escape));
                fields.push(Field {
                    has_escapes,
                    ..Field::plain(at, end)
                });
                at = end;
            }
            if at >= line.end {
                return Ok(line.next);
            }
            at += delimiter.len();
        }
    }

    /// The quote that opens the field at `start`. OpenCSVSerde allows white space before it.
    #[inline]
    fn opening_quote(&self, line: &[u8], start: usize, quote: u8) -> Option<usize> {
        let mut at = start;
        loop {
            let byte = *line.get(at)?;
            if byte == quote {
                return Some(at);
            }
            let is_space = matches!(byte, b' ' | b'\t') && byte != self.syntax.delimiter[0];
            if !is_space || self.syntax.dialect != Dialect::OpenCsv {
                return None;
            }
            at += 1;
        }
    }

    /// A field's text without its quoting. It is copied to `scratch` only if it has escapes.
    #[inline]
    pub fn text<'t>(&self, text: &'t [u8], field: Field, scratch: &'t mut Vec<u8>) -> &'t [u8] {
        let raw = &text[field.start..field.end];
        let Some(Quoting { quote, escape }) = self.syntax.quoting.filter(|_| field.has_escapes)
        else {
            return raw;
        };
        scratch.clear();
        let mut bytes = raw.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            let is_escaped = |&next: &u8| {
                let is_doubled_quote = field.is_quoted && byte == quote && next == quote;
                is_doubled_quote || (Some(byte) == escape && (next == quote || next == byte))
            };
            scratch.push(bytes.next_if(is_escaped).unwrap_or(byte));
        }
        scratch
    }

    /// The texts of the record at `start`, and where the next begins. This is for headers and
    /// samples.
    pub fn texts(&self, text: &[u8], start: usize) -> Result<(Vec<String>, usize), QuoteError> {
        let mut fields = Vec::new();
        let next = self.split(text, start, usize::MAX, &mut fields)?;
        let mut scratch = Vec::new();
        let text_of =
            |field| String::from_utf8_lossy(self.text(text, field, &mut scratch)).into_owned();
        Ok((fields.into_iter().map(text_of).collect(), next))
    }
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

/// The field whose text starts at `start`, after an opening quote. `None` if the quote is never
/// closed.
fn quoted_field(text: &[u8], start: usize, Quoting { quote, escape }: Quoting) -> Option<Field> {
    let mut has_escapes = false;
    let mut at = start;
    loop {
        at += memchr2(quote, escape.unwrap_or(quote), &text[at..])?;
        let found = text[at];
        let following = text.get(at + 1).copied();
        if found == quote && following != Some(quote) {
            return Some(Field {
                start,
                end: at,
                is_quoted: true,
                has_escapes,
            });
        }
        let is_pair = following == Some(quote) || following == Some(found);
        has_escapes |= is_pair;
        at += 1 + usize::from(is_pair);
    }
}

/// The word that starts at `at`, with `padding` after the end of the text.
#[inline]
fn word_at(text: &[u8], at: usize, padding: u8) -> u64 {
    u64::from_le_bytes(match text[at..].first_chunk() {
        Some(bytes) => *bytes,
        None => std::array::from_fn(|index| text.get(at + index).copied().unwrap_or(padding)),
    })
}

/// Has the top bit set in each byte of the word that equals `byte`, and no other bit.
#[inline]
fn matching_bytes(byte: u8, word: u64) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; WORD_BYTES]);
    let differences = word ^ u64::from_ne_bytes([byte; WORD_BYTES]);
    // The sum carries into the top bit of each byte that differs in its low bits.
    !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS)
}

/// The position in its word of the first byte that [`matching_bytes`] marked.
#[inline]
fn first_match(matches: u64) -> usize {
    (matches.trailing_zeros() / u8::BITS) as usize
}
