//! Guards on DataFusion's parser and SQL planner.

pub mod cast_keys;
pub mod distinct_from;
pub mod named_windows;
pub mod selected_unnest;
pub mod sort_names;
pub mod unnest_aliases;
pub mod using;
