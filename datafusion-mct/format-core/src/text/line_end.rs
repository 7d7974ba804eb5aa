//! What ends a record, and where records end.

use std::sync::Arc;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memmem, memrchr, memrchr2};

/// The place of a line in a text.
#[derive(Debug, Clone, Copy)]
pub struct Line {
    /// Where its content ends.
    pub end: usize,
    /// Where the next line starts.
    pub next: usize,
}

/// What ends a line.
#[derive(Debug, Clone, PartialEq)]
pub enum LineEnd {
    /// LF, CRLF or CR, as in Hadoop's line reader.
    Any,
    /// The same in text that has no lone CR, which is faster to split.
    LfOrCrLf,
    Byte(u8),
    Bytes(Arc<[u8]>),
}

impl LineEnd {
    pub(super) fn new(delimiter: Option<&[u8]>) -> Self {
        match delimiter {
            None => Self::Any,
            Some(&[byte]) => Self::Byte(byte),
            Some(bytes) => Self::Bytes(bytes.into()),
        }
    }

    /// The simplest line end that finds the same lines in `text`.
    pub fn narrowed(&self, text: &[u8]) -> Self {
        match self {
            Self::Any if !has_lone_cr(text) => Self::LfOrCrLf,
            Self::Any if memchr(b'\n', text).is_none() => Self::Byte(b'\r'),
            other => other.clone(),
        }
    }

    /// What a writer ends its lines with.
    #[inline]
    pub fn written(&self) -> &[u8] {
        match self {
            Self::Any | Self::LfOrCrLf => b"\n",
            Self::Byte(byte) => std::slice::from_ref(byte),
            Self::Bytes(bytes) => bytes,
        }
    }

    /// The line at `start`. The last one needs no line end.
    #[inline]
    pub fn line_at(&self, text: &[u8], start: usize) -> Line {
        let rest = &text[start..];
        let line = |length: usize, with_end: usize| Line {
            end: start + length,
            next: start + with_end,
        };
        let found = match self {
            Self::LfOrCrLf => memchr(b'\n', rest)
                .map(|at| line(at - usize::from(rest[..at].ends_with(b"\r")), at + 1)),
            Self::Any => memchr2(b'\n', b'\r', rest)
                .map(|at| line(at, at + 1 + usize::from(rest[at..].starts_with(b"\r\n")))),
            Self::Byte(byte) => memchr(*byte, rest).map(|at| line(at, at + 1)),
            Self::Bytes(bytes) => memmem::find(rest, bytes).map(|at| line(at, at + bytes.len())),
        };
        found.unwrap_or(Line {
            end: text.len(),
            next: text.len(),
        })
    }

    /// The position after the last line end in `text`, which starts with a line.
    pub fn after_last(&self, text: &[u8]) -> Option<usize> {
        let bytes = match self {
            Self::Any => return Some(memrchr2(b'\n', b'\r', text)? + 1),
            Self::LfOrCrLf | Self::Byte(_) => return Some(memrchr(self.written()[0], text)? + 1),
            Self::Bytes(bytes) => bytes,
        };
        // In a run such as `|||`, only reading forward from its start tells which two are the line
        // end.
        let mut run = memmem::rfind(text, bytes)?;
        while let Some(earlier) =
            (run.saturating_sub(bytes.len() - 1)..run).find(|&at| text[at..].starts_with(bytes))
        {
            run = earlier;
        }
        Some(run + memmem::find_iter(&text[run..], bytes).last()? + bytes.len())
    }

    /// The lines that are whole, whatever follows `text`.
    pub fn whole_lines<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        // A final CR may be half of a CRLF.
        let settled = text
            .strip_suffix(b"\r")
            .filter(|_| *self == Self::Any)
            .unwrap_or(text);
        Some(&text[..self.after_last(settled)?])
    }

    /// `text` without the line end that it ends with, if it has one.
    pub(super) fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Any | Self::LfOrCrLf => [&b"\r\n"[..], b"\n", b"\r"]
                .iter()
                .find_map(|end| text.strip_suffix(*end)),
            _ => text.strip_suffix(self.written()),
        }
    }

    /// The number of line ends in `text`.
    pub(crate) fn count(&self, text: &[u8]) -> usize {
        match self.narrowed(text) {
            Self::Any => {
                memchr2_iter(b'\n', b'\r', text).count() - memmem::find_iter(text, b"\r\n").count()
            }
            Self::Bytes(bytes) => memmem::find_iter(text, &bytes).count(),
            single => memchr_iter(single.written()[0], text).count(),
        }
    }
}

/// Whether some CR is not followed by LF.
fn has_lone_cr(text: &[u8]) -> bool {
    let Some(first) = memchr(b'\r', text) else {
        return false;
    };
    let rest = &text[first..];
    // Without a branch or an early exit, this compiles to vector instructions.
    let lone = rest.iter().zip(&rest[1..]).fold(0, |lone, (&byte, &next)| {
        lone | (u8::from(byte == b'\r') & u8::from(next != b'\n'))
    });
    lone != 0 || rest.ends_with(b"\r")
}
