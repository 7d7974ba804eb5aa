//! Reads rows of CSV, TSV and TEXTFILE.

use std::sync::Arc;

use mct_common::error::{Error, Result, error, quoted};
use mct_common::properties::keys;
use mct_format_core::text::{RecordReader, bad_value_error};
use mct_format_core::value::{BadValue, ColumnBuilder};
use mct_format_core::{Block, ReadPlan};

use super::nested::push_value;
use super::options::{Dialect, Syntax};
use super::splitter::{Field, QuoteError, Splitter};
use super::text_format::FileLayout;

/// The delimiters that an error may suggest. The last is TEXTFILE's.
const USUAL_DELIMITERS: [u8; 5] = [b';', b'\t', b',', b'|', 1];
/// A bad line up to this one may be a title or a header.
const MAX_TITLE_LINES: u64 = 5;
/// Two fields tell a row from a blank line.
const MIN_FIELDS_TO_SPLIT: usize = 2;

/// Reads the records of one scan.
pub struct DelimitedReader {
    plan: Arc<ReadPlan>,
    declared: Syntax,
    /// How many fields of a row matter, unless a header has reordered them.
    fields_needed: usize,
    /// Of the current block's file.
    layout: Option<Arc<FileLayout>>,
    block_has_quotes: bool,
    /// The fields of the current record.
    fields: Vec<Field>,
    /// Holds a field's text while its quotes are removed.
    scratch: Vec<u8>,
}

