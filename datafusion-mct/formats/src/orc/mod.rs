//! ORC, on the protobuf definitions of `orc-rust`.
//!
//! Its decoders are not used: a corrupt length or type tree makes them abort the process, which no
//! caller can catch, and they know neither offset zones such as `GMT+08:00` nor the hybrid calendar.
//! Here memory grows only with bytes that the file really has.

mod column;
mod file;
mod runs;
mod statistics;
mod stream;
mod types;
mod write_column;
mod writer;

pub(super) use file::OrcFile;
use mct_common::error::{Error, error};
pub use writer::OrcWriter;

/// Timestamps count from 2015-01-01 00:00 in the writer's zone.
const EPOCH_SECONDS: i64 = 1_420_070_400;

const JAVA_WRITER: u32 = 0;
/// The format reserves small writer ids for its own list of implementations.
const OUR_WRITER: u32 = u32::MAX >> 1;

fn corrupt(what: impl std::fmt::Display) -> Error {
    error!(BadData, "the ORC file is corrupt or cut off: {what}")
}
