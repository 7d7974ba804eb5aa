//! One version of a cache. Each commit carries all of it, so opening any version takes one read.
//!
//! The types in this file are a stored form: their JSON is in every commit, and other releases read
//! it. Don't rename a field or a variant, and give a new field a default.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use mct_common::bounds::Summary;
use serde::{Deserialize, Serialize};

use super::chunk_reader::OpenChunk;
use super::{CHUNKS, COPIES};

/// Files below this size are worth compacting.
pub const SMALL_FILE_BYTES: u64 = 32 << 20;

/// A table's files and copies as of one commit. This is a stored form.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub format_version: u32,
    /// The Delta version, which counts from 0.
    pub version: u64,
    /// Tells this commit from any other try at the same version.
    pub commit_id: String,
    /// The id of the commit before it. Format 1 doesn't record it.
    #[serde(default)]
    pub parent_id: Option<String>,
    /// Rises with the version.
    pub committed_at: DateTime<Utc>,
    pub operation: Operation,
    pub duration_ms: u64,
    pub changes: Changes,
    /// When the last listing of the whole location began.
    pub refreshed_at: Option<DateTime<Utc>>,
    /// The refreshes so far, of the whole location or of partitions.
    pub refreshes: u64,
    /// Which of them was the last of the whole location.
    pub last_full_refresh: u64,
    /// Rises before orphans are deleted. Files written before that may not be committed after it.
    pub fence: u64,
    /// When upkeep last expired snapshots.
    pub swept_at: DateTime<Utc>,
    /// When it did so before that.
    pub previous_sweep: Option<DateTime<Utc>>,
    /// In order of their first keys.
    pub chunks: Vec<Arc<Chunk>>,
    pub copies: Vec<Arc<CopySet>>,
}

/// What a commit did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    #[default]
    Create,
    Refresh,
    RefreshPartition,
    Analyze,
    RewriteManifests,
    RewriteDataFiles,
    RemoveOrphanFiles,
}

/// How many of the table's files a refresh found to differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
}

/// One Delta data file: some of the table's files, in key order. Chunks' key ranges may overlap.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chunk {
    pub name: String,
    /// The size of the chunk's own file.
    pub size: u64,
    /// How many of the table's files it lists.
    pub files: u64,
    /// Their total size.
    pub bytes: u64,
    /// How many of them are below [`SMALL_FILE_BYTES`].
    pub small_files: u64,
    /// Whether statistics show a file with no rows, whose partition the summary then leaves out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_empty_files: bool,
    pub first_key: String,
    pub last_key: String,
    /// Identifies how the table was parsed when the summary, statistics and copies were made.
    pub fingerprint: String,
    /// The bounds of all its files together, with those of their partition keys.
    pub summary: Summary,
    /// How many of the files each copy id holds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub copied: BTreeMap<String, u64>,
    /// The footer, once this process has read it.
    #[serde(skip)]
    pub(super) opened: tokio::sync::OnceCell<OpenChunk>,
}

/// The compacted rows of some source files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopySet {
    /// A source's rows here count while its row in the manifest has one of these ids.
    pub ids: Vec<String>,
    /// How many sources went in. If fewer refer to it now, some of its rows are dead.
    pub sources: u64,
    pub sort_order: Vec<SortKey>,
    pub written_at: DateTime<Utc>,
    pub files: Vec<CopyFile>,
}

/// One column by which copies are sorted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: String,
    pub descending: bool,
    pub nulls_first: bool,
}

/// One Parquet file of a [`CopySet`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyFile {
    pub name: String,
    pub size: u64,
    pub summary: Summary,
}

impl Operation {
    pub(super) fn is_refresh(self) -> bool {
        matches!(self, Self::Refresh | Self::RefreshPartition)
    }

    /// The name that users see, which is also the stored one.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Refresh => "refresh",
            Self::RefreshPartition => "refresh_partition",
            Self::Analyze => "analyze",
            Self::RewriteManifests => "rewrite_manifests",
            Self::RewriteDataFiles => "rewrite_data_files",
            Self::RemoveOrphanFiles => "remove_orphan_files",
        }
    }
}

impl Chunk {
    /// Its file's key below the cache's folder.
    pub(super) fn key(&self) -> String {
        format!("{CHUNKS}/{}", self.name)
    }

