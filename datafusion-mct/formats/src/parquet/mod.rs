//! Reads Parquet.
//!
//! Arrow's reader decodes all values. For large groups of flat columns, the NULLs and dictionary keys
//! are read here instead, so that a filter tests each distinct value once and only its rows are built.

mod file;
mod filtered_reader;
mod flat_column;
mod hints;
mod hybrid;
mod mapping;
mod metadata;
mod page_slice;
mod source;
mod statistics;
mod times;
mod writers;

pub(super) use file::ParquetFile;
pub(super) use mapping::SchemaCache;
pub(super) use metadata::Metadata;
pub use metadata::parquet_tail;
