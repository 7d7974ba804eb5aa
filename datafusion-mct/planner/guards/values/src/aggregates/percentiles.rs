//! DataFusion's `percentile_cont` cuts the weight between two values to six digits.
//!
//! Its accumulators still gather the values. The answer is computed here, from their state.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, ListArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, ColumnarValue, EmitTo, GroupsAccumulator,
};
use mct_common::floats::comparable;
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::{ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, |expr, _| {
        apply_if(&ExactWeight, expr, |_| true)
    }),
    Hook::Aggregates(|| functions_of(&ExactWeight)),
];

#[derive(Debug)]
struct ExactWeight;

impl AggregatePatch for ExactWeight {
    fn label(&self) -> &'static str {
        "exact"
    }

    fn names(&self) -> &'static [&'static str] {
        &["percentile_cont"]
    }

    fn accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let gathered = stock.accumulator(args.clone())?;
        if args.expr_fields[0].data_type().is_null() {
            return Ok(gathered);
        }
        Ok(Box::new(OfRows {
            gathered,
            percentile: Percentile::of(&args)?,
            state_drains: !args.is_distinct,
        }))
    }

    fn groups_accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(OfGroups {
            gathered: stock.create_groups_accumulator(args.clone())?,
            percentile: Percentile::of(&args)?,
        }))
    }
}

#[derive(Debug)]
struct Percentile {
    /// From 0 for the least value to 1 for the greatest. DataFusion has checked that.
    fraction: f64,
    data_type: DataType,
}

impl Percentile {
    fn of(args: &AccumulatorArgs<'_>) -> Result<Self> {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let written = args.exprs[1].evaluate(&no_rows)?;
        let ColumnarValue::Scalar(ScalarValue::Float64(Some(fraction))) = written else {
            return plan_err!("a percentile must be a constant");
        };
        let order = args.order_bys.first();
        let is_descending = order.is_some_and(|key| key.options.descending);
        Ok(Self {
            fraction: if is_descending {
                1.0 - fraction
            } else {
                fraction
            },
            data_type: args.return_type().clone(),
        })
    }

    fn of_each(&self, lists: &ListArray) -> Result<ArrayRef> {
        let values = comparable(&cast(lists.values(), &DataType::Float64)?)?;
        let values = values.as_primitive::<Float64Type>().values();
        let mut list = Vec::new();
        let of_list = |bounds: &[i32]| {
            list.clear();
            list.extend_from_slice(&values[bounds[0] as usize..bounds[1] as usize]);
            self.interpolate(&mut list)
        };
        let results: Float64Array = lists.value_offsets().windows(2).map(of_list).collect();
        Ok(cast(&results, &self.data_type)?)
    }

    fn interpolate(&self, values: &mut [f64]) -> Option<f64> {
        let position = self.fraction * values.len().checked_sub(1)? as f64;
        let weight = position.fract();
        let (_, &mut low, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
        match above.iter().copied().min_by(f64::total_cmp) {
            // Unlike a difference, this can't overflow, and holds beside an infinity.
            Some(high) if weight > 0.0 && high != low => Some(low * (1.0 - weight) + high * weight),
            _ => Some(low),
        }
    }
}

#[derive(Debug)]
struct OfRows {
    gathered: Box<dyn Accumulator>,
    percentile: Percentile,
    /// Whether `gathered` gives its values away with its state. A window needs them again.
    state_drains: bool,
}

impl Accumulator for OfRows {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.gathered.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.gathered.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.gathered.supports_retract_batch()
    }

    /// DataFusion's would read only the first state of a batch.
    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut lists = states[0].as_list::<i32>().iter().flatten();
        lists.try_for_each(|values| self.gathered.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.gathered.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.gathered.state()?[0].to_array()?;
        let result = self.percentile.of_each(state.as_list())?;
        if self.state_drains {
            self.merge_batch(&[state])?;
        }
        ScalarValue::try_from_array(&result, 0)
    }

    fn size(&self) -> usize {
        self.gathered.size()
    }
}

struct OfGroups {
    gathered: Box<dyn GroupsAccumulator>,
    percentile: Percentile,
}

impl GroupsAccumulator for OfGroups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.gathered
            .update_batch(values, groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.gathered.merge_batch(states, groups, group_count)
    }

    /// DataFusion's would panic at the arguments after the first.
    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.gathered.convert_to_state(&values[..1], filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.gathered.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let state = self.gathered.state(emit_to)?;
        self.percentile.of_each(state[0].as_list())
    }

    fn size(&self) -> usize {
        self.gathered.size()
    }
}
