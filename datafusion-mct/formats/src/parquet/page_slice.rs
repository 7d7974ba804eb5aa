//! The rows that one page gives to one batch, before any value is built.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::take;
use mct_common::error::{Result, bail};

/// NULL flags are handled a `u64` at a time.
const WORD_BITS: usize = 64;

/// Consecutive rows of one page. Its methods take rows of the batch, in order, or `None` for all.
pub(super) struct PageSlice {
    /// Where its rows are in the batch.
    pub rows: Range<u32>,
    pub nulls: Option<NullBuffer>,
    /// The dictionary or, without keys, one value for each row that is not NULL.
    pub values: ArrayRef,
    /// One for each row that is not NULL.
    pub keys: Option<ScalarBuffer<u32>>,
}

/// Which of a dictionary's values pass a test, and whether NULL does.
pub(super) struct DictionaryMatches {
    pub values: Vec<bool>,
    pub null: bool,
}

impl PageSlice {
    /// Those of a batch's rows that lie here.
    fn own_rows<'a>(&self, rows: &'a [u32]) -> &'a [u32] {
        let start = rows.partition_point(|&row| row < self.rows.start);
        let end = rows.partition_point(|&row| row < self.rows.end);
        &rows[start..end]
    }

    /// Where the value of each of its own rows is in `values`.
    fn positions(&self, rows: Option<&[u32]>) -> UInt32Array {
        let keys = match &self.keys {
            Some(keys) => keys.clone(),
            None => (0..self.values.len() as u32).collect(),
        };
        let start = self.rows.start;
        match (rows, &self.nulls) {
            (None, None) => UInt32Array::new(keys, None),
            (None, Some(nulls)) => {
                UInt32Array::new(spread(&keys, nulls).into(), Some(nulls.clone()))
            }
            (Some(rows), None) => {
                UInt32Array::from_iter_values(rows.iter().map(|row| keys[(row - start) as usize]))
            }
            (Some(rows), Some(nulls)) => {
                let ranks = Ranks::new(nulls);
                // A NULL gets the next row's key, or zero.
                let key = |&row: &u32| {
                    keys.get(ranks.values_before(row - start))
                        .copied()
                        .unwrap_or(0)
                };
                let valid =
                    BooleanBuffer::collect_bool(rows.len(), |at| ranks.is_valid(rows[at] - start));
                UInt32Array::new(rows.iter().map(key).collect(), Some(valid.into()))
            }
        }
    }

    /// Adds to `passing` those of `rows` that lie here and are not ruled out.
    pub fn filter(
        &self,
        rows: Option<&[u32]>,
        matches: &DictionaryMatches,
        passing: &mut Vec<u32>,
    ) {
        let rows = rows.map(|rows| self.own_rows(rows));
        let passes = if self.keys.is_some() {
            let (_, keys, nulls) = self.positions(rows).into_parts();
            // A key that is out of range passes, to be refused when its value is built.
            let key_passes = |at: usize| {
                matches
                    .values
                    .get(keys[at] as usize)
                    .copied()
                    .unwrap_or(true)
            };
            let passes = BooleanBuffer::collect_bool(keys.len(), key_passes);
            match nulls {
                Some(nulls) if matches.null => &passes | &!nulls.inner(),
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

    /// The values of those of `rows` that lie here.
    pub fn build(&self, rows: Option<&[u32]>) -> Result<ArrayRef> {
        let rows = rows.map(|rows| self.own_rows(rows));
        if rows.is_none() && self.keys.is_none() && self.nulls.is_none() {
            return Ok(self.values.clone());
        }
        let positions = self.positions(rows);
        if positions.null_count() == positions.len() {
            return Ok(new_null_array(self.values.data_type(), positions.len()));
        }
        // Without an early exit, this compiles to vector instructions.
        let count = self.values.len() as u32;
        let is_any_outside = positions
            .values()
            .iter()
            .fold(false, |outside, &key| outside | (key >= count));
        if is_any_outside {
            bail!(
                BadData,
                "the file is corrupt: a page refers to a value that its dictionary lacks"
            );
        }
        Ok(take(&self.values, &positions, None)?)
    }
}

/// Counts the values before any row in constant time.
struct Ranks {
    words: Vec<RankedWord>,
}

#[derive(Clone, Copy)]
struct RankedWord {
    /// Set for the rows that are not NULL.
    bits: u64,
    /// The set bits in this word and all before it.
    values_through: u32,
}

impl Ranks {
    fn new(nulls: &NullBuffer) -> Self {
        let mut words = Vec::with_capacity(nulls.len() / WORD_BITS + 1);
        let mut values_through = 0;
        for bits in nulls.inner().bit_chunks().iter_padded() {
            values_through += bits.count_ones();
            words.push(RankedWord {
                bits,
                values_through,
            });
        }
        Self { words }
    }

    /// The row's word, without the bits of earlier rows.
    #[inline]
    fn word_from(&self, row: u32) -> RankedWord {
        let word = self.words[row as usize / WORD_BITS];
        RankedWord {
            bits: word.bits >> (row as usize % WORD_BITS),
            ..word
        }
    }

    #[inline]
    fn is_valid(&self, row: u32) -> bool {
        self.word_from(row).bits & 1 == 1
    }

    #[inline]
    fn values_before(&self, row: u32) -> usize {
        let word = self.word_from(row);
        (word.values_through - word.bits.count_ones()) as usize
    }
}

/// One key for each row, from one for each that is not NULL. A NULL gets the next row's, or zero.
fn spread(keys: &[u32], nulls: &NullBuffer) -> Vec<u32> {
    let mut spread = vec![0; nulls.len().next_multiple_of(WORD_BITS)];
    let (chunks, _) = spread.as_chunks_mut::<WORD_BITS>();
    let mut next_key = 0;
    for (slots, word) in chunks
        .iter_mut()
        .zip(nulls.inner().bit_chunks().iter_padded())
    {
        let padded: [u32; WORD_BITS];
        let source = match keys[next_key..].first_chunk::<WORD_BITS>() {
            Some(source) => source,
            None => {
                padded = std::array::from_fn(|at| keys.get(next_key + at).copied().unwrap_or(0));
                &padded
            }
        };
        // This has no branch, because a processor can't predict where NULLs are. The remainder
        // spares a bounds check.
        let mut taken = 0;
        for (bit, slot) in slots.iter_mut().enumerate() {
            *slot = source[taken % WORD_BITS];
            taken += (word >> bit & 1) as usize;
        }
        next_key += taken;
    }
    spread.truncate(nulls.len());
    spread
}
