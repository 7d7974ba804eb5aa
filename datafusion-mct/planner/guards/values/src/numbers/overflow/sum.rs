//! A SUM of integers, decimals or durations that fails where DataFusion's would wrap.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowNumericType, AsArray, BooleanArray,
};
use datafusion::arrow::compute::sum_checked;
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type,
    DurationMicrosecondType, DurationMillisecondType, DurationNanosecondType, DurationSecondType,
    Int64Type, TimeUnit, UInt64Type,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, EmitTo, Expr, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;
use mct_guard_core::accumulators::Adapted;
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::ExprContext;

use super::{check_digits, out_of_range, type_of};

const WHAT: &str = "a sum";

pub(super) fn functions() -> Vec<Arc<AggregateUDF>> {
    functions_of(&Checked)
}

/// Puts our function in place of DataFusion's, in an aggregate or a window.
pub(super) fn check(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let can_wrap = |value: &Expr| {
        let found = type_of(value, context.schema);
        found.is_integer() || found.is_decimal() || matches!(found, DataType::Duration(_))
    };
    apply_if(&Checked, expr, |call| {
        call.args.first().is_some_and(can_wrap)
    })
}

/// Calls a generic function for the type of a sum.
macro_rules! for_type {
    ($data_type:expr, $function:ident) => {
        match $data_type {
            DataType::Int64 => $function::<Int64Type>($data_type),
            DataType::UInt64 => $function::<UInt64Type>($data_type),
            DataType::Decimal32(..) => $function::<Decimal32Type>($data_type),
            DataType::Decimal64(..) => $function::<Decimal64Type>($data_type),
            DataType::Decimal128(..) => $function::<Decimal128Type>($data_type),
            DataType::Decimal256(..) => $function::<Decimal256Type>($data_type),
            DataType::Duration(unit) => match unit {
                TimeUnit::Second => $function::<DurationSecondType>($data_type),
                TimeUnit::Millisecond => $function::<DurationMillisecondType>($data_type),
                TimeUnit::Microsecond => $function::<DurationMicrosecondType>($data_type),
                TimeUnit::Nanosecond => $function::<DurationNanosecondType>($data_type),
            },
            other => return internal_err!("a sum of {other} needs no check"),
        }
    };
}

#[derive(Debug)]
struct Checked;

impl AggregatePatch for Checked {
    fn label(&self) -> &'static str {
        "checked"
    }

    fn names(&self) -> &'static [&'static str] {
        &["sum"]
    }

    fn accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            let values = Adapted::new(stock.accumulator(args)?);
            return Ok(Box::new(values.with_answer(add_distinct)));
        }
        new_total(args.return_type())
    }

    fn groups_accumulator(
        &self,
        _: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(for_type!(args.return_type(), totals_of))
    }
}

fn new_total(data_type: &DataType) -> Result<Box<dyn Accumulator>> {
    Ok(for_type!(data_type, total_of))
}

fn total_of<T: ArrowNumericType + Debug>(data_type: &DataType) -> Box<dyn Accumulator> {
    Box::new(Total::<T> {
        data_type: data_type.clone(),
        sum: T::Native::ZERO,
        wraps: 0,
        count: 0,
    })
}

/// One sum. It may wrap on its way, as when a row enters a frame before another has left.
#[derive(Debug)]
struct Total<T: ArrowNumericType> {
    data_type: DataType,
    sum: T::Native,
    /// How often it has wrapped upwards, less how often downwards.
    wraps: i64,
    count: usize,
}

impl<T: ArrowNumericType> Total<T> {
    fn add(&mut self, value: T::Native) {
        let sum = self.sum.add_wrapping(value);
        self.wraps += wraps_between(self.sum, value, sum);
        self.sum = sum;
    }

    fn subtract(&mut self, value: T::Native) {
        let sum = self.sum.sub_wrapping(value);
        self.wraps -= wraps_between(sum, value, self.sum);
        self.sum = sum;
    }

    fn value(&self) -> Result<ScalarValue> {
        if self.wraps != 0 {
            return Err(out_of_range(WHAT, &self.data_type));
        }
        ScalarValue::new_primitive::<T>((self.count > 0).then_some(self.sum), &self.data_type)
    }
}

/// 1 if an addition wrapped upwards, and -1 if downwards. It then moved against the value's sign.
fn wraps_between<N: ArrowNativeTypeOp>(before: N, value: N, after: N) -> i64 {
    i64::from(after.is_lt(before)) - i64::from(value.is_lt(N::ZERO))
}

impl<T: ArrowNumericType + Debug> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<T>();
        self.count += values.len() - values.null_count();
        match sum_checked(values) {
            Ok(sum) => self.add(sum.unwrap_or_default()),
            Err(_) => values.iter().flatten().for_each(|value| self.add(value)),
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            self.count -= 1;
            self.subtract(value);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = self.value()?;
        if self.data_type.is_decimal() {
            check_digits(&value.to_array()?, WHAT)?;
        }
        Ok(value)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// DataFusion's accumulator keeps the distinct values, which are its state. We add them up.
fn add_distinct(values: &mut dyn Accumulator) -> Result<ScalarValue> {
    let [ScalarValue::List(distinct)] = &values.state()?[..] else {
        return internal_err!("the state of a distinct sum is no list");
    };
    let mut total = new_total(&distinct.value_type())?;
    total.update_batch(&[distinct.value(0)])?;
    total.evaluate()
}

fn totals_of<T: ArrowNumericType + Send>(data_type: &DataType) -> Box<dyn GroupsAccumulator> {
    let has_wrapped = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_wrapped);
    let add = move |sum: &mut T::Native, value: T::Native| {
        let before = *sum;
        *sum = before.add_wrapping(value);
        if wraps_between(before, value, *sum) != 0 {
            flag.store(true, Ordering::Relaxed);
        }
    };
    Box::new(Totals {
        sums: Box::new(PrimitiveGroupsAccumulator::<T, _>::new(data_type, add)),
        data_type: data_type.clone(),
        has_wrapped,
    })
}

/// A sum for each group.
struct Totals {
    sums: Box<dyn GroupsAccumulator>,
    data_type: DataType,
    has_wrapped: Arc<AtomicBool>,
}

impl Totals {
    fn check(&self) -> Result<()> {
        if self.has_wrapped.load(Ordering::Relaxed) {
            return Err(out_of_range(WHAT, &self.data_type));
        }
        Ok(())
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums
            .update_batch(values, groups, filter, group_count)?;
        self.check()
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.sums.merge_batch(states, groups, group_count)?;
        self.check()
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.sums.convert_to_state(values, filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.sums.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let sums = self.sums.evaluate(emit_to)?;
        check_digits(&sums, WHAT)?;
        Ok(sums)
    }

    fn size(&self) -> usize {
        self.sums.size()
    }
}
