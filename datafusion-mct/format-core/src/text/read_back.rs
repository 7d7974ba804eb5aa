//! Decodes what a writer is about to write, in tables whose separators could be taken for one
//! another or for data.
//!
//! With the usual separators, quoting and escaping are enough, and the writer is spared this.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;

use super::cells::writable;
use super::{Cells, Shape, TextDecoder, TextFormat, entries};
use crate::{Block, FileDecoder, Input, ReadPlan};

const ADVICE: &str = "Choose other delimiters or another NULL marker, or use another format";

/// Checks written text against the rows that it was written from.
pub(super) struct ReadBack {
    format: Arc<dyn TextFormat>,
    /// Reads every column.
    plan: Arc<ReadPlan>,
}

impl ReadBack {
    pub fn if_needed(format: &Arc<dyn TextFormat>, plan: &ReadPlan) -> Option<Self> {
        if format.options().line_delimiter.is_none() && format.always_reads_back(&plan.columns) {
            return None;
        }
        let plan = ReadPlan {
            projection: (0..plan.columns.len()).collect(),
            batch_size: usize::MAX,
            ..plan.clone()
        };
        Some(Self {
            format: Arc::clone(format),
            plan: Arc::new(plan),
        })
    }

    /// Fails unless `block` gives the rows of `batch`.
    pub fn check(&self, block: Block, batch: &RecordBatch) -> Result<()> {
        let mut decoder = TextDecoder::new(Arc::clone(&self.format), &self.plan);
        if decode_all(&mut decoder, block).ok() != Some(batch.num_rows()) {
            bail!(BadData, "a row would not read back. {ADVICE}");
        }
        let read = decoder.flush()?;
        for (index, column) in self.plan.columns.iter().enumerate() {
            if !self.is_same_column(&read[index], batch.column(index), &column.kind)? {
                bail!(
                    BadData,
                    "column {}: a value would read back as another. {ADVICE}",
                    column.name
                );
            }
        }
        Ok(())
    }

    fn is_same_column(
        &self,
        read: &ArrayRef,
        written: &ArrayRef,
        kind: &ColumnType,
    ) -> Result<bool> {
        if read == written {
            return Ok(true);
        }
        let read = writable(read, kind)?;
        let written = writable(written, kind)?;
        let read = Cells::new(&read, &self.plan.rules)?;
        let written = Cells::new(&written, &self.plan.rules)?;
        Ok((0..read.array.len()).all(|row| is_same_value(&read, row, &written, row)))
    }
}

/// Returns the number of rows.
fn decode_all(decoder: &mut TextDecoder, block: Block) -> Result<usize> {
    decoder.open(Input::Block(block), "", None)?;
    let mut rows = 0;
    while let Some(added) = decoder.advance()? {
        rows += added;
    }
    Ok(rows)
}

/// Unlike Arrow's equality, this takes every NaN for the same value.
fn is_same_value(a: &Cells<'_>, a_row: usize, b: &Cells<'_>, b_row: usize) -> bool {
    if a.array.is_null(a_row) || b.array.is_null(b_row) {
        return a.array.is_null(a_row) == b.array.is_null(b_row);
    }
    let same_entries = |a_offsets, a: &Cells<'_>, b_offsets, b: &Cells<'_>| {
        let a_rows = entries(a_offsets, a_row);
        let b_rows = entries(b_offsets, b_row);
        a_rows.len() == b_rows.len()
            && a_rows
                .zip(b_rows)
                .all(|(a_row, b_row)| is_same_value(a, a_row, b, b_row))
    };
    match (&a.shape, &b.shape) {
        (Shape::Scalar(a), Shape::Scalar(b)) => {
            let mut a_text = Vec::new();
            let mut b_text = Vec::new();
            a.write(a_row, &mut a_text).is_ok()
                && b.write(b_row, &mut b_text).is_ok()
                && a_text == b_text
        }
        (
            Shape::List { offsets, items },
            Shape::List {
                offsets: b_offsets,
                items: b_items,
            },
        ) => same_entries(*offsets, items, *b_offsets, b_items),
        (
            Shape::Map {
                offsets,
                keys,
                values,
            },
            Shape::Map {
                offsets: b_offsets,
                keys: b_keys,
                values: b_values,
            },
        ) => {
            same_entries(*offsets, keys, *b_offsets, b_keys)
                && same_entries(*offsets, values, *b_offsets, b_values)
        }
        (Shape::Struct(a), Shape::Struct(b)) => a
            .iter()
            .zip(b)
            .all(|(a, b)| is_same_value(&a.cells, a_row, &b.cells, b_row)),
        _ => false,
    }
}
