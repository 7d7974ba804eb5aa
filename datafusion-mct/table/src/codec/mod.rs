//! Encodes tables, scans and writes for another process of the same release.
//!
//! No credential is encoded. The receiver opens the stores itself.

mod scan;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use mct_common::error::{Result, bail, error};
use mct_scan::dataset::{Dataset, Environment, Label, Placement};
use mct_scan::definition::TableDefinition;
use mct_scan::scan::ScanSource;
use mct_storage::Location;
use serde::{Deserialize, Serialize};

use self::scan::EncodedScan;
use crate::provider::{AsOf, ManifestTable, Sink};

/// What is encoded changes from release to release.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Where the partitions of a decoded scan will run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Receiver {
    /// All in one process, from one decoded plan.
    OneProcess,
    /// Each perhaps in a process of its own.
    Anywhere,
}

/// What encodes and decodes the expressions in a plan.
#[derive(Clone, Copy)]
pub struct Expressions<'a> {
    pub codec: &'a dyn PhysicalExtensionCodec,
    pub converter: &'a dyn PhysicalProtoConverterExtension,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    release: String,
    table: EncodedDataset,
    content: T,
}

#[derive(Serialize, Deserialize)]
struct EncodedDataset {
    name: Label,
    location: String,
    cache_folder: Option<String>,
    definition: TableDefinition,
}

#[derive(Serialize, Deserialize)]
struct EncodedProvider {
    as_of: Option<AsOf>,
    is_read_only: bool,
}

#[derive(Serialize, Deserialize)]
enum EncodedNode {
    Scan(Box<EncodedScan>),
    Append,
}

fn encode<T: Serialize>(dataset: &Dataset, content: T, out: &mut Vec<u8>) -> Result<()> {
    let Placement {
        name,
        location,
        cache_folder,
        ..
    } = dataset.placement();
    let table = EncodedDataset {
        name,
        location: location.to_string(),
        cache_folder: cache_folder.map(|folder| folder.to_string()),
        definition: dataset.definition.clone(),
    };
    Ok(serde_json::to_writer(
        out,
        &Envelope {
            release: RELEASE.into(),
            table,
            content,
        },
    )?)
}

fn decode<T: for<'de> Deserialize<'de>>(
    bytes: &[u8],
    env: &Arc<Environment>,
) -> Result<(Arc<Dataset>, T)> {
    let foreign = || {
        error!(
            Invalid,
            "the plan was not encoded by release {RELEASE} of datafusion-mct"
        )
    };
    let Envelope {
        release,
        table,
        content,
    } = serde_json::from_slice::<Envelope<T>>(bytes).map_err(|cause| foreign().caused_by(cause))?;
    if release != RELEASE {
        return Err(foreign());
    }
    let placement = Placement {
        name: table.name,
        location: Location::parse(&table.location)?,
        cache_folder: table
            .cache_folder
            .as_deref()
            .map(Location::parse)
            .transpose()?,
        owner: None,
    };
    Ok((Dataset::new(env, table.definition, placement)?, content))
}

/// A warehouse's table arrives read-only, because a write must check with the warehouse.
pub fn encode_table(table: &ManifestTable, out: &mut Vec<u8>) -> Result<()> {
    let is_read_only = table.is_read_only || table.dataset.owner.is_some();
    encode(
        &table.dataset,
        EncodedProvider {
            as_of: table.as_of,
            is_read_only,
        },
        out,
    )
}

pub fn decode_table(bytes: &[u8], env: &Arc<Environment>) -> Result<Arc<dyn TableProvider>> {
    let (dataset, encoded) = decode::<EncodedProvider>(bytes, env)?;
    let mut table = ManifestTable::new(dataset);
    table.as_of = encoded.as_of;
    table.is_read_only = encoded.is_read_only;
    Ok(Arc::new(table))
}

/// Encodes a scan or an append. Any other node is an error.
pub fn encode_node(
    node: &Arc<dyn ExecutionPlan>,
    receiver: Receiver,
    expressions: Expressions<'_>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let source = node
        .downcast_ref::<DataSourceExec>()
        .and_then(|exec| exec.data_source().downcast_ref::<ScanSource>());
    if let Some(source) = source {
        let scan = EncodedScan::new(source, receiver, expressions)?;
        return encode(&source.scan.dataset, EncodedNode::Scan(Box::new(scan)), out);
    }
    match node
        .downcast_ref::<DataSinkExec>()
        .and_then(|exec| exec.sink().downcast_ref::<Sink>())
    {
        Some(sink) if receiver == Receiver::OneProcess || sink.dataset.owner.is_some() => {
            bail!(
                Invalid,
                "the write to {} must run in this process",
                sink.dataset.name
            )
        }
        // It checks what its statement has read, which only this process knows.
        Some(sink) if sink.overwrites => {
            bail!(
                Invalid,
                "the physical plan of an overwrite can't be encoded. Encode its logical plan"
            )
        }
        Some(sink) => encode(&sink.dataset, EncodedNode::Append, out),
        None => bail!(Invalid, "{} is no node of datafusion-mct", node.name()),
    }
}

pub fn decode_node(
    bytes: &[u8],
    inputs: &[Arc<dyn ExecutionPlan>],
    env: &Arc<Environment>,
    expressions: Expressions<'_>,
    context: &TaskContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (dataset, node) = decode(bytes, env)?;
    match (node, inputs) {
        (EncodedNode::Scan(scan), []) => Ok(DataSourceExec::from_data_source(scan.decode(
            &dataset,
            expressions,
            context,
        )?)),
        (EncodedNode::Append, [input]) => {
            let sink = Sink {
                dataset,
                overwrites: false,
                statement: Arc::default(),
            };
            Ok(sink.into_plan(Arc::clone(input)))
        }
        _ => bail!(
            Invalid,
            "an encoded node of {} has {} inputs",
            dataset.name,
            inputs.len()
        ),
    }
}
