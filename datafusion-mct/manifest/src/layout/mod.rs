//! Which files belong to a table, their partition values, and the log that makes a write atomic.

mod history;
mod listing;
mod membership;
mod partitions;
mod record;
mod write_log;

pub use history::{History, Outcome};
pub use listing::{Listing, Scope, check_location, list_table};
pub use membership::{FileRules, Skipped};
pub use partitions::{DEFAULT_PARTITION, Layout, PartitionValues, split_segment};
pub use record::{Record, Replacement, Step, file_name_of_write, write_of};
pub use write_log::{TIME_TO_PUBLISH, WriteLog};
