//! A table as plain data: its columns and properties, and what those mean for its cache.

mod arrow_traits;
mod cache_options;
mod sort_order;
mod table;

pub use arrow_traits::{ArrowTraits, KeyConstraint};
pub use cache_options::{CacheOptions, Schedule, position_of, with_bounds};
pub use sort_order::{parse_sort_order, sort_keys};
pub use table::TableDefinition;
