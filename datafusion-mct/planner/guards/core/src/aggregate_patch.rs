//! One of DataFusion's aggregates, with a part of it replaced. Several guards share this shape.
//!
//! It has a name of its own, by which workers find it. Guards put it into a plan once that is
//! optimized, so the optimizer still sees DataFusion's function.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, GroupsAccumulator, ReversedUDAF, Signature,
    SortExpr, WindowFunctionDefinition,
};

use crate::accumulators::Recomputed;

static STOCK: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(all_default_aggregate_functions);

/// What differs from DataFusion's aggregate, which each method is given.
pub trait AggregatePatch: Debug + Send + Sync {
    /// With the label `sliding`, `sum` becomes `mct_sliding_sum`.
    fn label(&self) -> &'static str;

    /// The names of the aggregates that it is for.
    fn names(&self) -> &'static [&'static str];

    fn signature(&self, stock: &AggregateUDF) -> Signature {
        stock.signature().clone()
    }

    fn accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        stock.accumulator(args)
    }

    /// The accumulator for a window's frame that rows also leave. Without one, each frame is
    /// aggregated anew.
    fn sliding_accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Option<Box<dyn Accumulator>>> {
        let accumulator = self.accumulator(stock, args)?;
        Ok(accumulator.supports_retract_batch().then_some(accumulator))
    }

    fn state_fields(
        &self,
        stock: &AggregateUDF,
        args: StateFieldsArgs<'_>,
    ) -> Result<Vec<FieldRef>> {
        stock.state_fields(args)
    }

    fn order_sensitivity(&self, stock: &AggregateUDF) -> AggregateOrderSensitivity {
        stock.order_sensitivity()
    }

    /// If not, each group gets an accumulator of its own.
    fn has_groups_accumulator(&self, stock: &AggregateUDF, args: AccumulatorArgs<'_>) -> bool {
        stock.groups_accumulator_supported(args)
    }

    fn groups_accumulator(
        &self,
        stock: &AggregateUDF,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        stock.create_groups_accumulator(args)
    }
}

/// Whether it is DataFusion's own aggregate of one of these names.
pub fn is_stock(function: &Arc<AggregateUDF>, names: &[&str]) -> bool {
    names.contains(&function.name()) && STOCK.contains(function)
}

/// Whether one of DataFusion's aggregates has this name or alias.
pub(crate) fn is_aggregate_name(name: &str) -> bool {
    let has_name = |stock: &Arc<AggregateUDF>| {
        stock.name() == name || stock.aliases().iter().any(|alias| alias == name)
    };
    STOCK.iter().any(has_name)
}

/// Every function that a patch can put into a plan.
pub fn functions_of(patch: &'static dyn AggregatePatch) -> Vec<Arc<AggregateUDF>> {
    STOCK
        .iter()
        .filter(|stock| patch.names().contains(&stock.name()))
        .map(|stock| Patched::function(patch, stock))
        .collect()
}

/// Patches a function, if it is one that the patch is for. Returns whether it was.
pub fn apply(patch: &'static dyn AggregatePatch, function: &mut Arc<AggregateUDF>) -> bool {
    let is_meant = is_stock(function, patch.names());
    if is_meant {
        *function = Patched::function(patch, function);
    }
    is_meant
}

/// The parts of an aggregate's call, over a window or not.
pub struct Call<'a> {
    pub function: &'a mut Arc<AggregateUDF>,
    pub args: &'a mut Vec<Expr>,
    pub filter: &'a mut Option<Box<Expr>>,
    /// Its own ORDER BY. A call over a window has none.
    pub order_by: &'a mut [SortExpr],
    pub is_distinct: bool,
    pub is_over_window: bool,
}

pub fn aggregate_call(expr: &mut Expr) -> Option<Call<'_>> {
    match expr {
        Expr::AggregateFunction(call) => Some(Call {
            function: &mut call.func,
            args: &mut call.params.args,
            filter: &mut call.params.filter,
            order_by: &mut call.params.order_by,
            is_distinct: call.params.distinct,
            is_over_window: false,
        }),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some(Call {
                function,
                args: &mut call.params.args,
                filter: &mut call.params.filter,
                order_by: &mut [],
                is_distinct: call.params.distinct,
                is_over_window: true,
            }),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}

/// Patches an expression, if it calls an aggregate that the patch is for and passes a test.
pub fn apply_if(
    patch: &'static dyn AggregatePatch,
    mut expr: Expr,
    test: impl FnOnce(&Call<'_>) -> bool,
) -> Result<Transformed<Expr>> {
    let changed = aggregate_call(&mut expr).is_some_and(|call| {
        patch.names().contains(&call.function.name()) && test(&call) && apply(patch, call.function)
    });
    Ok(Transformed::new_transformed(expr, changed))
}

/// Two are equal if their names are. Its results are never taken to be sorted.
#[derive(Debug, Clone)]
struct Patched {
    name: String,
    signature: Signature,
    stock: Arc<AggregateUDF>,
    patch: &'static dyn AggregatePatch,
}

impl Patched {
    fn function(
        patch: &'static dyn AggregatePatch,
        stock: &Arc<AggregateUDF>,
    ) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self {
            name: format!("mct_{}_{}", patch.label(), stock.name()),
            signature: patch.signature(stock),
            stock: Arc::clone(stock),
            patch,
        }))
    }
}

impl PartialEq for Patched {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Patched {}

impl Hash for Patched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for Patched {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.stock.return_field(args)
    }

    fn is_nullable(&self) -> bool {
        self.stock.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.stock.default_value(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.patch.state_fields(&self.stock, args)
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        self.patch.accumulator(&self.stock, args)
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let sliding = self.patch.sliding_accumulator(&self.stock, args.clone())?;
        Ok(sliding.unwrap_or_else(|| Box::new(Recomputed::new(self.clone(), &args))))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs<'_>) -> bool {
        self.patch.has_groups_accumulator(&self.stock, args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.patch.groups_accumulator(&self.stock, args)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.patch.order_sensitivity(&self.stock)
    }

    /// It takes no advantage of rows that are sorted already.
    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    /// It is never turned into another function, which would lack the patch.
    fn reverse_expr(&self) -> ReversedUDAF {
        match self.stock.reverse_udf() {
            ReversedUDAF::Identical => ReversedUDAF::Identical,
            _ => ReversedUDAF::NotSupported,
        }
    }
}
