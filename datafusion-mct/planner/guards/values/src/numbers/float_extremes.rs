//! DataFusion's MIN and MAX of floats depend on the order of the rows where one is NaN, and miss
//! infinities in groups. The guard in `floats` puts these functions in their place.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
    StatisticsArgs, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;
use mct_common::floats::{Float, comparable};
use mct_guard_core::hooks::Hook;

pub const HOOKS: &[Hook] = &[Hook::Aggregates(|| FUNCTIONS.to_vec())];

static FUNCTIONS: LazyLock<[Arc<AggregateUDF>; 2]> = LazyLock::new(|| {
    [
        Extreme::function("mct_float_min", min_udaf(), Ordering::Less),
        Extreme::function("mct_float_max", max_udaf(), Ordering::Greater),
    ]
});

/// Our function, if this is DataFusion's MIN or MAX of a float.
pub(crate) fn in_place_of(
    function: &AggregateUDF,
    argument: &DataType,
) -> Option<Arc<AggregateUDF>> {
    if !matches!(argument, DataType::Float32 | DataType::Float64) {
        return None;
    }
    let stands_for = |ours: &&Arc<AggregateUDF>| {
        let extreme = ours.inner().downcast_ref::<Extreme>();
        extreme.is_some_and(|extreme| *extreme.stock == *function)
    };
    FUNCTIONS.iter().find(stands_for).cloned()
}

/// MIN or MAX, in an order in which NaN is the greatest value.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    name: &'static str,
    stock: Arc<AggregateUDF>,
    /// How a new value compares with the one that it replaces.
    wins: Ordering,
    signature: Signature,
}

impl Extreme {
    fn function(name: &'static str, stock: Arc<AggregateUDF>, wins: Ordering) -> Arc<AggregateUDF> {
        let floats = vec![DataType::Float32, DataType::Float64];
        let signature = Signature::uniform(1, floats, Volatility::Immutable);
        Arc::new(AggregateUDF::from(Self {
            name,
            stock,
            wins,
            signature,
        }))
    }

    /// Each group starts from the value that any other beats.
    fn of_groups<T: ArrowPrimitiveType<Native: Float> + Send>(
        &self,
        least: T::Native,
        greatest: T::Native,
    ) -> Box<dyn GroupsAccumulator> {
        let wins = self.wins;
        let keep_best = move |best: &mut T::Native, value: T::Native| {
            if value.comparable().compare(*best) == wins {
                *best = value.comparable();
            }
        };
        let start = if wins == Ordering::Greater {
            least
        } else {
            greatest
        };
        Box::new(
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep_best)
                .with_starting_value(start),
        )
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.inner().return_type(types)
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OfComparable(self.stock.accumulator(args)?)))
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OfComparable(
            self.stock.create_sliding_accumulator(args)?,
        )))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match args.return_type() {
            DataType::Float32 => self.of_groups::<Float32Type>(f32::NEG_INFINITY, f32::NAN),
            _ => self.of_groups::<Float64Type>(f64::NEG_INFINITY, f64::NAN),
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.stock.order_sensitivity()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn value_from_stats(&self, args: &StatisticsArgs<'_>) -> Option<ScalarValue> {
        self.stock.value_from_stats(args)
    }
}

/// DataFusion's accumulator, given comparable values.
#[derive(Debug)]
struct OfComparable(Box<dyn Accumulator>);

impl Accumulator for OfComparable {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&[comparable(&values[0])?])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&[comparable(&values[0])?])
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
