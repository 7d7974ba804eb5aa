//! Shared CTEs, and guards on DataFusion's wrong rewrites. It works over any `TableProvider`.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod cte;
pub mod guards;
pub mod query;
pub mod tables;
