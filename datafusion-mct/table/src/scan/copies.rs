//! Reads compacted copies in place of their sources.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray,
};
use datafusion::arrow::compute::{and, filter_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use itertools::Itertools;
use mct_common::error::{Result, bail};
use mct_common::types::{Column, ColumnType, arrow_schema};
use mct_formats::{ReadPlan, parquet_by_position};
use mct_manifest::cache::{Chunk, CopyFile, CopySet, Manifest, Snapshot, Wanted};
use serde::{Deserialize, Serialize};

use super::filter::Pruner;
use super::{Output, Scan, Share};
use crate::dataset::Dataset;

/// The column of a copy that holds each row's source. No table's column has capitals.
pub const SOURCE_KEY: &str = "MCT_SOURCE";

fn copy_columns(dataset: &Dataset) -> Vec<Column> {
    let source = Column {
        name: SOURCE_KEY.into(),
        kind: ColumnType::String,
        comment: None,
    };
    // Lengths were checked when the sources were read.
    let plain = |column: &Column| {
        if column.kind.is_text() {
            Column {
                kind: ColumnType::String,
                ..column.clone()
            }
        } else {
            column.clone()
        }
    };
    dataset
        .definition
        .all_columns()
        .map(plain)
        .chain([source])
        .collect()
}

/// The table's columns, then the source.
pub fn copy_schema(dataset: &Dataset) -> SchemaRef {
    arrow_schema(&copy_columns(dataset))
}

/// The files to read of one set of copies.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyRead {
    pub ids: Vec<String>,
    pub files: Vec<CopyFile>,
    /// The sources whose rows count.
    pub live_sources: u64,
    /// The chunks that name those, if the copies hold other rows too.
    pub sift_by: Option<Vec<Arc<Chunk>>>,
    /// Of each file's row groups.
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
        let sift_by = (live_sources < set.sources).then_some(chunks);
        (live_sources > 0).then(|| Self {
            ids: set.ids.clone(),
            files: set.files.clone(),
            live_sources,
            sift_by,
            share: Share::ALL,
        })
    }

    /// The keys of the sources whose rows count, or `None` if all do.
    pub(super) async fn live_keys(
        &self,
        manifest: &Manifest,
    ) -> Result<Option<Arc<HashSet<String>>>> {
        let Some(chunks) = &self.sift_by else {
            return Ok(None);
        };
        let ids: HashSet<&str> = self.ids.iter().map(String::as_str).collect();
        let (mut slices, mut keys) = (
            manifest.read(chunks.clone(), Wanted::listed([]).with_copies()),
            HashSet::new(),
        );
        while let Some(slice) = slices.try_next().await? {
            let live = slice
                .files
                .keys()
                .zip(&slice.copies)
                .filter(|(_, id)| id.is_some_and(|id| ids.contains(id)));
            keys.extend(live.map(|(key, _)| key.to_owned()));
        }
        Ok(Some(Arc::new(keys)))
    }
}

/// How one scan reads one set of copies.
pub(super) struct CopyPlan {
    pub read: Arc<ReadPlan>,
    schema: SchemaRef,
    live: Option<Arc<HashSet<String>>>,
    /// Of the exact predicates alone.
    exact: Option<Pruner>,
}

impl CopyPlan {
    pub fn new(scan: &Scan, live: Option<Arc<HashSet<String>>>, batch_size: usize) -> Result<Self> {
        let columns = copy_columns(&scan.dataset);
        let source = columns.len() - 1;
        let output = scan.outputs.iter().map(|output| {
            if let Output::Column(index) = output {
                *index
            } else {
                source
            }
        });
        let tested = scan
            .filter
            .exact
            .iter()
            .flat_map(datafusion::physical_expr::utils::collect_columns)
            .map(|column| column.index());
        let projection = output
            .chain(tested)
            .chain(live.as_ref().map(|_| source))
            .sorted()
            .dedup()
            .collect();
        let format = parquet_by_position();
        let read = ReadPlan {
            format,
            rules: Arc::default(),
            columns,
            partition_keys: Vec::new(),
            projection,
            batch_size,
        };
        let mut exact = scan.filter.clone();
        exact.hints.clear();
        let exact = (!exact.exact.is_empty())
            .then(|| exact.pruner())
            .transpose()?;
        Ok(Self {
            schema: arrow_schema(read.projected()),
            read: Arc::new(read),
            live,
            exact,
        })
    }

    /// The scan's output columns for those of the decoded rows that count, and how many do.
    pub fn assemble(
        &self,
        scan: &Scan,
        columns: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<(Vec<ArrayRef>, usize)> {
        let mut batch = RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let sources = |batch: &RecordBatch| Arc::clone(batch.column(batch.num_columns() - 1));
        let mut keep = self
            .exact
            .as_ref()
            .map(|exact| exact.keep_partitions(&batch))
            .transpose()?;
        if let Some(live) = &self.live {
            let counts: BooleanArray = sources(&batch)
                .as_string_view()
                .iter()
                .map(|key| Some(key.is_some_and(|key| live.contains(key))))
                .collect();
            keep = Some(keep.map_or(Ok(counts.clone()), |keep| and(&keep, &counts))?);
        }
        if let Some(keep) = keep {
            batch = filter_record_batch(&batch, &keep)?;
        }
        let folder = scan.dataset.location.file("");
        let column = |output: &Output| match output {
            Output::Column(index) => Ok(Arc::clone(
                batch.column(self.read.projection.partition_point(|read| read < index)),
            )),
            Output::Key => Ok(sources(&batch)),
            Output::FileName => {
                let names: StringArray = sources(&batch)
                    .as_string_view()
                    .iter()
                    .map(|key| Some([&folder, key?].concat()))
                    .collect();
                Ok(Arc::new(names) as ArrayRef)
            }
            Output::Ordinal => bail!(Internal, "a copy's rows have no ordinal"),
        };
        Ok((
            scan.outputs.iter().map(column).collect::<Result<_>>()?,
            batch.num_rows(),
        ))
    }
}
