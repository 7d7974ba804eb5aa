//! One set of rules for turning a value, from any format, into a column's declared type.

mod arrow_scalars;
pub(super) mod arrow_types;
mod builder;
pub(super) mod calendar;
mod conform;
mod conform_scalar;
pub(super) mod parse;
mod spelling;

pub use builder::ColumnBuilder;
pub(super) use builder::{Misfit, Parts, list_array, map_array, without_padding};
pub use conform::conform;
pub use spelling::Spelling;
