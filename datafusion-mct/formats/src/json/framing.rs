//! Finds where a file's objects start and end.

use mct_common::error::{Result, bail};
use mct_format_core::Block;
use mct_format_core::text::{LineEnd, TextInput};
use memchr::{memchr2, memrchr_iter};

use super::syntax::{self, Expected};

/// How many of a block's last lines are tried as a cut, before the block is parsed from its start.
const MAX_LINES_TRIED: usize = 1000;

/// What lies between a file's objects.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Framing {
    /// White space alone.
    Sequence,
    /// They are the items of one array, so commas part them.
    Array,
}

impl Framing {
    pub fn of(block: &Block) -> Self {
        block
            .file_state()
            .map_or(Self::Sequence, |framing| *framing)
    }

    /// Where the next object starts. Files joined with `cat` can have a byte order mark before it.
    #[inline]
    pub fn next_object(self, text: &[u8], mut at: usize, line_end: &LineEnd) -> usize {
        let mut takes_comma = self == Self::Array;
        loop {
            at += match &text[at..] {
                [b'{', ..] | [] => return at,
                rest if matches!(line_end, LineEnd::Byte(_) | LineEnd::Bytes(_))
                    && rest.starts_with(line_end.written()) =>
                {
                    line_end.written().len()
                }
                [b' ' | b'\n' | b'\r' | b'\t', ..] => 1,
                [b',', ..] if takes_comma => {
                    takes_comma = false;
                    1
                }
                [0xef, 0xbb, 0xbf, ..] => '\u{feff}'.len_utf8(),
                _ => return at,
            };
        }
    }
}

/// Takes the opening bracket, if the file is an array.
pub fn open_array(input: &mut TextInput) -> Result<()> {
    while input.pending.text.trim_ascii_start().is_empty() {
        if !input.read_more()? {
            return Ok(());
        }
    }
    if let Some(items) = input.pending.text.trim_ascii_start().strip_prefix(b"[") {
        input.split_off(input.pending.len() - items.len());
        input.pending.set_file_state(Framing::Array);
    }
    Ok(())
}

/// The length of a file's last block without the closing bracket, if the file is an array.
pub fn close_array(block: &Block) -> Result<usize> {
    if Framing::of(block) == Framing::Sequence {
        return Ok(block.len());
    }
    match block.text.trim_ascii_end().strip_suffix(b"]") {
        Some(items) => Ok(items.len()),
        None => bail!(
            BadData,
            "the file is cut off: its JSON array has no closing bracket"
        ),
    }
}

/// The end of the last whole object within the block's first `limit` bytes.
pub fn last_object_end(block: &Block, limit: usize) -> Option<usize> {
    let text = &block.text[..limit];
    let framing = Framing::of(block);
    // No string holds a line break, and inside a value no `{` follows a `}`.
    let is_between_objects = |&at: &usize| {
        text[..at].trim_ascii_end().ends_with(b"}")
            && text[at..].trim_ascii_start().starts_with(b"{")
    };
    let mut last_line_breaks = memrchr_iter(b'\n', text).take(MAX_LINES_TRIED);
    if framing == Framing::Sequence
        && let Some(at) = last_line_breaks.find(is_between_objects)
    {
        return Some(at + 1);
    }

    let mut end = 0;
    loop {
        let start = framing.next_object(text, end, &block.line_end);
        let error = match syntax::members(text, start, |_, _| {}) {
            Ok(next) => {
                end = next;
                continue;
            }
            Err(error) => error,
        };
        if end > 0 {
            return Some(end);
        }
        // More text could mend an error at the end of this. Any other, the reader should report
        // now.
        let is_cut_line_end = block.line_end.written().starts_with(&text[start..]);
        let is_end_of_array = framing == Framing::Array && text.get(start) == Some(&b']');
        let is_cut_value = error.expected == Expected::ClosingQuote
            || memchr2(b'\n', b'"', &text[error.at.min(text.len())..]).is_none();
        let needs_more = is_cut_line_end || is_end_of_array || is_cut_value;
        return (!needs_more).then_some(text.len());
    }
}
