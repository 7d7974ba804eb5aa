//! A scan as it is sent: references to the manifest, or ranges of keys to list, and never a list of files.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Statistics;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion_proto::physical_plan::PhysicalPlanDecodeContext;
use datafusion_proto::protobuf::PhysicalExprNode;
use itertools::Itertools;
use mct_common::error::{Error, ErrorKind, Result, bail};
use mct_manifest::cache::Chunk;
use mct_scan::dataset::Dataset;
use mct_scan::scan::{
    CopyRead, FileFilter, Inventory, Output, Planned, Scan, ScanSource, Share, Sharing, Size,
    UnlistedPart, divide_listing,
};
use prost_of_datafusion::Message;
use serde::{Deserialize, Serialize};

use super::{Expressions, Receiver};

/// An expression in DataFusion's own encoding.
type EncodedExpr = Vec<u8>;

#[derive(Serialize, Deserialize)]
pub(super) struct EncodedScan {
    files: EncodedFiles,
    outputs: Vec<Output>,
    exact: Vec<EncodedExpr>,
    hints: Vec<EncodedExpr>,
    is_guarded: bool,
    /// Each expression with its name.
    projection: Option<Vec<(EncodedExpr, String)>>,
    sharing: EncodedSharing,
    size: Size,
    has_limit: bool,
    partitions: usize,
    max_requests: usize,
    split_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum EncodedFiles {
    Cached {
        chunks: Vec<(Arc<Chunk>, Share)>,
        copies: Vec<CopyRead>,
    },
    Plain(Vec<UnlistedPart>),
}

#[derive(Serialize, Deserialize)]
enum EncodedSharing {
    Pooled,
    Fixed,
    Sorted(Vec<EncodedSortKey>),
}

#[derive(Serialize, Deserialize)]
struct EncodedSortKey {
    expr: EncodedExpr,
    descending: bool,
    nulls_first: bool,
}

impl Expressions<'_> {
    fn encode(self, expr: &Arc<dyn PhysicalExpr>) -> Result<EncodedExpr> {
        Ok(self
            .converter
            .physical_expr_to_proto(expr, self.codec)?
            .encode_to_vec())
    }

    fn decode(
        self,
        bytes: &[u8],
        schema: &Schema,
        context: &TaskContext,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let node = PhysicalExprNode::decode(bytes)
            .map_err(|cause| Error::wrap(ErrorKind::Invalid, cause))?;
        let decoding = PhysicalPlanDecodeContext::new(context, self.codec);
        Ok(self
            .converter
            .proto_to_physical_expr(&node, schema, &decoding)?)
    }
}

impl EncodedScan {
    pub fn new(
        source: &ScanSource,
        receiver: Receiver,
        expressions: Expressions<'_>,
    ) -> Result<Self> {
        let scan = &*source.scan;
        let encode = |expr: &Arc<dyn PhysicalExpr>| expressions.encode(expr);
        let sort_key = |key: &PhysicalSortExpr| {
            let SortOptions {
                descending,
                nulls_first,
            } = key.options;
            encode(&key.expr).map(|expr| EncodedSortKey {
                expr,
                descending,
                nulls_first,
            })
        };
        let sharing = match &source.sharing {
            Sharing::Sorted(ordering) => {
                EncodedSharing::Sorted(ordering.iter().map(sort_key).try_collect()?)
            }
            Sharing::Pooled if receiver == Receiver::OneProcess => EncodedSharing::Pooled,
            Sharing::Pooled | Sharing::Fixed => EncodedSharing::Fixed,
        };
        let parts = if matches!(sharing, EncodedSharing::Fixed) {
            scan.partitions
        } else {
            1
        };
        let named =
            |item: &ProjectionExpr| encode(&item.expr).map(|expr| (expr, item.alias.clone()));
        let projection = source
            .projection
            .as_ref()
            .map(|items| items.iter().map(named).try_collect());
        Ok(Self {
            files: EncodedFiles::new(scan, parts)?,
            outputs: scan.outputs.clone(),
            exact: scan.filter.exact.iter().map(encode).try_collect()?,
            // A hint may be left out.
            hints: scan
                .filter
                .hints
                .iter()
                .filter_map(|hint| encode(hint).ok())
                .collect(),
            is_guarded: scan.filter.is_guarded,
            projection: projection.transpose()?,
            sharing,
            size: scan.size,
            has_limit: scan.has_limit,
            partitions: scan.partitions,
            max_requests: scan.settings.max_requests,
            split_bytes: scan.settings.split_bytes,
        })
    }

