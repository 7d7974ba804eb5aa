//! Guards on aggregates and window functions.

pub mod cast_arguments;
pub mod conflicting_orders;
pub mod distinct_aggregates;
pub mod filtered_arguments;
pub mod grouped_correlation;
pub mod indexed_aggregates;
pub mod inline_percentiles;
pub(crate) mod moments;
pub mod needless_order;
pub mod nested_extremes;
pub mod null_treatment;
pub mod percentiles;
pub mod reversed_aggregates;
pub mod running_extremes;
pub mod sliding_frames;
pub mod summed_twice;
pub mod window_encoding;
pub mod window_peers;
