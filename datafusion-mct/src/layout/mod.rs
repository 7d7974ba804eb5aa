//! Which files belong to a table, their partition values, and the record that makes a write atomic.

mod listing;
mod membership;
mod partitions;
mod record;

pub(crate) use listing::{Listing, Scope, check_location, list_table};
pub(crate) use membership::Skipped;
pub(crate) use partitions::{DEFAULT_PARTITION, Layout, PartitionValues, split_segment};
pub(crate) use record::{Record, Step, WriteLog, file_name_of_write, is_removed};
