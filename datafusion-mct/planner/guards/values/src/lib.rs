//! Guards on the values that DataFusion's operators and functions get wrong.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod aggregates;
pub mod nested;
pub mod numbers;
pub mod scalars;
pub mod time;
