//! Reads rows of CSV, TSV and TEXTFILE.

use std::sync::Arc;

use itertools::Itertools;
use mct_common::error::{Error, Result, error, quoted};
use mct_common::properties::keys;
use mct_common::types::ColumnType;

use super::block::Block;
use super::decoder::{Rows, decode_base64, misfit_error};
use super::records::{Fault, Field, find_unescaped};
use crate::decoder::ReadPlan;
use crate::options::{Delimited, Dialect};
use crate::value::{ColumnBuilder, Misfit, Parts};

pub(super) struct DelimitedRows {
    plan: Arc<ReadPlan>,
    dialect: Delimited,
    /// How many fields of a row matter.
    needed: usize,
    block_has_quotes: bool,
    fields: Vec<Field>,
    scratch: Vec<u8>,
}

impl DelimitedRows {
    pub fn new(plan: Arc<ReadPlan>, dialect: Delimited) -> Self {
        let whole_rows = !dialect.any_width || dialect.last_column_takes_rest;
        let needed = if whole_rows {
            usize::MAX
        } else {
            plan.projection
                .iter()
                .max()
                .map_or(0, |last| last + 1)
                .max(2)
        };
        Self {
            plan,
            dialect,
            needed,
            block_has_quotes: true,
            fields: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// What the record suggests about how the file was saved.
    fn advice(&self, block: &Block, start: usize, record: &[u8]) -> Option<String> {
        let count = |byte: u8| record.iter().filter(|&&found| found == byte).count();
        let others = [b';', b'\t', b',', b'|', 1]
            .into_iter()
            .filter(|byte| !self.dialect.delimiter.contains(byte));
        let likely = others
            .max_by_key(|&byte| count(byte))
            .filter(|&byte| count(byte) > 0 && self.fields.len() < self.plan.columns.len());
        let mut advice = Vec::new();
        if let Some(byte) = likely {
            advice.push(format!(
                "If fields are separated by {}, set '{}' to that",
                quoted([byte]),
                self.dialect.delimiter_property()
            ));
        }
        if block.line_of(start) <= 5 && block.order.is_none() {
            advice.push(format!(
                "If it is a title or a header, set '{}'",
                keys::HEADER_LINES
            ));
        }
        if block.text[start..].trim_ascii_end().len() <= record.len() {
            advice.push(format!("If it is a footer, set '{}'", keys::FOOTER_LINES));
        }
        if self.dialect.dialect == Dialect::Handler
            && self.dialect.quoting.is_none()
            && record.contains(&b'"')
        {
            advice.push("If fields are quoted, set 'odps.text.option.use.quote' = 'true'".into());
        }
        (!advice.is_empty()).then(|| advice.join(". "))
    }

    fn width_error(&self, block: &Block, start: usize, record: &[u8], width: usize) -> Error {
        let (line, found) = (block.line_of(start), self.fields.len());
        let error = error!(
            BadData,
            "line {line} has {found} fields where {width} belong: {}",
            quoted(record.trim_ascii_end())
        );
        let error = self
            .advice(block, start, record)
            .into_iter()
            .fold(error, Error::advise);
        error.advise(format!(
            "To pad or cut such rows, set '{}' = 'truncate'",
            keys::MISMATCH_MODE
        ))
    }
}

impl Rows for DelimitedRows {
    fn read(
        &mut self,
        block: &Block,
        at: &mut usize,
        builders: &mut [ColumnBuilder],
    ) -> Result<bool> {
        let start = *at;
        let text = &block.text[..];
        let splitter = block.splitter(&self.dialect);
        let dialect = splitter.dialect;
        let needed = if block.order.is_some() {
            usize::MAX
        } else {
            self.needed
        };
        if start == 0 {
            self.block_has_quotes = splitter.has_quotes(text);
        }
        let next = if self.block_has_quotes {
            splitter.split(text, start, needed, &mut self.fields)
        } else {
            Ok(splitter.split_unquoted(text, start, needed, &mut self.fields))
        };
        *at = next.map_err(|fault| {
            let what = if fault == Fault::UnclosedQuote { "a quote is never closed" } else { "text follows a closing quote" };
            let (line, property) = (block.line_of(start), dialect.delimiter_property());
            error!(BadData, "line {line}: {what}. Check '{property}', 'quoteChar' and 'escapeChar'; 'odps.text.option.use.quote' = 'false' turns quoting off")
        })?;
        let width = block
            .order
            .as_ref()
            .map_or(self.plan.columns.len(), |order| order.width);
        let blank = matches!(self.fields[..], [only] if !only.quoted && (only.start == only.end || (width > 1 && text[only.start..only.end].iter().all(|&byte| byte == b' '))));
        if blank && dialect.skip_blank_lines.unwrap_or(width > 1) {
            return Ok(false);
        }
        if self.fields.len() > width && dialect.last_column_takes_rest {
            self.fields[width - 1].end = self.fields[self.fields.len() - 1].end;
        } else if self.fields.len() != width && !dialect.any_width && !blank {
            return Err(self.width_error(block, start, &text[start..*at], width));
        }
        for (slot, builder) in builders.iter_mut().enumerate() {
            let index = block
                .order
                .as_ref()
                .map_or(Some(self.plan.projection[slot]), |order| order.fields[slot]);
            let Some(&field) = index.and_then(|index| self.fields.get(index)) else {
                builder.push_null();
                continue;
            };
            let value = splitter.text(text, field, &mut self.scratch);
            if (!field.quoted || dialect.quoted_null) && dialect.null.as_deref() == Some(value) {
                builder.push_null();
            } else if let Err(misfit) = push_value(dialect, builder, value, 0) {
                let advice = match &misfit.value[..] {
                    b"\\N" | b"NULL" | b"null" | b"NA" | b"N/A" | b"None" => Some(
                        "If that stands for NULL, set 'serialization.null.format' to it".into(),
                    ),
                    _ => self.advice(block, start, &text[start..*at]),
                };
                return Err(misfit_error(
                    misfit,
                    block.line_of(start),
                    &self.plan.columns[self.plan.projection[slot]],
                    advice,
                ));
            }
        }
        Ok(true)
    }
}

/// What stands for NULL inside a nested value, where an empty text is taken.
pub(super) fn nested_null(dialect: &Delimited) -> &[u8] {
    dialect
        .null
        .as_deref()
        .filter(|null| !null.is_empty() || dialect.dialect == Dialect::LazySimple)
        .unwrap_or(b"\\N")
}

fn is_base64(dialect: &Delimited, kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Binary) && dialect.dialect == Dialect::LazySimple
}

#[inline(always)]
fn push_value(
    dialect: &Delimited,
    builder: &mut ColumnBuilder,
    text: &[u8],
    level: usize,
) -> Result<(), Box<Misfit>> {
    match builder.kind() {
        kind if kind.is_nested() => push_nested(dialect, builder, text, level),
        kind if is_base64(dialect, kind) => {
            builder.push_text(&decode_base64(&unescape(dialect, text)))
        }
        _ if dialect.escape.is_some() => builder.push_text(&unescape(dialect, text)),
        _ => builder.push_text(text),
    }
}

fn push_nested(
    dialect: &Delimited,
    builder: &mut ColumnBuilder,
    text: &[u8],
    level: usize,
) -> Result<(), Box<Misfit>> {
    let push = |builder: &mut ColumnBuilder, text: Option<&[u8]>, level| match text
        .filter(|text| *text != nested_null(dialect))
    {
        Some(text) => push_value(dialect, builder, text, level),
        None => {
            builder.push_null();
            Ok(())
        }
    };
    let split_once = |text, level: usize| -> (&[u8], Option<&[u8]>) {
        match find_unescaped(text, &dialect.nested[level..=level], dialect.escape) {
            Some(at) => (&text[..at], Some(&text[at + 1..])),
            None => (text, None),
        }
    };
    let mut items = std::iter::successors(Some(split_once(text, level)), |(_, rest)| {
        Some(split_once((*rest)?, level))
    })
    .map(|(item, _)| item);
    match builder.parts() {
        Parts::List(_) | Parts::Map(..) if text.is_empty() => {}
        Parts::List(inner) => items.try_for_each(|item| push(inner, Some(item), level + 1))?,
        // As in Hive, the first of two equal keys wins and NULL keys are dropped.
        Parts::Map(keys, values) => {
            for (key, value) in items
                .map(|item| split_once(item, level + 1))
                .unique_by(|(key, _)| *key)
            {
                let plain = unescape(dialect, key);
                let plain = if is_base64(dialect, keys.kind()) {
                    decode_base64(&plain)
                } else {
                    plain[..].into()
                };
                if key != nested_null(dialect) && keys.push_key(&plain)? {
                    push(values, value, level + 2)?;
                }
            }
        }
        Parts::Struct(_, members) => {
            let last = members.len().saturating_sub(1);
            let mut rest = Some(text);
            for (index, member) in members.iter_mut().enumerate() {
                let takes_rest = index == last && dialect.last_column_takes_rest;
                let split = rest.map(|rest| {
                    if takes_rest {
                        (rest, None)
                    } else {
                        split_once(rest, level)
                    }
                });
                rest = split.and_then(|(_, rest)| rest);
                push(member, split.map(|(item, _)| item), level + 1)?;
            }
        }
        Parts::Scalar => {}
    }
    builder.close_nested();
    Ok(())
}

fn unescape<'a>(dialect: &Delimited, text: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
    let Some(escape) = dialect.escape.filter(|escape| text.contains(escape)) else {
        return text.into();
    };
    // Hive reads these whether or not the table writes them.
    let has_line_ends = dialect.escape_line_ends || dialect.dialect == Dialect::LazySimple;
    let mut bytes = text.iter().copied();
    let unescaped = std::iter::from_fn(|| match bytes.next()? {
        byte if byte != escape => Some(byte),
        _ => Some(match bytes.next().unwrap_or(escape) {
            b'n' if has_line_ends => b'\n',
            b'r' if has_line_ends => b'\r',
            other => other,
        }),
    });
    unescaped.collect()
}
