//! Tells text from other bytes.

use std::io::{Cursor, Read};

use encoding_rs::Encoding;
use mct_common::error::{Result, bail};

use super::compression::Compression;
use super::{TextFormat, TextOptions};

/// How much of a file is looked at, whatever the block size, so that what is seen doesn't depend on
/// that.
pub const HEAD_BYTES: usize = 64 << 10;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How much of that is inspected, so that a byte order mark makes no difference.
pub const INSPECTED_BYTES: usize = HEAD_BYTES - BYTE_ORDER_MARK.len();

/// How files start that turn up in text tables by mistake, and what they are.
const BINARY_FORMATS: [(&[u8], &str); 10] = [
    (b"PAR1", "Parquet"),
    (b"ORC", "ORC"),
    (b"Obj\x01", "Avro"),
    (b"SEQ", "a SequenceFile"),
    (b"RCF", "an RCFile"),
    (b"PK\x03\x04", "a zip archive or an Excel workbook"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (b"\x89LZO", "compressed with LZO"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
];
/// Text can start with `ORC` too, so this much is searched for bytes that text doesn't have.
const BINARY_SAMPLE_BYTES: usize = 4096;

/// Refuses a file that is not text. `head` is its start, after any byte order mark.
pub(super) fn check_is_text(format: &dyn TextFormat, head: &[u8]) -> Result<()> {
    if let Some(name) = binary_format(head) {
        bail!(
            BadData,
            "the file is {name}, which this table's format doesn't read"
        );
    }
    if matches!(head, [0, _, 0, _, ..] | [_, 0, _, 0, ..]) && !format.holds_nul() {
        bail!(
            BadData,
            "the file looks like UTF-16 with no byte order mark. Set 'serialization.encoding' to UTF-16LE or UTF-16BE"
        );
    }
    Ok(())
}

fn binary_format(head: &[u8]) -> Option<&'static str> {
    let (_, name) = BINARY_FORMATS
        .iter()
        .find(|(magic, _)| head.starts_with(magic))?;
    let sample = &head[..head.len().min(BINARY_SAMPLE_BYTES)];
    // An error with no length only says that the sample ends inside a character.
    let is_invalid = std::str::from_utf8(sample).is_err_and(|error| error.error_len().is_some());
    (is_invalid || sample.contains(&0)).then_some(name)
}

/// The position of the first byte that is neither valid UTF-8 nor one of `separators`.
pub(super) fn first_invalid_byte(text: &[u8], separators: &[u8]) -> Option<usize> {
    let first_invalid = |piece| Some(simdutf8::compat::from_utf8(piece).err()?.valid_up_to());
    if separators.is_empty() {
        return first_invalid(text);
    }
    let mut start = 0;
    for piece in text.split(|byte| separators.contains(byte)) {
        if let Some(offset) = first_invalid(piece) {
            return Some(start + offset);
        }
        start += piece.len() + 1;
    }
    None
}

/// As much of the text as a file's first bytes give, decompressed, and in UTF-8 if it was in
/// UTF-16.
pub fn plain_head(head: &[u8], name: &str, options: &TextOptions) -> Vec<u8> {
    let mut text = head.to_vec();
    if let Some(compression) = Compression::detect(head, name) {
        let compressed = Box::new(Cursor::new(std::mem::take(&mut text)));
        if let Ok(source) = compression.decoder(compressed) {
            // The stream is cut off, so an error only says that there is no more.
            _ = source.take(head.len() as u64).read_to_end(&mut text);
        }
    }
    let (encoding, mark_length) = Encoding::for_bom(&text).unwrap_or((options.encoding, 0));
    if encoding.is_ascii_compatible() {
        return text.split_off(mark_length);
    }
    let (decoded, ..) = encoding.decode(&text);
    decoded.into_owned().into_bytes()
}
