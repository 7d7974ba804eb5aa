//! DataFusion's MIN and MAX of structs pass over a field that is NULL in either, so the answer
//! depends on the order of the rows. They fail for a struct that holds a list, or is in one.
//!
//! Here a NULL inside a value is greater than any other, as it is for ORDER BY.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Expr, ExprSchemable};
use mct_guard_core::aggregate_patch::{AggregatePatch, apply_if, functions_of};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Optimized, rewrite),
    Hook::Aggregates(|| functions_of(&InSortOrder)),
];

const NULLS_LAST: SortOptions = SortOptions {
    descending: false,
    nulls_first: false,
};

fn rewrite(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let is_nested = |value: &Expr| value.get_type(context.schema).is_ok_and(|t| t.is_nested());
    apply_if(&InSortOrder, expr, |call| {
        call.args.first().is_some_and(is_nested)
    })
}

#[derive(Debug)]
struct InSortOrder;

impl AggregatePatch for InSortOrder {
    fn label(&self) -> &'static str {
        "nested"
    }

    fn names(&self) -> &'static [&'static str] {
        &["max", "min"]
    }

    fn accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Extreme {
            best: ScalarValue::try_from(args.return_type())?,
            wins: match stock.name() {
                "max" => Ordering::Greater,
                _ => Ordering::Less,
            },
        }))
    }

    fn has_groups_accumulator(&self, _: &AggregateUDF, _: AccumulatorArgs<'_>) -> bool {
        false
    }
}

#[derive(Debug)]
struct Extreme {
    best: ScalarValue,
    /// How a new value compares with the one that it replaces.
    wins: Ordering,
}

impl Accumulator for Extreme {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        let values = &args[0];
        let compare = make_comparator(values, values, NULLS_LAST)?;
        let better = |best, row| {
            if compare(row, best) == self.wins {
                row
            } else {
                best
            }
        };
        let rows = (0..values.len()).filter(|&row| values.is_valid(row));
        let Some(row) = rows.reduce(better) else {
            return Ok(());
        };
        if self.best.is_null()
            || make_comparator(values, &self.best.to_array()?, NULLS_LAST)?(row, 0) == self.wins
        {
            // A slice would keep its whole batch in memory.
            self.best = ScalarValue::try_from_array(values, row)?.compacted();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.best.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.best.clone())
    }

    fn size(&self) -> usize {
        size_of::<Ordering>() + self.best.size()
    }
}
