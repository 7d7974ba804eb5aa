//! Guards on integers, decimals and floats.

pub mod bitwise_not;
pub mod decimal_operands;
pub mod float_extremes;
pub mod floats;
pub mod logarithms;
pub mod negation;
pub mod overflow;
pub mod rounded_decimals;
pub mod unsigned_counts;
