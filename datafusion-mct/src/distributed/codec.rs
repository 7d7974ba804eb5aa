//! Encodes a scan for a worker, which opens the stores itself, with its own credentials.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalExprNode;
use itertools::Itertools;
use mct_common::error::{Error, ErrorKind, bail};
use mct_manifest::cache::Chunk;
use mct_planner::guards::ForgetConstantsExec;
use mct_storage::Location;
use mct_table::dataset::{Dataset, Environment, Label, Placement};
use mct_table::definition::TableDefinition;
use mct_table::scan::{
    CopyRead, FileFilter, Inventory, Output, Planned, Scan, ScanSource, Share, Size, UnlistedPart,
};
use prost_of_datafusion::Message;
use serde::{Deserialize, Serialize};

use super::shares::{divide_listing, scan_in};

/// Stands for our one node that is not a scan.
const FORGET_CONSTANTS: &[u8] = b"forget constants";

#[derive(Serialize, Deserialize)]
struct Description {
    location: String,
    cache_folder: Option<String>,
    name: Label,
    definition: TableDefinition,
    files: Files,
    outputs: Vec<Output>,
    /// Expressions are in DataFusion's own encoding.
    exact: Vec<Vec<u8>>,
    hints: Vec<Vec<u8>>,
    projection: Option<Vec<(Vec<u8>, String)>>,
    size: Size,
    has_limit: bool,
    partitions: usize,
    max_requests: usize,
    split_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum Files {
    Cached {
        chunks: Vec<(Arc<Chunk>, Share)>,
        copies: Vec<CopyRead>,
    },
    Plain(UnlistedPart),
}

#[derive(Debug, Clone)]
pub(super) struct ScanCodec(pub Arc<Environment>);

impl PhysicalExtensionCodec for ScanCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if node.is::<ForgetConstantsExec>() {
            out.extend(FORGET_CONSTANTS);
            return Ok(());
        }
        let Some(ScanSource {
            scan, projection, ..
        }) = scan_in(&node)
        else {
            bail!(Invalid, "{} can't be sent to a worker", node.name())
        };
        let tested: HashSet<String> = scan
            .filter
            .exact
            .iter()
            .chain(&scan.filter.hints)
            .flat_map(collect_columns)
            .map(|column| column.name().into())
            .collect();
        // A wide table's summaries would outweigh all the rest.
        let trimmed = |chunk: &Arc<Chunk>| {
            let mut chunk = Chunk::clone(chunk);
            chunk
                .summary
                .columns
                .retain(|name, _| tested.contains(name));
            Arc::new(chunk)
        };
        let files = match &scan.inventory {
            Inventory::Cached { chunks, copies } => {
                let mut copies = copies.clone();
                copies
                    .iter_mut()
                    .flat_map(|copies| &mut copies.files)
                    .for_each(|file| file.summary.columns.retain(|name, _| tested.contains(name)));
                copies
                    .iter_mut()
                    .flat_map(|copies| copies.sift_by.iter_mut().flatten())
                    .for_each(|chunk| *chunk = trimmed(chunk));
                Files::Cached {
                    chunks: chunks
                        .iter()
                        .map(|(chunk, share)| (trimmed(chunk), *share))
                        .collect(),
                    copies,
                }
            }
            Inventory::Listed(listing) => Files::Plain(divide_listing(listing, 1)?.swap_remove(0)),
            Inventory::Unlisted(part) => Files::Plain(part.clone()),
            Inventory::Files(_) => bail!(Internal, "a list of files is never sent to a worker"),
        };
        let encode = |expr: &Arc<dyn PhysicalExpr>| {
            converter
                .physical_expr_to_proto(expr, self)
                .map(|node| node.encode_to_vec())
        };
        let description = Description {
            location: scan.dataset.location.to_string(),
            cache_folder: scan
                .dataset
                .placement()
                .cache_folder
                .map(|folder| folder.to_string()),
            name: scan.dataset.name.clone(),
            definition: scan.dataset.definition.clone(),
            files,
            outputs: scan.outputs.clone(),
            exact: scan.filter.exact.iter().map(encode).try_collect()?,
            hints: scan
                .filter
                .hints
                .iter()
                .filter_map(|hint| encode(hint).ok())
                .collect(),
            projection: projection
                .as_ref()
                .map(|items| {
                    items
                        .iter()
                        .map(|item| Ok((encode(&item.expr)?, item.alias.clone())))
                        .collect::<Result<_>>()
                })
                .transpose()?,
            size: scan.size,
            has_limit: scan.has_limit,
            partitions: scan.partitions,
            max_requests: scan.settings.max_requests,
            split_bytes: scan.settings.split_bytes,
        };
        Ok(serde_json::to_writer(out, &description).map_err(Error::from)?)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let (FORGET_CONSTANTS, [input]) = (bytes, inputs) {
            return Ok(ForgetConstantsExec::over(Arc::clone(input)));
        }
        let given: Description = serde_json::from_slice(bytes).map_err(Error::from)?;
        let placement = Placement {
            name: given.name,
            location: Location::parse(&given.location)?,
            cache_folder: given
                .cache_folder
                .as_deref()
                .map(Location::parse)
                .transpose()?,
            owner: None,
        };
        let dataset = Dataset::new(&self.0, given.definition, placement)?;
        let decoding = PhysicalPlanDecodeContext::new(context, self);
        let decode = |encoded: &[u8], schema: &datafusion::arrow::datatypes::Schema| {
            let node = PhysicalExprNode::decode(encoded)
                .map_err(|cause| Error::wrap(ErrorKind::Internal, cause))?;
            converter.proto_to_physical_expr(&node, schema, &decoding)
        };
        let mut filter = FileFilter::none(&dataset);
        filter.exact = given
            .exact
            .iter()
            .map(|encoded| decode(encoded, &dataset.schema))
            .try_collect()?;
        // A join's filter on a computed key doesn't decode against the table's schema, and a hint may be left out.
        filter.hints = given
            .hints
            .iter()
            .filter_map(|encoded| decode(encoded, &dataset.schema).ok())
            .collect();
        let inventory = match given.files {
            Files::Cached { chunks, copies } => Inventory::Cached { chunks, copies },
            Files::Plain(part) => Inventory::Unlisted(part),
        };
        let mut scan = Scan::new(
            &dataset,
            inventory,
            given.outputs,
            given.size,
            context.session_config().options(),
        );
        (scan.filter, scan.has_limit, scan.partitions) =
            (filter, given.has_limit, given.partitions);
        (scan.settings.max_requests, scan.settings.split_bytes) =
            (given.max_requests, given.split_bytes);
        let schema = scan.schema();
        let mut source =
            ScanSource::new(scan, Statistics::new_unknown(&schema), Planned::default());
        if let Some(items) = given.projection {
            let items = items
                .into_iter()
                .map(|(encoded, name)| Ok(ProjectionExpr::new(decode(&encoded, &schema)?, name)));
            source = source.projected(ProjectionExprs::new(items.collect::<Result<Vec<_>>>()?))?;
        }
        Ok(DataSourceExec::from_data_source(source))
    }
}
