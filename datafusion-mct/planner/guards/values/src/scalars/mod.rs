//! Guards on casts, comparisons, and functions of any type or of text.

pub mod cast_comparisons;
pub mod casts;
pub mod computed_lists;
pub mod failure;
pub mod match_positions;
pub mod null_defaults;
pub mod operands;
pub mod similar_to;