    /// How many of its files have a copy.
    pub fn copied_files(&self) -> u64 {
        self.copied.values().sum()
    }

    /// How many of its files have their copy in this set.
    pub fn files_in(&self, copies: &CopySet) -> u64 {
        self.copied
            .iter()
            .filter(|(id, _)| copies.ids.contains(id))
            .map(|(_, files)| files)
            .sum()
    }
}

impl CopySet {
    /// Its files' keys below the cache's folder.
    pub(super) fn keys(&self) -> impl Iterator<Item = String> {
        let key = |file: &CopyFile| format!("{COPIES}/{}", file.name);
        self.files.iter().map(key)
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }
}

impl Snapshot {
    /// The sum of one figure over all chunks.
    pub fn total(&self, of_chunk: impl Fn(&Chunk) -> u64) -> u64 {
        self.chunks.iter().map(|chunk| of_chunk(chunk)).sum()
    }

    pub fn files(&self) -> u64 {
        self.total(|chunk| chunk.files)
    }

    pub fn holds(&self, chunk: &Chunk) -> bool {
        self.chunks.iter().any(|live| live.name == chunk.name)
    }

    /// Whether the copies hold rows of files that have since changed or gone.
    pub fn has_dead_rows(&self, copies: &CopySet) -> bool {
        self.total(|chunk| chunk.files_in(copies)) < copies.sources
    }

    /// The keys, under the cache's folder, of every file that it needs.
    pub fn referenced(&self) -> impl Iterator<Item = String> {
        let chunks = self.chunks.iter().map(|chunk| chunk.key());
        chunks.chain(self.copies.iter().flat_map(|set| set.keys()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A snapshot in which every field that may be left out is present.
    fn stored() -> Value {
        let summary = json!({"rows": 4, "columns": {"id": ["1", null, 0]}});
        json!({
            "format_version": 2,
            "version": 3,
            "commit_id": "c3",
            "parent_id": "c2",
            "committed_at": "2024-01-02T03:04:05.000006Z",
            "operation": "rewrite_data_files",
            "duration_ms": 10,
            "changes": {"added": 1, "changed": 2, "removed": 3},
            "refreshed_at": "2024-01-02T03:04:00Z",
            "refreshes": 2,
            "last_full_refresh": 1,
            "fence": 7,
            "swept_at": "2024-01-02T00:00:00Z",
            "previous_sweep": "2024-01-01T00:00:00Z",
            "chunks": [{
                "name": "a.parquet",
                "size": 2400,
                "files": 3,
                "bytes": 8,
                "small_files": 2,
                "has_empty_files": true,
                "first_key": "p=1/a",
                "last_key": "p=2/b",
                "fingerprint": "f",
                "summary": summary,
                "copied": {"set": 3},
            }],
            "copies": [{
                "ids": ["set"],
                "sources": 3,
                "sort_order": [{"column": "id", "descending": false, "nulls_first": true}],
                "written_at": "2024-01-02T03:04:04Z",
                "files": [{"name": "b.parquet", "size": 829, "summary": summary}],
            }],
        })
    }

    #[test]
    fn the_stored_form_is_pinned() {
        let snapshot: Snapshot = serde_json::from_value(stored()).unwrap();
        assert_eq!(serde_json::to_value(snapshot).unwrap(), stored());
    }

    #[test]
    fn optional_fields_may_be_absent() {
        let mut stored = stored();
        let chunk = stored["chunks"][0].as_object_mut().unwrap();
        chunk.remove("has_empty_files");
        chunk.remove("copied");
        let mut of_format_1 = stored.clone();
        of_format_1.as_object_mut().unwrap().remove("parent_id");

        let snapshot: Snapshot = serde_json::from_value(of_format_1).unwrap();
        stored["parent_id"] = Value::Null;
        assert_eq!(serde_json::to_value(snapshot).unwrap(), stored);
    }

    #[test]
    fn the_operations_names_are_pinned() {
        for name in [
            "create",
            "refresh",
            "refresh_partition",
            "analyze",
            "rewrite_manifests",
            "rewrite_data_files",
            "remove_orphan_files",
        ] {
            let operation: Operation = serde_json::from_value(json!(name)).unwrap();
            assert_eq!(operation.name(), name);
        }
    }
}
