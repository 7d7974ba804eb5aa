//! What the maintenance procedures return.

use chrono::{DateTime, Utc};
use mct_manifest::cache::Snapshot;

use crate::refresh::{Analyzed, Refreshed};

/// What a refresh found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefreshReport {
    /// The version of the manifest that holds it.
    pub version: u64,
    /// All the files that the table now has.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Files that are new since the version before.
    pub added: u64,
    /// Files whose content, time or storage class is not what it was.
    pub changed: u64,
    /// Files that have gone.
    pub removed: u64,
    /// Files left out because they have no bytes.
    pub skipped_empty: u64,
    /// Files left out because they are hidden or unfinished. A hidden folder on a disk counts once.
    pub skipped_hidden: u64,
    /// Files left out because of the folder that they are in.
    pub skipped_outside_layout: u64,
    /// Files left out by the extension filter.
    pub skipped_other_extension: u64,
    /// Files that got no statistics, because they can't be read.
    pub unreadable: u64,
}

impl RefreshReport {
    pub(super) fn new(refreshed: &Refreshed, analyzed: &Analyzed) -> Self {
        let Refreshed {
            snapshot,
            changes,
            skipped,
            ..
        } = refreshed;
        Self {
            version: snapshot.version,
            files: snapshot.files(),
            bytes: snapshot.total(|chunk| chunk.bytes),
            added: changes.added,
            changed: changes.changed,
            removed: changes.removed,
            skipped_empty: skipped.empty,
            skipped_hidden: skipped.hidden,
            skipped_outside_layout: skipped.outside_layout,
            skipped_other_extension: skipped.other_extension,
            unreadable: analyzed.unreadable.count,
        }
    }
}

/// What collecting statistics did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnalyzeReport {
    /// Files that lacked statistics, and now have them.
    pub files_analyzed: u64,
    /// Files that got none, because they can't be read.
    pub unreadable: u64,
}

/// What a compaction did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompactReport {
    /// The table's files whose rows were copied. They stay where they are.
    pub rewritten_files: u64,
    /// Their size.
    pub rewritten_bytes: u64,
    /// The copies that were written.
    pub added_files: u64,
    /// Files that got no copy, because they can't be read.
    pub failed_files: u64,
}

/// What a rewrite of the manifest's own files did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RewriteManifestsReport {
    /// The files that were replaced.
    pub rewritten_files: u64,
    /// The files that replace them.
    pub added_files: u64,
}

/// What an expiry of snapshots deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpireReport {
    /// Compacted copies that only those snapshots needed.
    pub deleted_copies: u64,
    /// Files of the manifest that only they needed.
    pub deleted_manifest_files: u64,
    /// Their commits and checkpoints.
    pub deleted_log_files: u64,
    /// Snapshots that have expired, but whose files stay until their grace period ends.
    pub lingering_snapshots: u64,
}

/// One version of a manifest.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Counts from 0.
    pub version: u64,
    /// Rises with the version.
    pub committed_at: DateTime<Utc>,
    /// Such as `refresh`, `analyze` or `rewrite_data_files`.
    pub operation: &'static str,
    /// All the files that the table had.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Files that are new since the version before.
    pub files_added: u64,
    /// Files that changed.
    pub files_changed: u64,
    /// Files that went.
    pub files_removed: u64,
    /// How long the operation took.
    pub duration_ms: u64,
}

impl SnapshotInfo {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        Self {
            version: snapshot.version,
            committed_at: snapshot.committed_at,
            operation: snapshot.operation.name(),
            files: snapshot.files(),
            bytes: snapshot.total(|chunk| chunk.bytes),
            files_added: snapshot.changes.added,
            files_changed: snapshot.changes.changed,
            files_removed: snapshot.changes.removed,
            duration_ms: snapshot.duration_ms,
        }
    }
}
