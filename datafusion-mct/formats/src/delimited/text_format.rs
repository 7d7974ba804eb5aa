//! Tells the shared handling of text where delimited records end, and what the start of a file
//! says.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::Column;
use mct_format_core::text::{
    Header, HeaderMarks, INSPECTED_BYTES, LineEnd, NamedCells, RecordReader, TextFormat, TextInput,
    TextOptions,
};
use mct_format_core::value::arrow_types::contains_type;
use mct_format_core::{Block, ReadPlan};
use memchr::{memchr, memmem};

use super::header::{self, FieldOrder};
use super::options::{LAZY_NULL, Syntax};
use super::reader::DelimitedReader;
use super::splitter::{QuoteError, Splitter};
use super::{DelimitedFormat, writer};

/// How one file differs from what its table declares.
#[derive(Clone, Default)]
pub struct FileLayout {
    /// Its syntax, if it has the other form of the delimiter.
    pub syntax: Option<Syntax>,
    /// The order of its columns, if it has a header that names them.
    pub order: Option<FieldOrder>,
}

impl DelimitedFormat {
    /// Calls `run` with a splitter for the block's own file.
    pub(super) fn with_splitter<T>(&self, block: &Block, run: impl FnOnce(Splitter<'_>) -> T) -> T {
        let layout = block.file_state::<FileLayout>();
        let of_file = layout.as_ref().and_then(|layout| layout.syntax.as_ref());
        run(Splitter {
            syntax: of_file.unwrap_or(&self.syntax),
            line_end: &block.line_end,
        })
    }
}

impl TextFormat for DelimitedFormat {
    fn options(&self) -> &TextOptions {
        &self.text
    }

    fn holds_nul(&self) -> bool {
        self.syntax.delimiter.contains(&0)
    }

    fn high_separators(&self, block: &Block) -> Vec<u8> {
        self.with_splitter(block, |splitter| splitter.syntax.high_separators())
    }

    fn adapt_to_file(&self, head: &mut Block) -> bool {
        let Some(other) = &self.syntax.other_delimiter else {
            return false;
        };
        let text = &head.text[..head.len().min(INSPECTED_BYTES)];
        let has_other = match self.syntax.delimiter[..] {
            [byte] => !stands_alone(byte, text) && memmem::find(text, other).is_some(),
            _ => stands_alone(other[0], text),
        };
        if has_other {
            let syntax = Syntax {
                delimiter: other.clone(),
                ..self.syntax.clone()
            };
            head.set_file_state(FileLayout {
                syntax: Some(syntax),
                order: None,
            });
        }
        has_other
    }

    fn first_record_end(&self, block: &Block) -> Option<usize> {
        match self.with_splitter(block, |splitter| {
            splitter.split(&block.text, 0, 1, &mut Vec::new())
        }) {
            Ok(next) => Some(next),
            Err(QuoteError::Unclosed) => None,
            Err(QuoteError::TextAfterQuote) => Some(block.line_end.line_at(&block.text, 0).next),
        }
    }

    fn read_preamble(&self, plan: &ReadPlan, input: &mut TextInput) -> Result<()> {
        if self.text.header != Header::Detect {
            return Ok(());
        }
        let mut end = input.first_record_end(self)?;
        // Blank lines may come before a header, unless they are rows of the only column.
        while plan.columns.len() > 1 && end > 0 && input.pending.text[..end].trim_ascii().is_empty()
        {
            input.split_off(end);
            end = input.first_record_end(self)?;
        }
        let pending = &input.pending;
        // The reader will report a first record that is malformed.
        let Ok((first, _)) =
            self.with_splitter(pending, |splitter| splitter.texts(&pending.text, 0))
        else {
            return Ok(());
        };
        if let Some(order) = header::detect(plan, &self.syntax, &first)? {
            let syntax = pending
                .file_state::<FileLayout>()
                .and_then(|layout| layout.syntax.clone());
            input.split_off(end);
            input.pending.set_file_state(FileLayout {
                syntax,
                order: Some(order),
            });
        }
        Ok(())
    }

