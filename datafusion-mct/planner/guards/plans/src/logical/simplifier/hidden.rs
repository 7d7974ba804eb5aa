//! A function that stands in for an expression. No rule knows it, but all still see its operands.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Hidden {
    /// The expression, with NULLs in place of its operands.
    shell: Expr,
    field: FieldRef,
    signature: Signature,
}

pub(super) fn hide(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let (_, field) = expr.to_field(schema)?;
    let mut operands = Vec::new();
    let shell = expr.map_children(|operand| {
        operands.push(operand);
        Ok(Transformed::yes(Expr::default()))
    })?;
    let hidden = Hidden {
        shell: shell.data,
        field,
        signature: Signature::variadic_any(Volatility::Immutable),
    };
    Ok(ScalarUDF::from(hidden).call(operands))
}

/// The expression that a call stands for, with the call's operands.
pub(super) fn reveal(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = expr else {
        return Ok(Transformed::no(expr));
    };
    let Some(hidden) = call.func.inner().downcast_ref::<Hidden>() else {
        return Ok(Transformed::no(Expr::ScalarFunction(call)));
    };
    let mut operands = call.args.into_iter();
    let next_operand = |_| Ok(Transformed::yes(operands.next().unwrap_or_default()));
    hidden.shell.clone().map_children(next_operand)
}

impl ScalarUDFImpl for Hidden {
    fn name(&self) -> &str {
        "mct_hidden"
    }

    /// A name that changed would need an alias.
    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.field.name().clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    /// The simplifier leaves alone a constant that fails.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("a hidden expression has no value")
    }
}
