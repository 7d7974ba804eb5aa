//! DataFusion's `array_has` and its kin lose track of NULLs.
//!
//! `array_has` of a written list becomes IN, which a NULL element makes NULL. `array_has_any` and
//! `array_has_all` overlook NULL lists in a batch in which the second list is never filled.

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};

use super::hooks::Hook;
use super::scalar_patch::{ScalarPatch, patched};

pub(super) const HOOKS: &[Hook] = &[
    Hook::ReplaceFunctions {
        names: &["array_has"],
        replace: |function| patched(&InListWithoutNulls, function),
    },
    Hook::ReplaceFunctions {
        names: &["array_has_any", "array_has_all"],
        replace: |function| patched(&NullForNullList, function),
    },
];

#[derive(Debug)]
struct InListWithoutNulls;

impl ScalarPatch for InListWithoutNulls {
    fn simplify(
        &self,
        stock: &ScalarUDF,
        args: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let simplified = stock.simplify(args.clone(), context)?;
        if let ExprSimplifyResult::Simplified(Expr::InList(test)) = &simplified {
            let may_be_null = |element: &Expr| context.nullable(element).unwrap_or(true);
            // IN of no elements is false even for NULL.
            if test.list.is_empty() || test.list.iter().any(may_be_null) {
                return Ok(ExprSimplifyResult::Original(args));
            }
        }
        Ok(simplified)
    }
}

#[derive(Debug)]
struct NullForNullList;

impl ScalarPatch for NullForNullList {
    fn invoke(&self, stock: &ScalarUDF, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = args.args.clone();
        let mut result = stock.invoke_with_args(args)?;
        for list in lists {
            match list {
                ColumnarValue::Scalar(list) if list.is_null() => {
                    return Ok(ScalarValue::Boolean(None).into());
                }
                ColumnarValue::Array(list) if list.logical_null_count() > 0 => {
                    result = nullif(&result.into_array(list.len())?, &is_null(&list)?)?.into();
                }
                _ => {}
            }
        }
        Ok(result)
    }
}
