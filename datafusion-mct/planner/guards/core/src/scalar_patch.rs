//! One of DataFusion's scalar functions, with a part of it replaced. Several guards share this
//! shape. It keeps its name, and is installed by `Hook::ReplaceFunctions`.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};

static STOCK: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);

/// What differs from DataFusion's function, which each method is given.
pub trait ScalarPatch: Debug + Send + Sync {
    fn signature(&self, stock: &ScalarUDF) -> Signature {
        stock.signature().clone()
    }

    fn coerce_types(&self, stock: &ScalarUDF, types: &[DataType]) -> Result<Vec<DataType>> {
        stock.coerce_types(types)
    }

    fn return_field(&self, stock: &ScalarUDF, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        stock.return_field_from_args(args)
    }

    fn preimage(
        &self,
        stock: &ScalarUDF,
        args: &[Expr],
        result: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        stock.preimage(args, result, context)
    }

    fn simplify(
        &self,
        stock: &ScalarUDF,
        args: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        stock.simplify(args, context)
    }

    fn invoke(&self, stock: &ScalarUDF, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        stock.invoke_with_args(args)
    }
}

/// The function with the patch, if it is DataFusion's own.
pub fn patched(patch: &'static dyn ScalarPatch, function: &Arc<ScalarUDF>) -> Option<ScalarUDF> {
    STOCK.contains(function).then(|| {
        ScalarUDF::from(Patched {
            signature: patch.signature(function),
            stock: Arc::clone(function),
            patch,
        })
    })
}

pub fn is_patched(function: &ScalarUDF) -> bool {
    function.inner().is::<Patched>()
}

/// Computes a function of arrays of one length. If all arguments are scalars, so is the result.
pub fn of_arrays(
    args: &[ColumnarValue],
    compute: impl FnOnce(&[ArrayRef]) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let result = compute(&ColumnarValue::values_to_arrays(args)?)?;
    let is_scalar = |arg: &ColumnarValue| matches!(arg, ColumnarValue::Scalar(_));
    if args.iter().all(is_scalar) {
        return Ok(ScalarValue::try_from_array(&result, 0)?.into());
    }
    Ok(result.into())
}

/// A function has one patch at most, so two are equal if DataFusion's functions are.
#[derive(Debug)]
struct Patched {
    signature: Signature,
    stock: Arc<ScalarUDF>,
    patch: &'static dyn ScalarPatch,
}

impl PartialEq for Patched {
    fn eq(&self, other: &Self) -> bool {
        self.stock == other.stock
    }
}

impl Eq for Patched {}

impl Hash for Patched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.stock.hash(state);
    }
}

impl ScalarUDFImpl for Patched {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.patch.coerce_types(&self.stock, types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.patch.return_field(&self.stock, args)
    }

    fn is_strict(&self) -> bool {
        self.stock.inner().is_strict()
    }

    fn preimage(
        &self,
        args: &[Expr],
        result: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        self.patch.preimage(&self.stock, args, result, context)
    }

    fn evaluate_bounds(&self, inputs: &[&Interval]) -> Result<Interval> {
        self.stock.evaluate_bounds(inputs)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.stock.output_ordering(inputs)
    }

    fn short_circuits(&self) -> bool {
        self.stock.short_circuits()
    }

    fn conditional_arguments<'a>(
        &self,
        args: &'a [Expr],
    ) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.stock.conditional_arguments(args)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.patch.simplify(&self.stock, args, context)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.patch.invoke(&self.stock, args)
    }
}
