//! Reads compacted copies in place of their sources.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray,
};
use datafusion::arrow::compute::{and, filter_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::utils::collect_columns;
use futures::TryStreamExt;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::{Column, ColumnType, arrow_schema};
use mct_formats::{ReadPlan, parquet_by_position};
use mct_manifest::cache::{Chunk, CopyFile, CopySet, Manifest, Snapshot, Wanted};
use serde::{Deserialize, Serialize};

use super::assemble::OutputColumns;
use super::pruner::Pruner;
use super::{Output, Scan, Share};
use crate::dataset::Dataset;

/// The column of a copy that holds each row's source. No table's column has capitals.
pub const SOURCE_KEY: &str = "MCT_SOURCE";

/// The table's columns as a copy stores them, then the source.
fn copy_columns(dataset: &Dataset) -> Vec<Column> {
    let source = Column {
        name: SOURCE_KEY.into(),
        kind: ColumnType::String,
        comment: None,
    };
    let mut columns = Vec::new();
    for column in dataset.definition.all_columns() {
        let mut column = column.clone();
        // Lengths were checked when the sources were read.
        if column.kind.is_text() {
            column.kind = ColumnType::String;
        }
        columns.push(column);
    }
    columns.push(source);
    columns
}

/// The table's columns, then the source.
pub fn copy_schema(dataset: &Dataset) -> SchemaRef {
    arrow_schema(&copy_columns(dataset))
}

/// The files to read of one set of copies.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyRead {
    /// The ids by which the manifest's entries refer to the set.
    pub ids: Vec<String>,
    pub files: Vec<CopyFile>,
    /// How many of its sources are still in the table unchanged. Only their rows count.
    pub live_sources: u64,
    /// The chunks that name those sources, if the copies hold dead rows to be filtered out.
    pub live_chunks: Option<Vec<Arc<Chunk>>>,
    /// Which row groups of each file to read.
    pub share: Share,
}

impl CopyRead {
    /// `None` if no row of the copies counts.
    pub fn new(manifest: &Manifest, snapshot: &Snapshot, set: &CopySet) -> Option<Self> {
        let chunks = snapshot
            .chunks
            .iter()
            .filter(|chunk| manifest.is_current(chunk) && chunk.files_in(set) > 0)
            .cloned()
            .collect_vec();
        let live_sources = chunks.iter().map(|chunk| chunk.files_in(set)).sum();
        let live_chunks = (live_sources < set.sources).then_some(chunks);
        (live_sources > 0).then(|| Self {
            ids: set.ids.clone(),
            files: set.files.clone(),
            live_sources,
            live_chunks,
            share: Share::ALL,
        })
    }

    /// The keys of the sources whose rows count, or `None` if all do.
    pub(super) async fn live_keys(
        &self,
        manifest: &Manifest,
    ) -> Result<Option<Arc<HashSet<String>>>> {
        let Some(chunks) = &self.live_chunks else {
            return Ok(None);
        };
        let ids: HashSet<&str> = self.ids.iter().map(String::as_str).collect();
        let mut slices = manifest.read(chunks.clone(), Wanted::listed([]).with_copies());
        let mut keys = HashSet::new();
        while let Some(slice) = slices.try_next().await? {
            for (key, id) in slice.files.keys().zip(&slice.copies) {
                if id.is_some_and(|id| ids.contains(id)) {
                    keys.insert(key.to_owned());
                }
            }
        }
        Ok(Some(Arc::new(keys)))
    }
}

/// How one scan reads one set of copies.
pub(super) struct CopyPlan {
    pub read: Arc<ReadPlan>,
    /// The columns that are decoded.
    schema: SchemaRef,
    /// The keys of the sources whose rows count, or `None` if all do.
    live: Option<Arc<HashSet<String>>>,
    /// The filters on partition keys. A copy spans partitions, so they are tested on its rows.
    exact: Option<Pruner>,
}

impl CopyPlan {
    pub fn new(scan: &Scan, live: Option<Arc<HashSet<String>>>, batch_size: usize) -> Result<Self> {
        let columns = copy_columns(&scan.dataset);
        let source = columns.len() - 1;
        let mut projection = Vec::new();
        for output in &scan.outputs {
            projection.push(match output {
                Output::Column(index) => *index,
                _ => source,
            });
        }
        let tested = scan.filter.exact.iter().flat_map(collect_columns);
        projection.extend(tested.map(|column| column.index()));
        if live.is_some() {
            projection.push(source);
        }
        projection.sort_unstable();
        projection.dedup();
        let format = parquet_by_position();
        let read = ReadPlan {
            format,
            rules: Arc::default(),
            columns,
            partition_keys: Vec::new(),
            projection,
            batch_size,
        };
        let exact = if scan.filter.exact.is_empty() {
            None
        } else {
            Some(scan.filter.exact_pruner()?)
        };
        Ok(Self {
            schema: arrow_schema(read.projected()),
            read: Arc::new(read),
            live,
            exact,
        })
    }

    /// The scan's output for those of the decoded rows that count.
    pub fn assemble(
        &self,
        scan: &Scan,
        decoded: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<OutputColumns> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let mut batch =
            RecordBatch::try_new_with_options(Arc::clone(&self.schema), decoded, &options)?;
        if let Some(keep) = self.rows_to_keep(&batch)? {
            batch = filter_record_batch(&batch, &keep)?;
        }
        let folder = scan.dataset.location.file("");
        let mut columns = Vec::with_capacity(scan.outputs.len());
        for output in &scan.outputs {
            columns.push(match output {
                Output::Column(index) => {
                    let position = self.read.projection.partition_point(|read| read < index);
                    Arc::clone(batch.column(position))
                }
                Output::Key => Arc::clone(source_keys(&batch)),
                Output::FileName => {
                    let keys = source_keys(&batch).as_string_view().iter();
                    let names: StringArray =
                        keys.map(|key| Some([&folder, key?].concat())).collect();
                    Arc::new(names)
                }
                Output::Ordinal => bail!(Internal, "a copy's rows have no ordinal"),
            });
        }
        Ok(OutputColumns {
            columns,
            rows: batch.num_rows(),
        })
    }

    /// Which rows are in wanted partitions and come from live sources. `None` if all are sure to.
    fn rows_to_keep(&self, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
        let in_partitions = match &self.exact {
            Some(exact) => Some(exact.keep_partitions(batch)?),
            None => None,
        };
        let Some(live) = &self.live else {
            return Ok(in_partitions);
        };
        let keys = source_keys(batch).as_string_view().iter();
        let is_live: BooleanArray = keys
            .map(|key| Some(key.is_some_and(|key| live.contains(key))))
            .collect();
        Ok(Some(match in_partitions {
            Some(in_partitions) => and(&in_partitions, &is_live)?,
            None => is_live,
        }))
    }
}

/// The column of sources, which comes last in a batch that has it.
fn source_keys(batch: &RecordBatch) -> &ArrayRef {
    batch.column(batch.num_columns() - 1)
}
