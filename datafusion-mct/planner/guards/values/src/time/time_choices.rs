//! Where `coalesce`, `greatest` or `least` has a timestamp and a date, DataFusion makes both
//! nanoseconds, which end in 2262.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::functions::core::greatest::GreatestFunc;
use datafusion::functions::core::least::LeastFunc;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};
use mct_guard_core::hooks::Hook;

use super::time_operands::is_coarse_timestamp;

pub const HOOKS: &[Hook] = &[Hook::ReplaceFunctions {
    names: &["coalesce", "greatest", "least"],
    replace,
}];

fn replace(function: &Arc<ScalarUDF>) -> Option<ScalarUDF> {
    let inner = function.inner();
    let is_stock =
        inner.is::<CoalesceFunc>() || inner.is::<GreatestFunc>() || inner.is::<LeastFunc>();
    is_stock.then(|| Choice(Arc::clone(function)).into())
}

/// DataFusion's function, but for the type of its arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Choice(Arc<ScalarUDF>);

/// The types, with that of the first timestamp in place of each date or text.
pub(crate) fn sharing_unit(types: &[DataType]) -> Vec<DataType> {
    let mut shared = types.to_vec();
    if let Some(timestamp) = types.iter().find(|given| is_coarse_timestamp(given)) {
        for given in &mut shared {
            if given.is_string() || *given == DataType::Date32 {
                *given = timestamp.clone();
            }
        }
    }
    shared
}

impl ScalarUDFImpl for Choice {
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(&sharing_unit(types))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn short_circuits(&self) -> bool {
        self.0.short_circuits()
    }

    fn conditional_arguments<'a>(
        &self,
        args: &'a [Expr],
    ) -> Option<(Vec<&'a Expr>, Vec<&'a Expr>)> {
        self.0.conditional_arguments(args)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.0.simplify(args, context)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(args)
    }
}
