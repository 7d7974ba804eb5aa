//! DataFusion's `nvl`, which is also `ifnull`, turns decimals into floats, and dates, times and
//! lists into strings. Its `nvl2` brings the results to the type of the value that it only tests.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::binary::type_union_coercion;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ScalarUDF, Signature, Volatility};
use mct_guard_core::hooks::Hook;
use mct_guard_core::scalar_patch::{ScalarPatch, patched};

use crate::time::time_choices::sharing_unit;

pub const HOOKS: &[Hook] = &[
    Hook::ReplaceFunctions {
        names: &["nvl"],
        replace: |function| patched(&TypedAsCoalesce, function),
    },
    Hook::ReplaceFunctions {
        names: &["nvl2"],
        replace: |function| patched(&TypedByResults, function),
    },
];

#[derive(Debug)]
struct TypedAsCoalesce;

impl ScalarPatch for TypedAsCoalesce {
    fn signature(&self, _: &ScalarUDF) -> Signature {
        Signature::user_defined(Volatility::Immutable)
    }

    fn coerce_types(&self, stock: &ScalarUDF, types: &[DataType]) -> Result<Vec<DataType>> {
        let [value, default] = take_function_args(stock.name(), types)?;
        // Beside a string the result stays a string, so that `nvl(day, 'never')` works.
        if !value.is_string()
            && !default.is_string()
            && let Ok(common) = coalesce().coerce_types(&sharing_unit(types))
        {
            return Ok(common);
        }
        let fields = [value, default].map(|of| Arc::new(Field::new("", of.clone(), true)));
        let coerced = fields_with_udf(&fields, stock)?;
        Ok(coerced.iter().map(|of| of.data_type().clone()).collect())
    }
}

#[derive(Debug)]
struct TypedByResults;

impl ScalarPatch for TypedByResults {
    fn coerce_types(&self, stock: &ScalarUDF, types: &[DataType]) -> Result<Vec<DataType>> {
        let [tested, present, absent] = take_function_args(stock.name(), types)?;
        match type_union_coercion(present, absent) {
            Some(result) => Ok(vec![tested.clone(), result.clone(), result]),
            None => plan_err!("the results of nvl2, {present} and {absent}, have no common type"),
        }
    }
}
