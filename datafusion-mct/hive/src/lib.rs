//! Parses Hive's and MaxCompute's statements: text in, plain data out. Queries are left to
//! DataFusion.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod command;
pub mod options;
pub mod parse;
mod script;

pub use script::Statement;
