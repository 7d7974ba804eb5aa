//! Session settings, under `mct.` in DataFusion's configuration.

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;

/// What Tokio gives each of its threads, unless the application asks for more.
const TOKIO_STACK_BYTES: usize = 2 << 20;

extensions_options! {
    /// Session settings.
    pub struct Settings {
        /// The most reads that one scan has in flight on an object store.
        pub max_requests: usize, default = 512
        /// The size of the blocks that large text files are decoded in. Files of up to twice this are read whole.
        pub split_bytes: usize, default = 2 << 20
        /// Hive's rule for CTEs: share one that has this many references.
        pub cte_threshold: Option<usize>, default = None
        /// Hive's rule for CTEs: share only those whose output is an aggregate.
        pub cte_aggregate_only: Option<bool>, default = None
        /// What a delimited row of the wrong width is, for tables that don't say: `error` or `truncate`.
        pub mismatch_mode: Option<String>, default = None
        /// The stack of the threads that run queries. A statement that would need more is refused.
        pub stack_bytes: usize, default = TOKIO_STACK_BYTES
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "mct";
}

impl Settings {
    /// A session's settings, or the defaults if it has none.
    pub fn of(options: &ConfigOptions) -> Self {
        options
            .extensions
            .get::<Self>()
            .cloned()
            .unwrap_or_default()
    }
}

/// Marks a session whose scans are divided among workers.
#[derive(Debug)]
pub struct Spreading;
