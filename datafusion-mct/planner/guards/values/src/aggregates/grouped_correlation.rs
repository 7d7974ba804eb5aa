//! In groups, DataFusion's `corr` subtracts sums of squares. For values far from zero, such as
//! times, no digit is left, and the answer is noise or NULL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array};
use datafusion::arrow::datatypes::{Float64Type, UInt64Type};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{AggregateUDF, EmitTo, Expr, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::accumulate_multiple;
use mct_guard_core::aggregate_patch::{AggregatePatch, apply, functions_of};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

use super::moments::Moments;

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::Aggregates(|| functions_of(&Centred)),
];

fn rewrite(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let changed = match &mut expr {
        Expr::AggregateFunction(call) => apply(&Centred, &mut call.func),
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, changed))
}

#[derive(Debug)]
struct Centred;

impl AggregatePatch for Centred {
    fn label(&self) -> &'static str {
        "centred"
    }

    fn names(&self) -> &'static [&'static str] {
        &["corr"]
    }

    fn groups_accumulator(
        &self,
        _: &AggregateUDF,
        _: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(OfGroups::default()))
    }
}

/// Its state has the columns of DataFusion's `corr` of a whole table.
#[derive(Default)]
struct OfGroups(Vec<Moments>);

impl GroupsAccumulator for OfGroups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.0.resize(group_count, Moments::default());
        let x = values[0].as_primitive::<Float64Type>();
        let y = values[1].as_primitive::<Float64Type>();
        accumulate_multiple(groups, &[x, y], filter, |group, row, _| {
            self.0[group] = self.0[group].merge(Moments::of(x.value(row), y.value(row)));
        });
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.0.resize(group_count, Moments::default());
        let counts = states[0].as_primitive::<UInt64Type>();
        let [mean_x, xx, mean_y, yy, xy] =
            std::array::from_fn(|index| states[1 + index].as_primitive::<Float64Type>());
        for (row, &group) in groups.iter().enumerate() {
            self.0[group] = self.0[group].merge(Moments {
                count: counts.value(row),
                mean_x: mean_x.value(row),
                mean_y: mean_y.value(row),
                xx: xx.value(row),
                yy: yy.value(row),
                xy: xy.value(row),
            });
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let rows: Vec<_> = (0..values[0].len()).collect();
        let mut one_group_a_row = Self::default();
        one_group_a_row.update_batch(values, &rows, filter, rows.len())?;
        one_group_a_row.state(EmitTo::All)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit_to.take_needed(&mut self.0);
        let column = |part: fn(&Moments) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(groups.iter().map(part)))
        };
        let counts = UInt64Array::from_iter_values(groups.iter().map(|group| group.count));
        Ok(vec![
            Arc::new(counts),
            column(|group| group.mean_x),
            column(|group| group.xx),
            column(|group| group.mean_y),
            column(|group| group.yy),
            column(|group| group.xy),
        ])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let groups = emit_to.take_needed(&mut self.0).into_iter();
        Ok(Arc::new(Float64Array::from_iter(
            groups.map(Moments::correlation),
        )))
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<Moments>()
    }
}
