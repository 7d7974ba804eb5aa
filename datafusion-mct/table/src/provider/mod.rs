//! The one `TableProvider`, over a live listing or a snapshot of the cache, and what is done to whole tables.

mod freshness;
mod plan;
mod table;

pub use freshness::{refresh_if_due, refresh_table};
pub use table::{AsOf, Table};
