//! What text formats share: compression, encodings, lines, headers and footers.
//!
//! A file is decompressed and cut into blocks of whole records in order, and blocks are decoded in
//! parallel. So no answer depends on where the cuts fall, and errors know their line.
//!
//! A format implements [`TextFormat`], and then has its [`crate::FileFormat`] return a
//! [`TextDecoder`], a [`Framer`] and a [`TextEncoder`].

mod cells;
mod compression;
mod decoder;
mod format;
mod framer;
mod head;
mod input;
mod line_end;
mod options;
mod read_back;
mod transcode;
mod writer;

pub use cells::{Cells, NamedCells, Shape, decode_base64, encode_base64, entries};
pub use decoder::{RecordReader, TextDecoder, bad_value_error};
pub use format::{HeaderMarks, TextFormat};
pub use framer::Framer;
pub use head::{HEAD_BYTES, INSPECTED_BYTES, plain_head};
pub use input::TextInput;
pub use line_end::{Line, LineEnd};
pub use options::{Header, TextOptions, separator_text, single_byte, write_codec};
pub use writer::TextEncoder;
