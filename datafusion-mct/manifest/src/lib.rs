//! Which files a table has.
//!
//! [`layout`] finds them by listing the table's folder. [`cache`] keeps that list, with each file's
//! statistics, in a Delta table.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod cache;
pub mod layout;
