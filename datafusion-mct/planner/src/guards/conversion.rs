//! A function that converts its first argument to the type of its last.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

type Convert = fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

#[derive(Debug)]
pub(super) struct Conversion {
    name: &'static str,
    signature: Signature,
    /// Whether a value may become NULL.
    is_lenient: bool,
    convert: Convert,
}

impl Conversion {
    pub fn strict(name: &'static str, convert: Convert) -> Arc<ScalarUDF> {
        Arc::new(Self::new(name, convert).into())
    }

    pub fn lenient(name: &'static str, convert: Convert) -> Arc<ScalarUDF> {
        Arc::new(
            Self {
                is_lenient: true,
                ..Self::new(name, convert)
            }
            .into(),
        )
    }

    fn new(name: &'static str, convert: Convert) -> Self {
        Self {
            name,
            signature: Signature::variadic_any(Volatility::Immutable),
            is_lenient: false,
            convert,
        }
    }
}

impl PartialEq for Conversion {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Conversion {}

impl Hash for Conversion {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        types
            .last()
            .cloned()
            .map_or_else(|| plan_err!("{} needs an argument", self.name), Ok)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types: Vec<_> = args
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let is_nullable = self.is_lenient
            || args
                .arg_fields
                .first()
                .is_none_or(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name,
            self.return_type(&types)?,
            is_nullable,
        )))
    }

    /// The default is of no type, which fails in a comparison, so DataFusion could not tell that rows are sorted by one.
    fn evaluate_bounds(&self, inputs: &[&Interval]) -> Result<Interval> {
        let types: Vec<_> = inputs.iter().map(|input| input.data_type()).collect();
        Interval::make_unbounded(&self.return_type(&types)?)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let convert = |values: &ArrayRef| (self.convert)(values, args.return_type());
        Ok(match &args.args[0] {
            ColumnarValue::Array(values) => convert(values)?.into(),
            ColumnarValue::Scalar(value) => {
                ScalarValue::try_from_array(&convert(&value.to_array()?)?, 0)?.into()
            }
        })
    }
}
