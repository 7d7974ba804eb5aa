//! A function of arrays, given as a few plain Rust functions.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast_with_options;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use crate::scalar_patch::of_arrays;

/// Gives the result's type for those of the arguments, or refuses them.
type Returns = fn(&[DataType]) -> Result<DataType>;
/// Is given arguments of one length, and the result's type.
type Run = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;
/// Is given the first argument's type, the second argument and a result. Gives the values of the
/// first argument that have this result, if all below them have less and all above them more.
type Preimage = fn(&DataType, &ScalarValue, &ScalarValue) -> Option<Range<ScalarValue>>;

/// Two are equal if their names are.
#[derive(Debug)]
pub struct Kernel {
    name: &'static str,
    signature: Signature,
    returns: Returns,
    run: Run,
    makes_nulls: bool,
    preimage: Option<Preimage>,
    operator: Option<&'static str>,
}

impl Kernel {
    pub fn new(name: &'static str, arguments: usize, returns: Returns, run: Run) -> Self {
        Self {
            name,
            signature: Signature::any(arguments, Volatility::Immutable),
            returns,
            run,
            makes_nulls: false,
            preimage: None,
            operator: None,
        }
    }

    /// Its result can be NULL where no argument is.
    pub fn making_nulls(mut self) -> Self {
        self.makes_nulls = true;
        self
    }

    /// A comparison of its result with a constant becomes one of its first argument, which prunes.
    pub fn with_preimage(mut self, preimage: Preimage) -> Self {
        self.preimage = Some(preimage);
        self
    }

    /// It stands for an operator on its arguments, and its column is named so.
    pub fn written_as(mut self, operator: &'static str) -> Self {
        self.operator = Some(operator);
        self
    }

    pub fn build(self) -> Arc<ScalarUDF> {
        Arc::new(self.into())
    }
}

/// The result has the type of the first argument.
pub fn like_first(types: &[DataType]) -> Result<DataType> {
    Ok(types[0].clone())
}

/// The result has the type of the last argument, which is an [`example`].
pub fn like_last(types: &[DataType]) -> Result<DataType> {
    Ok(types[types.len() - 1].clone())
}

/// An argument that only gives a type. A NULL would make the result nullable.
pub fn example(data_type: &DataType) -> Result<Expr> {
    ScalarValue::new_zero(data_type).map(lit)
}

/// A cast that fails on a value that doesn't fit.
pub fn strict_cast(values: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, target, &DEFAULT_CAST_OPTIONS)?)
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let names: Vec<_> = args
            .iter()
            .map(|arg| arg.schema_name().to_string())
            .collect();
        Ok(match self.operator {
            Some(operator) if names.len() == 1 => format!("({operator} {})", names[0]),
            Some(operator) => format!("({})", names.join(&format!(" {operator} "))),
            None => format!("{}({})", self.name, names.join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        (self.returns)(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let fields = args.arg_fields.iter();
        let types: Vec<_> = fields.clone().map(|arg| arg.data_type().clone()).collect();
        let is_nullable = self.makes_nulls || fields.clone().any(|arg| arg.is_nullable());
        let field = Field::new(self.name, self.return_type(&types)?, is_nullable);
        Ok(Arc::new(field))
    }

    /// The default bounds have no type, and DataFusion fails to compare them.
    fn evaluate_bounds(&self, inputs: &[&Interval]) -> Result<Interval> {
        let types: Vec<_> = inputs.iter().map(|input| input.data_type()).collect();
        Interval::make_unbounded(&self.return_type(&types)?)
    }

    fn preimage(
        &self,
        args: &[Expr],
        result: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        if let (Some(preimage), [value, Expr::Literal(second, _)]) = (self.preimage, args)
            && let Some(result) = result.as_literal()
            && !value.is_volatile()
            && let Some(range) = preimage(&context.get_data_type(value)?, second, result)
        {
            return Ok(PreimageResult::Range {
                expr: value.clone(),
                interval: Box::new(Interval::try_new(range.start, range.end)?),
            });
        }
        Ok(PreimageResult::None)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        of_arrays(&args.args, |arrays| (self.run)(arrays, args.return_type()))
    }
}
