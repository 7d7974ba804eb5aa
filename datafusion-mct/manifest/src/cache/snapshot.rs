//! One version of a cache. Each commit carries all of it, so opening any version takes one read.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use mct_common::bounds::Summary;
use serde::{Deserialize, Serialize};

use super::chunk_reader::OpenChunk;

/// Files below this size are worth compacting.
pub const SMALL_FILE_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub format_version: u32,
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
    /// When upkeep last expired snapshots, and when it did before that.
    pub swept_at: DateTime<Utc>,
    pub previous_sweep: Option<DateTime<Utc>>,
    pub chunks: Vec<Arc<Chunk>>,
    pub copies: Vec<Arc<CopySet>>,
}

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
    pub size: u64,
    pub files: u64,
    pub bytes: u64,
    pub small_files: u64,
    /// Whether statistics show a file with no rows, whose partition the summary then leaves out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_empty_files: bool,
    pub first_key: String,
    pub last_key: String,
    /// What the summary, the files' statistics and their copies were made under.
    pub fingerprint: String,
    pub summary: Summary,
    /// How many of the files each copy id holds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub copied: BTreeMap<String, u64>,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: String,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyFile {
    pub name: String,
    pub size: u64,
    pub summary: Summary,
}

impl Operation {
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
    pub fn copied_files(&self) -> u64 {
        self.copied.values().sum()
    }

    pub fn files_in(&self, copies: &CopySet) -> u64 {
        self.copied
            .iter()
            .filter(|(id, _)| copies.ids.contains(id))
            .map(|(_, files)| files)
            .sum()
    }
}

impl CopySet {
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }
}

impl Snapshot {
    pub fn total(&self, of_chunk: impl Fn(&Chunk) -> u64) -> u64 {
        self.chunks.iter().map(|chunk| of_chunk(chunk)).sum()
    }

    pub fn files(&self) -> u64 {
        self.total(|chunk| chunk.files)
    }

    pub fn holds(&self, chunk: &Chunk) -> bool {
        self.chunks.iter().any(|live| live.name == chunk.name)
    }

    pub fn has_dead_rows(&self, copies: &CopySet) -> bool {
        self.total(|chunk| chunk.files_in(copies)) < copies.sources
    }

    /// The keys, under the cache's folder, of every file that it needs.
    pub fn referenced(&self) -> impl Iterator<Item = String> {
        let chunks = self
            .chunks
            .iter()
            .map(|chunk| format!("{}/{}", super::CHUNKS, chunk.name));
        chunks.chain(
            self.copies
                .iter()
                .flat_map(|set| &set.files)
                .map(|file| format!("{}/{}", super::COPIES, file.name)),
        )
    }
}
