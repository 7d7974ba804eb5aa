//! Guards on the plans that DataFusion makes or rewrites wrongly.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod logical;
pub mod physical;
pub mod sql;
