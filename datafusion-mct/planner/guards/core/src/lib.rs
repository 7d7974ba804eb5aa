//! What guards are made of: the points at which they act, walks over plans, and shapes of functions.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod accumulators;
pub mod aggregate_patch;
pub mod conversion;
pub mod hooks;
pub mod kernel;
pub mod scalar_patch;
pub mod syntax;
pub mod tables;
pub mod walk;
