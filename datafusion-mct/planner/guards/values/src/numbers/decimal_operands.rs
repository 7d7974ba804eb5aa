//! DataFusion turns a DOUBLE that meets a decimal into a decimal with binary noise, so a stored
//! 129.99 would not equal `129.99`. This is part of the guard in `operands`.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

/// The decimal type that DataFusion gives a DOUBLE.
const DOUBLE_PRECISION: u8 = 30;
const DOUBLE_SCALE: i8 = 15;

/// A number as the narrowest decimal that holds it.
#[derive(Clone, Copy, PartialEq)]
pub struct Decimal {
    /// The number without its point.
    pub digits: i128,
    pub precision: u8,
    pub scale: i8,
}

impl Decimal {
    /// `None` if the number has an exponent, or too many digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
        if precision > DECIMAL128_MAX_PRECISION.into() {
            return None;
        }
        Some(Self {
            digits: format!("{whole}{fraction}").parse().ok()?,
            precision: precision as u8,
            scale: fraction.len() as i8,
        })
    }

    /// The number that a DOUBLE literal was written as.
    fn of_literal(operand: &Expr) -> Option<Self> {
        match operand {
            Expr::Literal(ScalarValue::Float64(Some(double)), _) => {
                Self::parse(&double.to_string())
            }
            _ => None,
        }
    }

    /// The same number in a wider type. `None` if it doesn't fit.
    fn widened(self, precision: u8, scale: i8) -> Option<Self> {
        let whole_digits = self.precision as i8 - self.scale;
        if self.scale > scale || whole_digits > precision as i8 - scale {
            return None;
        }
        let digits = self.digits * 10_i128.pow((scale - self.scale) as u32);
        Some(Self {
            digits,
            precision,
            scale,
        })
    }

    fn literal(self) -> Expr {
        lit(ScalarValue::Decimal128(
            Some(self.digits),
            self.precision,
            self.scale,
        ))
    }
}

fn is_decimal(operand: &Expr, schema: &DFSchema) -> bool {
    operand
        .get_type(schema)
        .is_ok_and(|found| found.is_decimal())
}

/// Literals that are compared with a decimal become decimals. Beside any other float, decimals
/// become floats. Returns whether any changed.
pub(crate) fn compare_exactly(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    let mut has_float = false;
    // Of the floats that are no literals.
    let mut widest: Option<DataType> = None;
    for operand in operands.iter() {
        if let Ok(found) = operand.get_type(schema)
            && found.is_floating()
        {
            has_float = true;
            if Decimal::of_literal(operand).is_none() {
                widest = widest.max(Some(found));
            }
        }
    }
    if !has_float || !operands.iter().any(|operand| is_decimal(operand, schema)) {
        return false;
    }
    for operand in operands {
        if let Some(float) = &widest {
            if is_decimal(operand, schema) {
                **operand = cast(std::mem::take(operand), float.clone());
            }
        } else if let Some(decimal) = Decimal::of_literal(operand) {
            **operand = decimal.literal();
        }
    }
    true
}

/// Among results of which one is a decimal, literals get the type that DataFusion would give them,
/// but without the noise. Returns whether any changed.
pub(crate) fn choose_exactly(operands: &mut [&mut Expr], schema: &DFSchema) -> bool {
    if !operands.iter().any(|operand| is_decimal(operand, schema)) {
        return false;
    }
    let mut changed = false;
    for operand in operands {
        if let Some(decimal) = Decimal::of_literal(operand)
            && let Some(widened) = decimal.widened(DOUBLE_PRECISION, DOUBLE_SCALE)
        {
            **operand = widened.literal();
            changed = true;
        }
    }
    changed
}
