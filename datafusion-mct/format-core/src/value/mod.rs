//! One set of rules for turning a value, from any format, into a column's declared type.
//!
//! Text goes through a [`ColumnBuilder`], and a file's own arrays through [`conform()`]. Either
//! refuses a value that would change, unless the table's [`ValueRules`] ask for NULL instead.
//! [`Spelling`] turns values back into text.

mod arrow_scalars;
pub mod arrow_types;
mod bad_value;
mod builder;
pub mod calendar;
mod conform;
mod conform_scalar;
mod nested;
pub(crate) mod parse;
pub(crate) mod parse_time;
mod rules;
mod spelling;
mod values;

pub use bad_value::BadValue;
pub use builder::{ColumnBuilder, Parts};
pub use conform::conform;
pub use nested::{list_array, map_array};
pub use parse::without_padding;
pub use rules::ValueRules;
pub use spelling::Spelling;
