//! A `TableProvider` for folders of millions of small files, and all that changes a table or its
//! cache: writes, refreshes and maintenance. It parses no SQL statement.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

#[cfg(feature = "proto")]
pub mod codec;
pub mod maintenance;
pub mod provider;
pub mod refresh;
pub mod write;
