//! What the first bytes of a text file tell about all of it.

use std::io::{Cursor, Read};

use mct_common::error::{Result, bail};
use memchr::memmem;

use super::codec::{Compression, binary_format};
use crate::options::{Delimited, Text, TextOptions};

/// How much of a file is looked at, whatever the block size.
pub const HEAD_BYTES: usize = 64 << 10;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Refuses what is not text, and returns the file's dialect if that is not the declared one.
///
/// `bytes` is the start of the file, after any byte order mark.
pub(super) fn inspect(text: &Text, bytes: &[u8]) -> Result<Option<Delimited>> {
    let head = &bytes[..bytes.len().min(HEAD_BYTES - BYTE_ORDER_MARK.len())];
    if let Some(format) = binary_format(head) {
        bail!(
            BadData,
            "the file is {format}, which this table's format doesn't read"
        );
    }
    let splits_at_nul = matches!(text, Text::Delimited(dialect) if dialect.delimiter.contains(&0));
    if matches!(head, [0, _, 0, _, ..] | [_, 0, _, 0, ..]) && !splits_at_nul {
        bail!(
            BadData,
            "the file looks like UTF-16 with no byte order mark. Set 'serialization.encoding' to UTF-16LE or UTF-16BE"
        );
    }
    Ok(match text {
        Text::Delimited(dialect) => with_other_delimiter(dialect, head),
        Text::Json => None,
    })
}

fn with_other_delimiter(declared: &Delimited, head: &[u8]) -> Option<Delimited> {
    let other = declared.other_delimiter.as_ref()?;
    // The head may end inside a character, which is then no stray byte.
    let stands_alone = |byte: u8| {
        let mut at = 0;
        head.utf8_chunks().any(|chunk| {
            at += chunk.valid().len() + chunk.invalid().len();
            let is_cut = at == head.len() && at == HEAD_BYTES - BYTE_ORDER_MARK.len();
            chunk.invalid().contains(&byte) && !is_cut
        })
    };
    let is_other = match (&declared.delimiter[..], &other[..]) {
        (&[byte], character) => !stands_alone(byte) && memmem::find(head, character).is_some(),
        (_, bytes) => stands_alone(bytes[0]),
    };
    is_other.then(|| Delimited {
        delimiter: other.clone(),
        ..declared.clone()
    })
}

/// The position of the first byte that is neither valid UTF-8 nor one of the dialect's separators.
pub(super) fn first_invalid(text: &[u8], dialect: Option<&Delimited>) -> Option<usize> {
    let invalid = |piece| {
        simdutf8::compat::from_utf8(piece)
            .err()
            .map(|fault| fault.valid_up_to())
    };
    let separators: Vec<u8> = dialect
        .into_iter()
        .flat_map(Delimited::high_separators)
        .collect();
    if separators.is_empty() {
        return invalid(text);
    }
    let mut start = 0;
    text.split(|byte| separators.contains(byte))
        .find_map(|piece| {
            let found = invalid(piece).map(|at| start + at);
            start += piece.len() + 1;
            found
        })
}

/// As much of the text as a file's first bytes give, in UTF-8 if it was in UTF-16. It is at most as long as they are.
pub(crate) fn plain_head(head: &[u8], name: &str, options: &TextOptions) -> Vec<u8> {
    let mut text = head.to_vec();
    if let Some(compression) = Compression::detect(head, name) {
        let source = compression.decoder(Box::new(Cursor::new(std::mem::take(&mut text))));
        // The stream is cut off, so an error only says that there is no more.
        _ = source.and_then(|source| source.take(head.len() as u64).read_to_end(&mut text));
    }
    let (encoding, bom_length) =
        encoding_rs::Encoding::for_bom(&text).unwrap_or((options.encoding(), 0));
    if encoding.is_ascii_compatible() {
        return text.split_off(bom_length);
    }
    encoding.decode(&text).0.into_owned().into_bytes()
}
