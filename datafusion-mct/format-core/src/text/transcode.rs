//! Converts between UTF-8 and a table's own encoding.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use mct_common::error::{Result, bail};

use crate::Source;

/// A byte that UTF-8 never has.
const INVALID_BYTE: u8 = 0xff;
const UTF16_BYTE_ORDER_MARK: u16 = 0xfeff;

/// Reads text in another encoding as UTF-8.
///
/// What isn't valid in that encoding becomes a byte that isn't valid UTF-8 either, so that one
/// later check finds both, and knows the line.
pub(super) struct Transcoder {
    source: Source,
    /// `None` at the end.
    decoder: Option<encoding_rs::Decoder>,
}

impl Transcoder {
    pub fn wrap(source: Source, encoding: &'static Encoding) -> Source {
        Box::new(BufReader::new(Self {
            source,
            decoder: Some(encoding.new_decoder()),
        }))
    }
}

impl Read for Transcoder {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let input = self.source.fill_buf()?;
            let is_last = input.is_empty();
            // One byte is kept free to mark malformed input.
            let room = into.len().saturating_sub(1);
            let (outcome, read, mut written) =
                decoder.decode_to_utf8_without_replacement(input, &mut into[..room], is_last);
            self.source.consume(read);
            match outcome {
                DecoderResult::Malformed(..) => {
                    into[written] = INVALID_BYTE;
                    written += 1;
                }
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}

/// UTF-8 text in another encoding. UTF-16 gets a byte order mark where it `starts_file`.
pub(super) fn encode<'a>(
    text: &'a [u8],
    encoding: &'static Encoding,
    starts_file: bool,
) -> Result<Cow<'a, [u8]>> {
    if encoding == UTF_8 {
        return Ok(text.into());
    }
    let text = String::from_utf8_lossy(text);
    // encoding_rs reads UTF-16, but doesn't write it.
    if encoding == UTF_16LE || encoding == UTF_16BE {
        let to_bytes = if encoding == UTF_16LE {
            u16::to_le_bytes
        } else {
            u16::to_be_bytes
        };
        let mark = starts_file.then_some(UTF16_BYTE_ORDER_MARK);
        return Ok(mark
            .into_iter()
            .chain(text.encode_utf16())
            .flat_map(to_bytes)
            .collect());
    }
    // Some encodings put a similar character in the place of one that they lack.
    let (encoded, ..) = encoding.encode(&text);
    let (decoded, _) = encoding.decode_without_bom_handling(&encoded);
    if decoded != text {
        bail!(
            BadData,
            "a value has a character that {} can't hold",
            encoding.name()
        );
    }
    Ok(encoded.into_owned().into())
}
