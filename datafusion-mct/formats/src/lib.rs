//! Bytes to Arrow and back: delimited text, JSON, Parquet and ORC.
//!
//! A table describes its files with an [`options::FileSpec`]. From that come a [`ReadPlan`] for a
//! [`Decoder`], and a [`WritePlan`] for an [`Encoder`]. No caller needs to know which format is
//! behind them.
//!
//! # Adding a format
//!
//! 1. Give it a folder, with a type that implements [`mct_format_core::FileFormat`] and holds its
//!    options. A text format gets most of that from [`mct_format_core::text`], and a columnar one
//!    from [`mct_format_core::columnar`]. Any other implements `decoder` and `split` itself. A
//!    large one can be a crate of its own, as ORC is.
//! 2. Give its names in a [`mct_format_core::Registration`], and add that to the list in
//!    `registry.rs`.
//! 3. Take any properties that it now reads off the list of refused ones in
//!    `options/unsupported.rs`.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod delimited;
mod encoder;
#[cfg(test)]
mod exact_tests;
mod infer;
mod json;
pub mod options;

mod parquet;
mod registry;
mod resemblance;

pub use encoder::{Encoder, WritePlan};
pub use infer::{infer_columns, infer_text_type};
pub use mct_format_core::columnar::{ColumnarFile, ValueTests};
pub use mct_format_core::text::HEAD_BYTES;
pub use mct_format_core::value::{ColumnBuilder, Spelling, conform};
pub use mct_format_core::{
    Decoder, Fetched, Input, ReadPlan, contain, is_decoding_untrusted_file, text_blocks,
};
pub use parquet::{parquet_by_position, parquet_tail};
pub use resemblance::Resemblance;
