//! What several crates of `datafusion-mct` need. Applications depend on that crate, not on this one.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod bounds;
pub mod buffer;
pub mod error;
pub mod floats;
pub mod host;
pub mod name;
pub mod nested;
pub mod predicates;
pub mod properties;
pub mod secrets;
pub mod settings;
pub mod statement;
pub mod store_error;
pub mod tasks;
pub mod types;
pub mod version;
pub mod zone;
