//! Decodes what a writer is about to write, in tables whose marks could be taken for one another or for data.
//!
//! With the usual marks, quoting and escaping are enough, and the writer is spared this.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;

use super::block::Block;
use super::cells::{Cells, Shape, entries, writable};
use super::decoder::TextDecoder;
use crate::decoder::ReadPlan;
use crate::options::{Delimited, Text, TextOptions};
use crate::value::arrow_types::contains_type;

const ADVICE: &str = "Choose other delimiters or another NULL marker, or use another format";

pub(super) struct ReadBack(Arc<ReadPlan>);

impl ReadBack {
    pub fn if_needed(plan: &ReadPlan, text: &Text, options: &TextOptions) -> Option<Self> {
        let is_safe = options.line_delimiter.is_none()
            && match text {
                Text::Delimited(dialect) => {
                    has_usual_marks(dialect)
                        && !plan.columns.iter().any(|column| holds_map(&column.kind))
                }
                Text::Json => true,
            };
        let projection = (0..plan.columns.len()).collect();
        (!is_safe).then(|| {
            Self(Arc::new(ReadPlan {
                projection,
                ..plan.clone()
            }))
        })
    }

    /// Fails unless `block` gives the rows of `batch`.
    pub fn check(&self, block: Block, batch: &RecordBatch) -> Result<()> {
        let Some(mut decoder) = TextDecoder::new(&self.0) else {
            return Ok(());
        };
        let mut count_rows = || -> Result<usize> {
            decoder.open_block(block.clone())?;
            std::iter::from_fn(|| decoder.advance(usize::MAX).transpose()).sum()
        };
        if count_rows().ok() != Some(batch.num_rows()) {
            bail!(BadData, "a row would not read back. {ADVICE}");
        }
        for ((read, written), column) in decoder
            .flush()?
            .iter()
            .zip(batch.columns())
            .zip(&self.0.columns)
        {
            if read == written {
                continue;
            }
            let read = writable(read, &column.kind)?;
            let written = writable(written, &column.kind)?;
            let read = Cells::new(&read, &self.0.rules)?;
            let written = Cells::new(&written, &self.0.rules)?;
            if !(0..batch.num_rows()).all(|row| is_same(&read, row, &written, row)) {
                bail!(
                    BadData,
                    "column {}: a value would read back as another. {ADVICE}",
                    column.name
                );
            }
        }
        Ok(())
    }
}

/// Each is a byte of its own, and no part of the NULL marker, a line end or an escaped line end.
fn has_usual_marks(dialect: &Delimited) -> bool {
    let &[delimiter] = &dialect.delimiter[..] else {
        return false;
    };
    let quote = dialect.quoting.map(|quoting| quoting.quote);
    let escape = dialect
        .escape
        .or(dialect.quoting.and_then(|quoting| quoting.escape));
    let separators = dialect
        .nested
        .iter()
        .copied()
        .chain([delimiter])
        .chain(quote);
    let is_usual =
        |mark: u8| mark.is_ascii() && !mark.is_ascii_alphanumeric() && !b" \n\r".contains(&mark);
    let null = dialect.null.as_deref().unwrap_or_default();
    separators.clone().chain(escape).all(is_usual)
        && separators.clone().chain(escape).all_unique()
        && !separators.clone().contains(&b'\\')
        && (null == b"\\N" || null.iter().all(u8::is_ascii_alphanumeric))
}

/// Delimited text keeps only the first of two equal keys.
fn holds_map(kind: &ColumnType) -> bool {
    contains_type(&kind.arrow(), |inner| matches!(inner, DataType::Map(..)))
}

/// Unlike Arrow's equality, this takes every NaN for the same value.
fn is_same(a: &Cells<'_>, a_row: usize, b: &Cells<'_>, b_row: usize) -> bool {
    let same_entries = |a_offsets, a: &Cells<'_>, b_offsets, b: &Cells<'_>| {
        let a_rows = entries(a_offsets, a_row);
        let b_rows = entries(b_offsets, b_row);
        a_rows.len() == b_rows.len()
            && a_rows
                .zip(b_rows)
                .all(|(a_row, b_row)| is_same(a, a_row, b, b_row))
    };
    match (&a.shape, &b.shape) {
        _ if a.array.is_null(a_row) || b.array.is_null(b_row) => {
            a.array.is_null(a_row) == b.array.is_null(b_row)
        }
        (Shape::Scalar(a), Shape::Scalar(b)) => {
            let mut a_text = Vec::new();
            let mut b_text = Vec::new();
            a.write(a_row, &mut a_text).is_ok()
                && b.write(b_row, &mut b_text).is_ok()
                && a_text == b_text
        }
        (Shape::List(a_offsets, a), Shape::List(b_offsets, b)) => {
            same_entries(*a_offsets, a, *b_offsets, b)
        }
        (Shape::Map(a_offsets, a), Shape::Map(b_offsets, b)) => a
            .iter()
            .zip(b.iter())
            .all(|(a, b)| same_entries(*a_offsets, a, *b_offsets, b)),
        (Shape::Struct(a), Shape::Struct(b)) => a
            .iter()
            .zip(b)
            .all(|((_, a), (_, b))| is_same(a, a_row, b, b_row)),
        _ => false,
    }
}
