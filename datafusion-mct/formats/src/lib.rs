//! Bytes to Arrow and back: delimited text, JSON, Parquet and ORC.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod columnar;
mod contain;
mod decoder;
mod encoder;
#[cfg(test)]
mod exact_tests;
mod fetched;
mod footer_bounds;
mod guess;
mod infer;
mod names;
pub mod options;
mod orc;
mod parquet;
mod resemblance;
mod text;
mod value;

pub use columnar::{ColumnarFile, ValueTests};
pub use contain::{contain, is_decoding_untrusted_file};
pub use decoder::{Decoder, Input, ReadPlan};
pub use encoder::{Encoder, WritePlan};
pub use fetched::Fetched;
pub use infer::{infer_columns, infer_text_type};
pub use parquet::parquet_tail;
pub use resemblance::Resemblance;
pub use text::{HEAD_BYTES, text_blocks};
pub use value::{ColumnBuilder, Spelling, conform};
