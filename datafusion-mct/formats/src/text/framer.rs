//! Cuts a text file into blocks of whole records, without its header and footer.

use std::io::{BufRead, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use encoding_rs::{Encoding, UTF_8};
use mct_common::error::{Result, bail, error};
use memchr::memchr;

use super::block::Block;
use super::codec::{self, Compression, Source, Transcoder};
use super::head::{self, BYTE_ORDER_MARK, HEAD_BYTES};
use super::records::Fault;
use super::{header, json_syntax};
use crate::decoder::ReadPlan;
use crate::options::{Format, Header, Text, TextOptions};

/// The longest line, or record with quoted line breaks, with its line end.
pub(super) const LONGEST_RECORD: usize = 64 << 20;
const SMALL_FILE_BLOCK: usize = 2 << 20;

pub(super) struct Framer {
    plan: Arc<ReadPlan>,
    /// `None` once it is exhausted.
    source: Option<Source>,
    /// What has been read and not handed out.
    pending: Block,
    block_bytes: usize,
    started: bool,
}

fn text_of(plan: &ReadPlan) -> Result<(&Text, &TextOptions)> {
    match &plan.format {
        Format::Text(text, options) => Ok((text, options)),
        _ => bail!(Internal, "only text has lines"),
    }
}

/// The last line read may be unfinished, and those before it may turn out to be the footer.
fn lines_held_back(options: &TextOptions) -> usize {
    if options.footer_lines > 0 {
        options.footer_lines + 1
    } else {
        0
    }
}

impl Framer {
    pub fn of_bytes(plan: &Arc<ReadPlan>, bytes: Bytes, name: &str) -> Result<Self> {
        let is_utf8 =
            text_of(plan)?.1.encoding() == UTF_8 && !matches!(bytes[..], [0xfe | 0xff, ..]);
        if is_utf8 && Compression::detect(&bytes, name).is_none() {
            return Self::new(plan, None, bytes, SMALL_FILE_BLOCK);
        }
        Self::of_source(plan, Box::new(bytes.reader()), name, SMALL_FILE_BLOCK)
    }

    pub fn of_source(
        plan: &Arc<ReadPlan>,
        mut source: Source,
        name: &str,
        block_bytes: usize,
    ) -> Result<Self> {
        if let Some(compression) = Compression::detect(source.fill_buf()?, name) {
            source = compression.decoder(source)?;
        }
        let marked = Encoding::for_bom(source.fill_buf().map_err(codec::read_error)?)
            .map(|(encoding, _)| encoding);
        let encoding = marked.unwrap_or(text_of(plan)?.1.encoding());
        if encoding != UTF_8 {
            source = Transcoder::wrap(source, encoding);
        }
        Self::new(plan, Some(source), Bytes::new(), block_bytes)
    }

    fn new(
        plan: &Arc<ReadPlan>,
        source: Option<Source>,
        text: Bytes,
        block_bytes: usize,
    ) -> Result<Self> {
        let pending = Block::new(text, text_of(plan)?.1);
        Ok(Self {
            plan: Arc::clone(plan),
            source,
            pending,
            block_bytes,
            started: false,
        })
    }

    /// Reads at least as much again as is pending, and says whether there was more.
    fn refill(&mut self, at_least: usize) -> Result<bool> {
        let Some(source) = &mut self.source else {
            return Ok(false);
        };
        let held = self.pending.len();
        let limit = LONGEST_RECORD.saturating_mul(1 + lines_held_back(text_of(&self.plan)?.1));
        if held > limit {
            let line = self.pending.first_line;
            bail!(
                BadData,
                "line {line}: a record is longer than the limit of 64 MiB. Is a quote left open, or is 'line.delim' wrong?"
            );
        }
        let wanted = at_least.max(held).min((limit - held).saturating_add(1));
        let mut text = Vec::with_capacity(held + if self.started { wanted } else { 0 });
        text.extend_from_slice(&self.pending.text);
        if source
            .take(wanted as u64)
            .read_to_end(&mut text)
            .map_err(codec::read_error)?
            < wanted
        {
            self.source = None;
        }
        self.pending.text = text.into();
        Ok(true)
    }

    fn split_off(&mut self, length: usize) -> Block {
        let mut block = Block {
            text: self.pending.text.split_to(length),
            ..self.pending.clone()
        };
        if self.source.is_some() || !self.pending.text.is_empty() {
            // Counting lines needs this, and it spares the decoder the same search.
            block.line_end = block.line_end.narrowed(&block.text);
            self.pending.first_line = block.line_of(length);
        }
        block
    }

    /// Reads on until the first record is whole, and returns where it ends.
    fn first_record(&mut self, text: &Text) -> Result<usize> {
        loop {
            let Block {
                text: bytes,
                line_end,
                ..
            } = &self.pending;
            let line = line_end.line_at(bytes, 0).1;
            let end = match text {
                Text::Delimited(dialect) => {
                    match self
                        .pending
                        .splitter(dialect)
                        .split(bytes, 0, 1, &mut Vec::new())
                    {
                        Err(Fault::UnclosedQuote) if self.source.is_some() => bytes.len(),
                        outcome => outcome.unwrap_or(line),
                    }
                }
                Text::Json => line,
            };
            if end < bytes.len() || !self.refill(self.block_bytes)? {
                return Ok(end);
            }
        }
    }

    fn start(&mut self, text: &Text, options: &TextOptions) -> Result<()> {
        self.refill(HEAD_BYTES)?;
        self.started = true;
        if self.pending.text.starts_with(BYTE_ORDER_MARK) {
            self.pending.text.advance(BYTE_ORDER_MARK.len());
        }
        self.pending.dialect = head::inspect(text, &self.pending.text)?.map(Arc::new);
        match (options.header, text) {
            (Header::Lines(lines), _) => {
                for _ in 0..lines {
                    let end = self.first_record(text)?;
                    self.split_off(end);
                }
            }
            (Header::Detect, Text::Delimited(dialect)) => {
                let mut end = self.first_record(text)?;
                while self.plan.columns.len() > 1
                    && end > 0
                    && self.pending.text[..end].trim_ascii().is_empty()
                {
                    self.split_off(end);
                    end = self.first_record(text)?;
                }
                let first = self.pending.splitter(dialect).texts(&self.pending.text, 0);
                if let Some(order) = first.map_or(Ok(None), |(first, _)| {
                    header::detect(&self.plan, dialect, &first)
                })? {
                    self.split_off(end);
                    self.pending.order = Some(Arc::new(order));
                }
            }
            (Header::Detect, Text::Json) => {}
        }
        if *text == Text::Json {
            while self.pending.text.trim_ascii_start().is_empty()
                && self.refill(self.block_bytes)?
            {}
            let blank = self.pending.len() - self.pending.text.trim_ascii_start().len();
            if self.pending.text.get(blank) == Some(&b'[') {
                self.split_off(blank + 1);
                self.pending.in_array = true;
            }
        }
        Ok(())
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if self.started && self.source.is_none() && self.pending.text.is_empty() {
            return Ok(None);
        }
        let plan = Arc::clone(&self.plan);
        let (text, options) = text_of(&plan)?;
        if !self.started {
            self.start(text, options)?;
        }
        while self.source.is_some() {
            let held_back = lines_held_back(options);
            let within = &self.pending.text[..self.before_last_lines(held_back)];
            let within = &within[..within.len().min(2 * self.block_bytes)];
            let found = self.last_boundary(text, within).or_else(|| {
                self.last_boundary(
                    text,
                    &self.pending.text[..self.before_last_lines(held_back)],
                )
            });
            if let Some(length) = found {
                return Ok(Some(self.split_off(length)));
            }
            self.refill(self.block_bytes)?;
        }
        let mut length = self.before_last_lines(options.footer_lines);
        if self.pending.in_array {
            let items = self.pending.text[..length]
                .trim_ascii_end()
                .strip_suffix(b"]");
            length = items
                .ok_or_else(|| {
                    error!(
                        BadData,
                        "the file is cut off: its JSON array has no closing bracket"
                    )
                })?
                .len();
        }
        self.pending.text.truncate(length);
        Ok(Some(self.split_off(length)))
    }

    /// Where the last `lines` begin. Blank lines at the very end don't count.
    fn before_last_lines(&self, lines: usize) -> usize {
        let Block { text, line_end, .. } = &self.pending;
        if lines == 0 {
            return text.len();
        }
        let mut rest = &text[..];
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

    /// The end of the last whole record in `bytes`, if there is one.
    fn last_boundary(&self, text: &Text, bytes: &[u8]) -> Option<usize> {
        let Block {
            line_end, in_array, ..
        } = &self.pending;
        let Text::Delimited(dialect) = text else {
            return json_syntax::last_boundary(bytes, *in_array, line_end);
        };
        let lines = line_end.whole_lines(bytes)?;
        let Some(quoting) = dialect.quoting else {
            return Some(lines.len());
        };
        let splitter = self.pending.splitter(dialect);
        let mut fields = Vec::new();
        let mut at = 0;
        while let Some(quote) = memchr(quoting.quote, &lines[at..]) {
            at += line_end.after_last(&lines[at..at + quote]).unwrap_or(0);
            match splitter.split(lines, at, 1, &mut fields) {
                Ok(next) => at = next,
                Err(Fault::UnclosedQuote) => return (at > 0).then_some(at),
                // The decoder will report it.
                Err(Fault::TextAfterQuote) => break,
            }
        }
        Some(lines.len())
    }
}
