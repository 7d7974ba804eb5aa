//! Accumulators that are built on others. Patched aggregates share them.

use std::collections::VecDeque;
use std::fmt;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl};

type Arguments = fn(&[ArrayRef]) -> Result<Vec<ArrayRef>>;
type Answer = Box<dyn Fn(&mut dyn Accumulator) -> Result<ScalarValue> + Send + Sync>;

/// An accumulator that is given other arguments, or whose answer is computed in another way.
pub struct Adapted {
    inner: Box<dyn Accumulator>,
    arguments: Arguments,
    answer: Answer,
}

impl Adapted {
    pub fn new(inner: Box<dyn Accumulator>) -> Self {
        Self {
            inner,
            arguments: |args| Ok(args.to_vec()),
            answer: Box::new(|inner| inner.evaluate()),
        }
    }

    pub fn with_arguments(self, arguments: Arguments) -> Self {
        Self { arguments, ..self }
    }

    pub fn with_answer(
        self,
        answer: impl Fn(&mut dyn Accumulator) -> Result<ScalarValue> + Send + Sync + 'static,
    ) -> Self {
        let answer = Box::new(answer);
        Self { answer, ..self }
    }
}

impl fmt::Debug for Adapted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapted").field(&self.inner).finish()
    }
}

impl Accumulator for Adapted {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&(self.arguments)(args)?)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&(self.arguments)(args)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        (self.answer)(&mut *self.inner)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

/// Slides any aggregate, by aggregating the frame's rows anew for each answer.
pub struct Recomputed {
    start: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    /// The arguments of the frame's rows, in the batches in which they came.
    batches: VecDeque<Vec<ArrayRef>>,
}

impl Recomputed {
    pub fn new(function: impl AggregateUDFImpl + 'static, args: &AccumulatorArgs<'_>) -> Self {
        let AccumulatorArgs {
            ignore_nulls,
            is_reversed,
            is_distinct,
            ..
        } = *args;
        let return_field = args.return_field.clone();
        let schema = args.schema.clone();
        let order_bys = args.order_bys.to_vec();
        let name = args.name.to_owned();
        let exprs = args.exprs.to_vec();
        let expr_fields = args.expr_fields.to_vec();
        let start = move || {
            function.accumulator(AccumulatorArgs {
                return_field: return_field.clone(),
                schema: &schema,
                ignore_nulls,
                order_bys: &order_bys,
                is_reversed,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &expr_fields,
            })
        };
        Self {
            start: Box::new(start),
            batches: VecDeque::new(),
        }
    }
}

impl fmt::Debug for Recomputed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recomputed").field(&self.batches).finish()
    }
}

impl Accumulator for Recomputed {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.batches.push_back(args.to_vec());
        Ok(())
    }

    /// Rows leave a frame in the order in which they came, so only their number matters.
    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        let mut leaving = args[0].len();
        while let Some(oldest) = self.batches.pop_front() {
            let rows = oldest[0].len();
            if leaving < rows {
                let rest = oldest.iter().map(|arg| arg.slice(leaving, rows - leaving));
                self.batches.push_front(rest.collect());
                break;
            }
            leaving -= rows;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut frame = (self.start)()?;
        if let Some(oldest) = self.batches.front() {
            // Rows come one at a time, and an accumulator is much faster with one batch.
            let joined = (0..oldest.len()).map(|arg| {
                let parts: Vec<_> = self.batches.iter().map(|of| of[arg].as_ref()).collect();
                concat(&parts)
            });
            let joined = joined.collect::<Result<Vec<_>, _>>()?;
            frame.update_batch(&joined)?;
            self.batches = VecDeque::from([joined]);
        }
        frame.evaluate()
    }

    fn size(&self) -> usize {
        let arrays = self.batches.iter().flatten();
        size_of_val(self) + arrays.map(Array::get_array_memory_size).sum::<usize>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame is not aggregated in parts")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame is not aggregated in parts")
    }
}
