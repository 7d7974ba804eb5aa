//! Reads a table.
//!
//! A [`definition`] says what a table is. A [`dataset`] binds that to its stores and its cache. A
//! [`scan`] prunes a dataset's files, keeps many reads of them in flight, and decodes them.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod dataset;
pub mod definition;
pub mod scan;
