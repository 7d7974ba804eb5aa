//! The rows that one page gives to one batch, before any value is built.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::take;
use itertools::Itertools;
use mct_common::error::{Result, bail};

pub(super) struct PageSlice {
    /// Within the batch.
    pub rows: Range<u32>,
    pub nulls: Option<NullBuffer>,
    /// The dictionary or, without keys, one value for each row that is not NULL.
    pub values: ArrayRef,
    /// One for each row that is not NULL.
    pub keys: Option<ScalarBuffer<u32>>,
}

/// Which of a dictionary's values pass a test, and whether NULL does.
pub(super) struct Verdicts {
    pub of_values: Vec<bool>,
    pub of_null: bool,
}

impl PageSlice {
    /// Those of a batch's rows that lie here.
    fn own<'a>(&self, rows: &'a [u32]) -> &'a [u32] {
        &rows[rows.partition_point(|&row| row < self.rows.start)
            ..rows.partition_point(|&row| row < self.rows.end)]
    }

    /// Where each row's value is in `values`.
    fn positions(&self, rows: Option<&[u32]>) -> UInt32Array {
        let keys = self
            .keys
            .clone()
            .unwrap_or_else(|| (0..self.values.len() as u32).collect());
        let start = self.rows.start;
        match (rows, &self.nulls) {
            (None, None) => UInt32Array::new(keys, None),
            (Some(rows), None) => {
                UInt32Array::from_iter_values(rows.iter().map(|row| keys[(row - start) as usize]))
            }
            (None, Some(nulls)) => {
                UInt32Array::new(spread(&keys, nulls).into(), Some(nulls.clone()))
            }
            (Some(rows), Some(nulls)) => {
                let mut before = 0;
                let counted = |word: u64| {
                    before += word.count_ones();
                    (word, before)
                };
                let words = nulls
                    .inner()
                    .bit_chunks()
                    .iter_padded()
                    .map(counted)
                    .collect_vec();
                // The row's bit and the later ones of its word, and the values up to that word's end.
                let onward = |row: u32| {
                    let (word, through) = words[(row - start) as usize / 64];
                    (word >> ((row - start) % 64), through)
                };
                let key = |&row: &u32| {
                    let (bits, through) = onward(row);
                    keys.get((through - bits.count_ones()) as usize)
                        .copied()
                        .unwrap_or(0)
                };
                let valid =
                    BooleanBuffer::collect_bool(rows.len(), |at| onward(rows[at]).0 & 1 == 1);
                UInt32Array::new(rows.iter().map(key).collect(), Some(valid.into()))
            }
        }
    }

    /// Adds to `passing` those of `rows`, or of all, that the verdicts don't rule out.
    pub fn sift(&self, rows: Option<&[u32]>, verdicts: &Verdicts, passing: &mut Vec<u32>) {
        let rows = rows.map(|rows| self.own(rows));
        let passes = if self.keys.is_some() {
            let (_, keys, nulls) = self.positions(rows).into_parts();
            // A key that is out of range passes, to be refused when its value is built.
            let passes = |at: usize| {
                verdicts
                    .of_values
                    .get(keys[at] as usize)
                    .copied()
                    .unwrap_or(true)
            };
            let passes = BooleanBuffer::collect_bool(keys.len(), passes);
            match nulls {
                Some(nulls) if verdicts.of_null => &passes | &!nulls.inner(),
                Some(nulls) => &passes & nulls.inner(),
                None => passes,
            }
        } else {
            BooleanBuffer::new_set(rows.map_or(self.rows.len(), <[u32]>::len))
        };
        passing.reserve(passes.count_set_bits());
        match rows {
            Some(rows) => passing.extend(passes.set_indices().map(|at| rows[at])),
            None => passing.extend(passes.set_indices_u32().map(|at| self.rows.start + at)),
        }
    }

    /// The values of those of `rows` that lie here, or of all.
    pub fn build(&self, rows: Option<&[u32]>) -> Result<ArrayRef> {
        let rows = rows.map(|rows| self.own(rows));
        if rows.is_none() && self.keys.is_none() && self.nulls.is_none() {
            return Ok(self.values.clone());
        }
        let positions = self.positions(rows);
        if positions.null_count() == positions.len() {
            return Ok(new_null_array(self.values.data_type(), positions.len()));
        }
        let count = self.values.len() as u32;
        if positions
            .values()
            .iter()
            .fold(false, |outside, &key| outside | (key >= count))
        {
            bail!(
                BadData,
                "the file is corrupt: a page refers to a value that its dictionary lacks"
            );
        }
        Ok(take(&self.values, &positions, None)?)
    }
}

/// One key for each row. A NULL gets a neighbour's, or zero.
fn spread(keys: &[u32], nulls: &NullBuffer) -> Vec<u32> {
    let (mut spread, mut next) = (vec![0; nulls.len().next_multiple_of(64)], 0);
    for (slots, word) in spread
        .as_chunks_mut::<64>()
        .0
        .iter_mut()
        .zip(nulls.inner().bit_chunks().iter_padded())
    {
        // This has no branch, because NULLs come where no processor can foresee them.
        let padded: [u32; 64];
        let source = match keys[next..].first_chunk::<64>() {
            Some(source) => source,
            None => {
                padded = std::array::from_fn(|at| keys.get(next + at).copied().unwrap_or(0));
                &padded
            }
        };
        let mut taken = 0;
        for (bit, slot) in slots.iter_mut().enumerate() {
            *slot = source[taken % 64];
            taken += (word >> bit & 1) as usize;
        }
        next += taken;
    }
    spread.truncate(nulls.len());
    spread
}
