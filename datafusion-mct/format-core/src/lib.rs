//! What all file formats share. The formats themselves are in `datafusion-mct-formats`.
//!
//! A format implements [`FileFormat`], and gives its names in a [`Registration`]. Most of its work
//! is done for it:
//!
//! - [`value`] turns text, or a file's own arrays, into a column's declared type, by one set of
//!   rules.
//! - [`text`] decompresses files of records, cuts them into blocks, and writes them.
//! - [`columnar`] reads only the needed parts of files that have a footer and groups of rows.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod block;
pub mod columnar;
mod contain;
mod decoder;
mod encoder;
mod fetched;
mod format;
pub mod guess;
mod large_file;
pub mod names;
mod plan;
mod registration;
pub mod text;
pub mod value;

pub use block::{Block, BlockReader, Source};
pub use contain::{contain, is_decoding_untrusted_file};
pub use decoder::{Decoder, FileDecoder, Input};
pub use encoder::{Codec, FileEncoder, WriteOptions};
pub use fetched::Fetched;
pub use format::{FileFormat, Format, FormatFingerprint};
pub use large_file::{first_block, text_blocks};
pub use plan::ReadPlan;
pub use registration::{Declaration, FormatSettings, Registration, Switch};
