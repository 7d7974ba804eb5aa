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

/// What becomes of a value that can't be converted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CastKind {
    /// It is an error, as in CAST.
    Strict,
    /// It becomes NULL, as in TRY_CAST.
    Lenient,
}

/// The shape that most of the guards' functions share. Two are equal if their names are.
#[derive(Debug)]
pub struct Conversion {
    name: &'static str,
    signature: Signature,
    kind: CastKind,
    convert: Convert,
}

impl Conversion {
    pub fn function(name: &'static str, kind: CastKind, convert: Convert) -> Arc<ScalarUDF> {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(ScalarUDF::from(Self {
            name,
            signature,
            kind,
            convert,
        }))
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
        match types.last() {
            Some(last) => Ok(last.clone()),
            None => plan_err!("{} needs an argument", self.name),
        }
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types: Vec<_> = args
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let is_nullable = self.kind == CastKind::Lenient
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

    /// The default bounds have no type, so comparing them fails. DataFusion could then not tell
    /// that rows are sorted by a key which calls this function.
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
