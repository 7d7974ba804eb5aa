//! DataFusion gives a rounded decimal the wrong type.
//!
//! - The type of `round` depends on whether its places are a literal, which changes as the plan is
//!   made. The operators above it were then planned for another type.
//! - `ceil` and `floor` have no room for a carry, so they fail for 9.5 in a DECIMAL(2, 1).

use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::cast as cast_array;
use datafusion::arrow::datatypes::{
    DECIMAL32_MAX_PRECISION, DECIMAL64_MAX_PRECISION, DECIMAL128_MAX_PRECISION,
    DECIMAL256_MAX_PRECISION, DataType, FieldRef,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, cast, lit,
};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::scalar_patch::{ScalarPatch, patched};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Written, keep_literal_places),
    Hook::Expression(ExprStage::Coerced, keep_planned_type),
    Hook::Functions(|| vec![Arc::clone(&AS_PLANNED)]),
    Hook::ReplaceFunctions {
        names: &["ceil", "floor"],
        replace: |function| patched(&WithCarry, function),
    },
];

/// `mct_as_planned(value, NULL of a type)`. The optimizer might remove a plain CAST.
static AS_PLANNED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_as_planned", CastKind::Strict, |values, target| {
        Ok(cast_array(values, target)?)
    })
});

fn places_of_round(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "round" => call.args.get_mut(1),
        _ => None,
    }
}

/// Coercion would put a CAST around a literal that is no INT.
fn keep_literal_places(mut expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some(Expr::Literal(places, _)) = places_of_round(&mut expr)
        && matches!(places, ScalarValue::Int64(_) | ScalarValue::Null)
        && let Ok(narrow) = places.cast_to(&DataType::Int32)
    {
        *places = narrow;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// Places that are no literal yet may be folded into one.
fn keep_planned_type(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    // In a plan that is analyzed again, the call has just been wrapped a second time.
    if let Expr::ScalarFunction(outer) = &mut expr
        && outer.name() == AS_PLANNED.name()
        && let Some(Expr::ScalarFunction(inner)) = outer.args.first_mut()
        && inner.name() == AS_PLANNED.name()
    {
        outer.args[0] = inner.args.swap_remove(0);
        return Ok(Transformed::yes(expr));
    }
    if places_of_round(&mut expr).is_some_and(|places| places.as_literal().is_none())
        && let Ok(planned) = expr.get_type(context.schema)
        && planned.is_decimal()
    {
        let example = lit(ScalarValue::try_from(planned)?);
        return Ok(Transformed::yes(AS_PLANNED.call(vec![expr, example])));
    }
    Ok(Transformed::no(expr))
}

/// A decimal with a fraction gets one more digit, if there is one to be had.
fn with_carry(data_type: &DataType) -> DataType {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match *data_type {
        Decimal32(digits @ ..DECIMAL32_MAX_PRECISION, scale @ 1..) => Decimal32(digits + 1, scale),
        Decimal64(digits @ ..DECIMAL64_MAX_PRECISION, scale @ 1..) => Decimal64(digits + 1, scale),
        Decimal128(digits @ ..DECIMAL128_MAX_PRECISION, scale @ 1..) => {
            Decimal128(digits + 1, scale)
        }
        Decimal256(digits @ ..DECIMAL256_MAX_PRECISION, scale @ 1..) => {
            Decimal256(digits + 1, scale)
        }
        _ => data_type.clone(),
    }
}

#[derive(Debug)]
struct WithCarry;

impl ScalarPatch for WithCarry {
    fn return_field(&self, stock: &ScalarUDF, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let field = Arc::unwrap_or_clone(stock.return_field_from_args(args)?);
        let data_type = with_carry(field.data_type());
        Ok(Arc::new(field.with_data_type(data_type)))
    }

    /// The bounds have the type of the result, so the operand must be cast to meet them.
    fn preimage(
        &self,
        stock: &ScalarUDF,
        args: &[Expr],
        result: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        if let [operand] = args
            && let narrow = context.get_data_type(operand)?
            && narrow.is_decimal()
        {
            let widened = cast(operand.clone(), with_carry(&narrow));
            return stock.preimage(&[widened], result, context);
        }
        stock.preimage(args, result, context)
    }

    fn invoke(&self, stock: &ScalarUDF, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if args.return_type().is_decimal() {
            args.args[0] = args.args[0].cast_to(args.return_type(), None)?;
        }
        stock.invoke_with_args(args)
    }
}
