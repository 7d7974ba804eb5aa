//! Cuts a text file into blocks of whole records, without its header and footer.

use std::io::BufRead;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use encoding_rs::{Encoding, UTF_8};
use mct_common::error::Result;

use super::compression::{Compression, read_error};
use super::head::{self, BYTE_ORDER_MARK, HEAD_BYTES};
use super::transcode::Transcoder;
use super::{Header, TextFormat, TextInput, TextOptions};
use crate::{Block, BlockReader, ReadPlan, Source};

/// The size of the blocks of a file that was fetched whole, but has to be decompressed or
/// transcoded.
const SMALL_FILE_BLOCK_BYTES: usize = 2 << 20;

/// Cuts one text file into blocks of UTF-8.
pub struct Framer {
    format: Arc<dyn TextFormat>,
    plan: Arc<ReadPlan>,
    input: TextInput,
    block_bytes: usize,
    is_past_header: bool,
}

impl Framer {
    /// For a file that was fetched whole.
    pub(super) fn of_bytes(
        format: Arc<dyn TextFormat>,
        plan: &Arc<ReadPlan>,
        bytes: Bytes,
        name: &str,
    ) -> Result<Self> {
        let may_have_utf16_mark = matches!(bytes[..], [0xfe | 0xff, ..]);
        let is_utf8 = format.options().encoding == UTF_8 && !may_have_utf16_mark;
        if is_utf8 && Compression::detect(&bytes, name).is_none() {
            // Such a file is one block, and is not copied.
            return Ok(Self::new(format, plan, bytes, None, SMALL_FILE_BLOCK_BYTES));
        }
        Self::of_source(
            format,
            plan,
            Box::new(bytes.reader()),
            name,
            SMALL_FILE_BLOCK_BYTES,
        )
    }

    /// For a file that is streamed. See [`crate::FileFormat::split`].
    pub fn of_source(
        format: Arc<dyn TextFormat>,
        plan: &Arc<ReadPlan>,
        mut source: Source,
        name: &str,
        block_bytes: usize,
    ) -> Result<Self> {
        if let Some(compression) = Compression::detect(source.fill_buf()?, name) {
            source = compression.decoder(source)?;
        }
        let encoding = match Encoding::for_bom(source.fill_buf().map_err(read_error)?) {
            Some((marked, _)) => marked,
            None => format.options().encoding,
        };
        if encoding != UTF_8 {
            source = Transcoder::wrap(source, encoding);
        }
        Ok(Self::new(
            format,
            plan,
            Bytes::new(),
            Some(source),
            block_bytes,
        ))
    }

    fn new(
        format: Arc<dyn TextFormat>,
        plan: &Arc<ReadPlan>,
        text: Bytes,
        source: Option<Source>,
        block_bytes: usize,
    ) -> Self {
        let options = format.options();
        let pending = Block::new(text, options.line_end());
        let input = TextInput::new(pending, source, block_bytes, 1 + lines_held_back(options));
        Self {
            format,
            plan: Arc::clone(plan),
            input,
            block_bytes,
            is_past_header: false,
        }
    }

    /// Takes all that comes before the first row.
    fn read_header(&mut self) -> Result<()> {
        self.input.read_head(HEAD_BYTES)?;
        self.is_past_header = true;
        let pending = &mut self.input.pending;
        if pending.text.starts_with(BYTE_ORDER_MARK) {
            pending.text.advance(BYTE_ORDER_MARK.len());
        }
        head::check_is_text(&*self.format, &pending.text)?;
        self.format.adapt_to_file(pending);
        if let Header::Lines(lines) = self.format.options().header {
            for _ in 0..lines {
                let end = self.input.first_record_end(&*self.format)?;
                self.input.split_off(end);
            }
        }
        self.format.read_preamble(&self.plan, &mut self.input)
    }

    /// Where to cut what is pending, if it holds a whole record that can't be part of the footer.
    fn next_cut(&self) -> Option<usize> {
        let pending = &self.input.pending;
        let available = start_of_last_lines(pending, lines_held_back(self.format.options()));
        // Much more than a block is pending after a long record. It is taken at once only if it has
        // to be.
        let preferred = available.min(2 * self.block_bytes);
        self.format
            .last_record_end(pending, preferred)
            .or_else(|| self.format.last_record_end(pending, available))
    }

    fn last_block(&mut self) -> Result<Block> {
        let pending = &mut self.input.pending;
        let before_footer = start_of_last_lines(pending, self.format.options().footer_lines);
        pending.text.truncate(before_footer);
        let length = self.format.without_trailer(pending)?;
        pending.text.truncate(length);
        Ok(self.input.split_off(length))
    }
}

impl BlockReader for Framer {
    fn next_block(&mut self) -> Result<Option<Block>> {
        if !self.is_past_header {
            self.read_header()?;
        } else if !self.input.has_more() && self.input.pending.is_empty() {
            return Ok(None);
        }
        while self.input.has_more() {
            if let Some(length) = self.next_cut() {
                return Ok(Some(self.input.split_off(length)));
            }
            self.input.read_more()?;
        }
        self.last_block().map(Some)
    }
}

/// The last line read may be unfinished, and those before it may turn out to be the footer.
fn lines_held_back(options: &TextOptions) -> usize {
    match options.footer_lines {
        0 => 0,
        lines => lines + 1,
    }
}

/// Where a block's last `lines` begin. Blank lines at the very end don't count.
fn start_of_last_lines(block: &Block, lines: usize) -> usize {
    if lines == 0 {
        return block.len();
    }
    let line_end = &block.line_end;
    let mut rest = &block.text[..];
    while let Some(shorter) = line_end.strip(rest).or_else(|| rest.strip_suffix(b"\n")) {
        rest = shorter;
    }
    let mut start = 0;
    for _ in 0..lines {
        let Some(found) = line_end.after_last(rest) else {
            return 0;
        };
        start = found;
        rest = line_end.strip(&rest[..start]).unwrap_or_default();
    }
    start
}