    pub fn decode(
        self,
        dataset: &Arc<Dataset>,
        expressions: Expressions<'_>,
        context: &TaskContext,
    ) -> Result<ScanSource> {
        let width = dataset.schema.fields().len();
        if self.partitions == 0
            || self
                .outputs
                .iter()
                .any(|output| matches!(output, Output::Column(index) if *index >= width))
        {
            bail!(
                Invalid,
                "the encoded scan of {} doesn't fit its table",
                dataset.name
            );
        }
        let inventory = match self.files {
            EncodedFiles::Cached { chunks, copies } => Inventory::Cached { chunks, copies },
            EncodedFiles::Plain(parts) => Inventory::Unlisted(parts),
        };
        let mut scan = Scan::new(
            dataset,
            inventory,
            self.outputs,
            self.size,
            context.session_config().options(),
        );
        let on_table = |bytes: &EncodedExpr| expressions.decode(bytes, &dataset.schema, context);
        scan.filter = FileFilter::none(dataset);
        scan.filter.is_guarded = self.is_guarded;
        scan.filter.exact = self.exact.iter().map(on_table).try_collect()?;
        // A join's filter on a computed key doesn't decode against the table's schema.
        scan.filter.hints = self
            .hints
            .iter()
            .filter_map(|bytes| on_table(bytes).ok())
            .collect();
        scan.has_limit = self.has_limit;
        scan.partitions = self.partitions;
        scan.settings.max_requests = self.max_requests;
        scan.settings.split_bytes = self.split_bytes;

        let schema = scan.schema();
        let on_output = |bytes: &EncodedExpr| expressions.decode(bytes, &schema, context);
        let mut source =
            ScanSource::new(scan, Statistics::new_unknown(&schema), Planned::default());
        source.sharing = match self.sharing {
            EncodedSharing::Pooled => Sharing::Pooled,
            EncodedSharing::Fixed => Sharing::Fixed,
            EncodedSharing::Sorted(keys) => {
                let sort_key = |key: &EncodedSortKey| {
                    on_output(&key.expr).map(|expr| {
                        PhysicalSortExpr::new(
                            expr,
                            SortOptions::new(key.descending, key.nulls_first),
                        )
                    })
                };
                let keys: Vec<_> = keys.iter().map(sort_key).try_collect()?;
                LexOrdering::new(keys).map_or(Sharing::Fixed, Sharing::Sorted)
            }
        };
        let Some(items) = self.projection else {
            return Ok(source);
        };
        let named = |(bytes, name)| on_output(&bytes).map(|expr| ProjectionExpr::new(expr, name));
        let items: Vec<_> = items.into_iter().map(named).try_collect()?;
        Ok(source.projected(ProjectionExprs::new(items))?)
    }
}

impl EncodedFiles {
    /// A listing is cut into `parts` ranges of keys.
    fn new(scan: &Scan, parts: usize) -> Result<Self> {
        match &scan.inventory {
            Inventory::Cached { chunks, copies } => Ok(Self::cached(chunks, copies, &scan.filter)),
            Inventory::Listed(listing) => Ok(Self::Plain(divide_listing(listing, parts)?)),
            Inventory::Unlisted(parts) => Ok(Self::Plain(parts.clone())),
            Inventory::Files(_) => bail!(Internal, "a list of files is never sent"),
        }
    }

    /// Keeps only the bounds that the filter tests, since a wide table's would outweigh all the rest.
    fn cached(chunks: &[(Arc<Chunk>, Share)], copies: &[CopyRead], filter: &FileFilter) -> Self {
        let predicates = filter.exact.iter().chain(&filter.hints);
        let tested: HashSet<String> = predicates
            .flat_map(collect_columns)
            .map(|column| column.name().into())
            .collect();
        let trimmed = |chunk: &Arc<Chunk>| {
            let mut chunk = Chunk::clone(chunk);
            chunk
                .summary
                .columns
                .retain(|name, _| tested.contains(name));
            Arc::new(chunk)
        };
        let mut copies = copies.to_vec();
        for set in &mut copies {
            for file in &mut set.files {
                file.summary.columns.retain(|name, _| tested.contains(name));
            }
            for chunk in set.live_chunks.iter_mut().flatten() {
                *chunk = trimmed(chunk);
            }
        }
        Self::Cached {
            chunks: chunks
                .iter()
                .map(|(chunk, share)| (trimmed(chunk), *share))
                .collect(),
            copies,
        }
    }
}
