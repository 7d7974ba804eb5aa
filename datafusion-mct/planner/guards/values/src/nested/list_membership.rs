//! DataFusion's `array_has` and its kin lose track of NULLs.
//!
//! `array_has` of a written list becomes IN, which a NULL element makes NULL. `array_has_any` and
//! `array_has_all` overlook NULL lists in a batch in which the second list is never filled.
//! They also take one NULL element for the equal of another, where DuckDB ignores both.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{filter, is_not_null, is_null, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};
use mct_guard_core::hooks::Hook;
use mct_guard_core::scalar_patch::{ScalarPatch, of_arrays, patched};

pub const HOOKS: &[Hook] = &[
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
    fn invoke(&self, stock: &ScalarUDF, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = args.args.clone();
        if let [_, sought] = &mut args.args[..] {
            *sought = of_arrays(std::slice::from_ref(sought), |arrays| {
                Ok(match arrays[0].data_type() {
                    DataType::List(_) => without_nulls(arrays[0].as_list::<i32>())?,
                    DataType::LargeList(_) => without_nulls(arrays[0].as_list::<i64>())?,
                    _ => Arc::clone(&arrays[0]),
                })
            })?;
        }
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

/// The same lists, less their NULL elements.
fn without_nulls<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> Result<ArrayRef> {
    if lists.values().logical_null_count() == 0 {
        return Ok(Arc::new(lists.clone()));
    }
    let (field, offsets, elements, nulls) = lists.clone().into_parts();
    let is_kept = is_not_null(&elements)?;
    let kept_in = |start: O, end: O| {
        let length = (end - start).as_usize();
        is_kept
            .values()
            .slice(start.as_usize(), length)
            .count_set_bits()
    };
    let lengths = offsets
        .windows(2)
        .map(|bounds| kept_in(bounds[0], bounds[1]));
    // A slice of lists keeps the elements of those before it.
    let skipped = kept_in(O::zero(), offsets[0]);
    let kept = filter(&elements, &is_kept)?;
    Ok(Arc::new(GenericListArray::<O>::try_new(
        field,
        OffsetBuffer::from_lengths(lengths),
        kept.slice(skipped, kept.len() - skipped),
        nulls,
    )?))
}
