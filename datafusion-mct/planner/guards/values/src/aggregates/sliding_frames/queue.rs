//! An aggregate of a queue of rows, which never has to take a row's share out of a total.

use std::fmt::Debug;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

/// An aggregate, as a way to summarize one row and to merge summaries. `None` stands for no values.
#[derive(Debug)]
pub(super) struct Fold<S> {
    /// Is given the arguments, and a row's position in them.
    pub of_row: fn(&[ArrayRef], usize) -> Option<S>,
    pub merge: fn(S, S) -> S,
}

impl<S: Copy + Debug + Send + Sync + 'static> Fold<S> {
    /// An accumulator whose answer is `finish` of the summary of its rows.
    pub fn sliding<R>(self, finish: fn(S) -> Option<R>) -> Box<dyn Accumulator>
    where
        R: Debug + 'static,
        ScalarValue: From<Option<R>>,
    {
        Box::new(Queue {
            fold: self,
            finish,
            older: Vec::new(),
            newer: Vec::new(),
            newer_total: None,
        })
    }

    fn join(&self, earlier: Option<S>, later: Option<S>) -> Option<S> {
        match (earlier, later) {
            (Some(earlier), Some(later)) => Some((self.merge)(earlier, later)),
            _ => earlier.or(later),
        }
    }
}

/// A queue made of two stacks. Each row is merged twice, however long the frame is.
#[derive(Debug)]
struct Queue<S, R> {
    fold: Fold<S>,
    finish: fn(S) -> Option<R>,
    /// The oldest row is on top. Each entry sums up its row and those below it.
    older: Vec<Option<S>>,
    /// The newest row is on top. Each entry is of its row alone.
    newer: Vec<Option<S>>,
    newer_total: Option<S>,
}

impl<S, R> Accumulator for Queue<S, R>
where
    S: Copy + Debug + Send + Sync + 'static,
    R: Debug + 'static,
    ScalarValue: From<Option<R>>,
{
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in 0..values[0].len() {
            let summary = (self.fold.of_row)(values, row);
            self.newer.push(summary);
            self.newer_total = self.fold.join(self.newer_total, summary);
        }
        Ok(())
    }

    /// Rows leave a frame in the order in which they came, so only their number matters.
    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                let mut total = None;
                for summary in self.newer.drain(..).rev() {
                    total = self.fold.join(summary, total);
                    self.older.push(total);
                }
                self.newer_total = None;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let older_total = self.older.last().copied().flatten();
        let total = self.fold.join(older_total, self.newer_total);
        Ok(total.and_then(self.finish).into())
    }

    fn size(&self) -> usize {
        let entries = self.older.capacity() + self.newer.capacity();
        size_of_val(self) + entries * size_of::<Option<S>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame is not aggregated in parts")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame is not aggregated in parts")
    }
}