    fn last_record_end(&self, block: &Block, limit: usize) -> Option<usize> {
        let lines = block.line_end.whole_lines(&block.text[..limit])?;
        match self.syntax.quoting {
            Some(quoting) => self.with_splitter(block, |splitter| {
                last_quoted_record_end(&splitter, lines, quoting.quote)
            }),
            None => Some(lines.len()),
        }
    }

    fn record_reader(&self, plan: &Arc<ReadPlan>) -> Box<dyn RecordReader> {
        Box::new(DelimitedReader::new(Arc::clone(plan), self.syntax.clone()))
    }

    fn write_record(
        &self,
        columns: &[NamedCells<'_>],
        row: usize,
        line_end: &LineEnd,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        writer::write_record(&self.syntax, line_end, columns, row, out)
    }

    fn always_reads_back(&self, columns: &[Column]) -> bool {
        // Of two equal keys in a map, only the first is read.
        let holds_map = |column: &Column| {
            contains_type(&column.kind.arrow(), |inner| {
                matches!(inner, DataType::Map(..))
            })
        };
        has_usual_separators(&self.syntax) && !columns.iter().any(holds_map)
    }

    fn check_first_rows(&self, plan: &ReadPlan, rows: &[u8], line_end: &LineEnd) -> Result<()> {
        let splitter = Splitter {
            syntax: &self.syntax,
            line_end,
        };
        let (first, _) = splitter.texts(rows, 0).unwrap_or_default();
        match header::detect(plan, &self.syntax, &first) {
            Ok(None) => Ok(()),
            Ok(Some(_)) => bail!(BadData, "a row would read back as a header"),
            Err(error) => Err(error.about("a row would not read back")),
        }
    }

    fn header_marks(&self) -> HeaderMarks<'_> {
        HeaderMarks {
            delimiter: &self.syntax.delimiter,
            quote: self.syntax.quoting.map_or(b'"', |quoting| quoting.quote),
        }
    }
}

/// Whether a byte occurs in the head of a file outside any UTF-8 character.
fn stands_alone(byte: u8, head: &[u8]) -> bool {
    let mut end = 0;
    for chunk in head.utf8_chunks() {
        end += chunk.valid().len() + chunk.invalid().len();
        // The head may end inside a character.
        let is_cut = end == INSPECTED_BYTES;
        if chunk.invalid().contains(&byte) && !is_cut {
            return true;
        }
    }
    false
}

/// The end of the last of `lines` that is not inside quotes. Only lines with a quote in them are
/// split.
fn last_quoted_record_end(splitter: &Splitter<'_>, lines: &[u8], quote: u8) -> Option<usize> {
    let mut fields = Vec::new();
    let mut at = 0;
    while let Some(to_quote) = memchr(quote, &lines[at..]) {
        at += splitter
            .line_end
            .after_last(&lines[at..at + to_quote])
            .unwrap_or(0);
        match splitter.split(lines, at, 1, &mut fields) {
            Ok(next) => at = next,
            Err(QuoteError::Unclosed) => return (at > 0).then_some(at),
            // The reader will report it.
            Err(QuoteError::TextAfterQuote) => break,
        }
    }
    Some(lines.len())
}

/// Whether each separator is a byte of its own, and no part of the NULL marker, a line end or an
/// escaped line end.
fn has_usual_separators(syntax: &Syntax) -> bool {
    let [delimiter] = syntax.delimiter[..] else {
        return false;
    };
    let mut special = syntax.nested.clone();
    special.push(delimiter);
    special.extend(syntax.quoting.map(|quoting| quoting.quote));
    // Only the escape may be a backslash, which the NULL marker inside nested values has.
    if special.contains(&b'\\') {
        return false;
    }
    special.extend(
        syntax
            .escape
            .or(syntax.quoting.and_then(|quoting| quoting.escape)),
    );
    let is_usual =
        |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b" \n\r".contains(byte);
    let null = syntax.null.as_deref().unwrap_or_default();
    special.iter().all(is_usual)
        && special.iter().all_unique()
        && (null == LAZY_NULL || null.iter().all(u8::is_ascii_alphanumeric))
}
