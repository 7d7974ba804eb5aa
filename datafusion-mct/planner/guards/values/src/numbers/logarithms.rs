//! DataFusion cancels `log` against `power`, and against its own base, even where the logarithm has
//! no value: `power(2, log(2, x))` would be `x` for a negative `x`.

use datafusion::common::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, ScalarUDF};
use mct_guard_core::hooks::Hook;
use mct_guard_core::scalar_patch::{ScalarPatch, patched};

// `power` looks for DataFusion's own `log`, so it needs no patch.
pub const HOOKS: &[Hook] = &[Hook::ReplaceFunctions {
    names: &["log"],
    replace: |function| patched(&NeverCancelled, function),
}];

#[derive(Debug)]
struct NeverCancelled;

impl ScalarPatch for NeverCancelled {
    fn simplify(
        &self,
        stock: &ScalarUDF,
        args: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let is_untyped = |arg: &Expr| context.get_data_type(arg).is_ok_and(|of| of.is_null());
        if args.iter().any(is_untyped) {
            return stock.simplify(args, context);
        }
        Ok(ExprSimplifyResult::Original(args))
    }
}