impl DelimitedReader {
    pub fn new(plan: Arc<ReadPlan>, declared: Syntax) -> Self {
        let needs_whole_rows = !declared.any_width || declared.last_column_takes_rest;
        let fields_needed = if needs_whole_rows {
            usize::MAX
        } else {
            let through_last = plan.projection.iter().max().map_or(0, |last| last + 1);
            through_last.max(MIN_FIELDS_TO_SPLIT)
        };
        Self {
            plan,
            declared,
            fields_needed,
            layout: None,
            block_has_quotes: true,
            fields: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// What the record from `start` to `end` suggests about how the file was saved.
    fn advice(&self, block: &Block, start: usize, end: usize) -> Option<String> {
        let record = &block.text[start..end];
        let syntax = &self.declared;
        let mut advice = Vec::new();
        let count = |byte: u8| record.iter().filter(|&&found| found == byte).count();
        let others = USUAL_DELIMITERS
            .into_iter()
            .filter(|byte| !syntax.delimiter.contains(byte));
        if let Some(likeliest) = others.max_by_key(|&byte| count(byte))
            && count(likeliest) > 0
            && self.fields.len() < self.plan.columns.len()
        {
            advice.push(format!(
                "If fields are separated by {}, set '{}' to that",
                quoted([likeliest]),
                syntax.delimiter_property()
            ));
        }
        let has_header = self
            .layout
            .as_ref()
            .is_some_and(|layout| layout.order.is_some());
        if block.line_of(start) <= MAX_TITLE_LINES && !has_header {
            advice.push(format!(
                "If it is a title or a header, set '{}'",
                keys::HEADER_LINES
            ));
        }
        if block.text[end..].trim_ascii().is_empty() {
            advice.push(format!("If it is a footer, set '{}'", keys::FOOTER_LINES));
        }
        if syntax.dialect == Dialect::Handler && syntax.quoting.is_none() && record.contains(&b'"')
        {
            advice.push("If fields are quoted, set 'odps.text.option.use.quote' = 'true'".into());
        }
        (!advice.is_empty()).then(|| advice.join(". "))
    }

    #[cold]
    fn quote_error(&self, block: &Block, start: usize, cause: QuoteError) -> Error {
        let what = match cause {
            QuoteError::Unclosed => "a quote is never closed",
            QuoteError::TextAfterQuote => "text follows a closing quote",
        };
        let line = block.line_of(start);
        let property = self.declared.delimiter_property();
        error!(
            BadData,
            "line {line}: {what}. Check '{property}', 'quoteChar' and 'escapeChar'; 'odps.text.option.use.quote' = 'false' turns quoting off"
        )
    }

    #[cold]
    fn width_error(&self, block: &Block, start: usize, end: usize, width: usize) -> Error {
        let line = block.line_of(start);
        let found = self.fields.len();
        let record = quoted(block.text[start..end].trim_ascii_end());
        let mut error = error!(
            BadData,
            "line {line} has {found} fields where {width} belong: {record}"
        );
        if let Some(advice) = self.advice(block, start, end) {
            error = error.advise(advice);
        }
        error.advise(format!(
            "To pad or cut such rows, set '{}' = 'truncate'",
            keys::MISMATCH_MODE
        ))
    }

    /// `slot` is the column's position among the projected ones.
    #[cold]
    fn value_error(
        &self,
        block: &Block,
        start: usize,
        end: usize,
        slot: usize,
        value: Box<BadValue>,
    ) -> Error {
        let advice = match &value.text[..] {
            b"\\N" | b"NULL" | b"null" | b"NA" | b"N/A" | b"None" => {
                Some("If that stands for NULL, set 'serialization.null.format' to it".into())
            }
            _ => self.advice(block, start, end),
        };
        let column = &self.plan.columns[self.plan.projection[slot]];
        bad_value_error(value, block.line_of(start), column, advice)
    }
}

impl RecordReader for DelimitedReader {
    fn start_block(&mut self, block: &mut Block) {
        block.line_end = block.line_end.narrowed(&block.text);
        self.layout = block.file_state();
        let splitter = Splitter {
            syntax: &self.declared,
            line_end: &block.line_end,
        };
        self.block_has_quotes = splitter.has_quotes(&block.text);
    }

    fn read(
        &mut self,
        block: &Block,
        at: &mut usize,
        builders: &mut [ColumnBuilder],
    ) -> Result<bool> {
        let start = *at;
        let text = &block.text[..];
        let layout = self.layout.as_deref();
        let order = layout.and_then(|layout| layout.order.as_ref());
        let syntax = layout
            .and_then(|layout| layout.syntax.as_ref())
            .unwrap_or(&self.declared);
        let splitter = Splitter {
            syntax,
            line_end: &block.line_end,
        };

        let fields_needed = if order.is_some() {
            usize::MAX
        } else {
            self.fields_needed
        };
        let end = if self.block_has_quotes {
            let end = splitter.split(text, start, fields_needed, &mut self.fields);
            end.map_err(|cause| self.quote_error(block, start, cause))?
        } else {
            splitter.split_unquoted(text, start, fields_needed, &mut self.fields)
        };
        *at = end;

        let width = order.map_or(self.plan.columns.len(), |order| order.width);
        let is_blank = is_blank_line(&self.fields, text, width);
        if is_blank && syntax.skip_blank_lines.unwrap_or(width > 1) {
            return Ok(false);
        }
        if self.fields.len() > width && syntax.last_column_takes_rest {
            self.fields[width - 1].end = self.fields[self.fields.len() - 1].end;
        } else if self.fields.len() != width && !syntax.any_width && !is_blank {
            return Err(self.width_error(block, start, end, width));
        }

        for (slot, builder) in builders.iter_mut().enumerate() {
            let index = match order {
                Some(order) => order.fields[slot],
                None => Some(self.plan.projection[slot]),
            };
            let Some(&field) = index.and_then(|index| self.fields.get(index)) else {
                builder.push_null();
                continue;
            };
            let value = splitter.text(text, field, &mut self.scratch);
            if (!field.is_quoted || syntax.quoted_null) && syntax.null.as_deref() == Some(value) {
                builder.push_null();
            } else if let Err(value) = push_value(syntax, builder, value, 0) {
                return Err(self.value_error(block, start, end, slot, value));
            }
        }
        Ok(true)
    }
}

/// A line of spaces is blank too, unless it could be the value of a table's only column.
#[inline]
fn is_blank_line(fields: &[Field], text: &[u8], width: usize) -> bool {
    let [only] = fields else { return false };
    let value = &text[only.start..only.end];
    !only.is_quoted && (value.is_empty() || (width > 1 && value.iter().all(|&byte| byte == b' ')))
}
