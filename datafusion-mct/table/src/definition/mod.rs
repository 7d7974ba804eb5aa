//! A table as plain data: its columns and properties, and what those mean for its cache.

mod cache_options;
mod table;

pub use cache_options::{CacheOptions, Schedule};
pub use table::TableDefinition;
