//! The arguments of the maintenance procedures. Each default is that of the procedure in SQL.

use chrono::{DateTime, Utc};
use datafusion::logical_expr::{Expr, SortExpr};

use crate::maintenance::TARGET_BYTES;

/// Fewer files than this are not worth a rewrite, as in Iceberg.
const MIN_INPUT_FILES: usize = 5;
const MANIFEST_FILE_BYTES: u64 = 64 << 20;

/// For [`ManifestTable::compact`](super::ManifestTable::compact).
#[derive(Debug, Clone)]
pub struct CompactOptions {
    /// Copies only the files that may hold such rows, each in whole.
    pub filter: Option<Expr>,
    /// Sorts each partition's rows by these columns, so that filters on them read less.
    pub sort_order: Vec<SortExpr>,
    /// Also copies large files, and those that have a copy already.
    pub rewrite_all: bool,
    /// Does nothing with fewer files than this.
    pub min_input_files: usize,
    /// About how large each copy is.
    pub target_file_bytes: u64,
}

impl Default for CompactOptions {
    fn default() -> Self {
        Self {
            filter: None,
            sort_order: Vec::new(),
            rewrite_all: false,
            min_input_files: MIN_INPUT_FILES,
            target_file_bytes: TARGET_BYTES,
        }
    }
}

/// For [`ManifestTable::rewrite_manifests`](super::ManifestTable::rewrite_manifests).
#[derive(Debug, Clone)]
pub struct RewriteManifestsOptions {
    /// Also rewrites the manifest's files that are full.
    pub rewrite_all: bool,
    /// Does nothing with fewer of its files than this.
    pub min_input_files: usize,
    /// The most bytes in each.
    pub target_file_bytes: u64,
    /// Only reports what would be done.
    pub dry_run: bool,
}

impl Default for RewriteManifestsOptions {
    fn default() -> Self {
        Self {
            rewrite_all: false,
            min_input_files: MIN_INPUT_FILES,
            target_file_bytes: MANIFEST_FILE_BYTES,
            dry_run: false,
        }
    }
}

/// For [`ManifestTable::expire_snapshots`](super::ManifestTable::expire_snapshots).
#[derive(Debug, Clone)]
pub struct ExpireOptions {
    /// Expires the snapshots that were no longer the latest at this time. `None` is seven days ago.
    pub older_than: Option<DateTime<Utc>>,
    /// Keeps this many, however old, and at least one.
    pub retain_last: usize,
    /// Only reports what would be deleted.
    pub dry_run: bool,
}

impl Default for ExpireOptions {
    fn default() -> Self {
        Self {
            older_than: None,
            retain_last: 1,
            dry_run: false,
        }
    }
}

/// For [`ManifestTable::remove_orphan_files`](super::ManifestTable::remove_orphan_files).
#[derive(Debug, Clone, Default)]
pub struct RemoveOrphansOptions {
    /// Spares files that were written since. `None` is three days ago.
    pub older_than: Option<DateTime<Utc>>,
    /// Only reports what would be deleted.
    pub dry_run: bool,
}
