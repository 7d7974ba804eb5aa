//! Delimited text and JSON.
//!
//! A file is decompressed and cut into blocks of whole records in order, and blocks are decoded in
//! parallel. So no answer depends on where the cuts fall, and errors know their line.

mod block;
mod cells;
mod codec;
mod decoder;
mod delimited;
mod framer;
mod head;
mod header;
pub(super) mod json;
pub(super) mod json_syntax;
mod large_file;
mod line_end;
mod read_back;
mod records;
mod write_delimited;
mod write_json;
mod writer;

pub use block::Block;
pub(super) use decoder::TextDecoder;
pub use head::HEAD_BYTES;
pub(super) use head::plain_head;
pub use large_file::text_blocks;
pub(super) use writer::TextWriter;
