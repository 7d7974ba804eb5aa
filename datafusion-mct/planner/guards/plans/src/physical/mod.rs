//! Guards on the physical optimizer's rules, and operators.

pub(crate) mod barrier;
pub mod constants;
pub mod false_orders;
pub mod limited_distinct;
pub mod limits;
pub mod merge_joins;
pub mod moved_keys;
pub mod namesakes;
pub mod nested_top_k;
pub mod sort_keys;
pub mod statistics;
pub mod window_limits;
