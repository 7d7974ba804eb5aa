//! Commits and checkpoints in Delta's own forms, made by `deltalake`.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, CommitInfo, DataType, Protocol, Remove, StructField, StructType, new_metadata};
use deltalake::logstore::{StorageConfig, default_logstore};
use deltalake::protocol::{DeltaOperation, SaveMode};
use deltalake::{DeltaTable, checkpoints};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Chunk, Operation, Snapshot};
use crate::definition::check_format_version;
use crate::error::{Error, ErrorKind, Result, bail, error};

pub(super) fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

pub(super) fn checkpoint_name(version: u64) -> String {
    format!("{version:020}.checkpoint.parquet")
}

fn internal(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Internal, cause)
}

/// The actions that make the table. They are the same whenever they are made.
fn table_actions(table_id: &str) -> Result<Vec<Action>> {
    let schema = StructType::try_new([
        StructField::not_null("key", DataType::STRING),
        StructField::not_null("size", DataType::LONG),
        StructField::nullable("type", DataType::STRING),
        StructField::nullable("last_modified", DataType::TIMESTAMP),
        StructField::nullable("storage_class", DataType::STRING),
        StructField::nullable("etag", DataType::STRING),
    ]);
    let metadata = new_metadata(&schema.map_err(internal)?, Vec::<String>::new(), HashMap::<String, String>::new())
        .map_err(internal)?;
    let mut metadata = serde_json::to_value(metadata)?;
    (metadata["id"], metadata["createdTime"]) = (table_id.into(), Value::Null);
    let protocol: Protocol = serde_json::from_value(json!({"minReaderVersion": 1, "minWriterVersion": 2}))?;
    Ok(vec![Action::Protocol(protocol), Action::Metadata(serde_json::from_value(metadata)?)])
}

fn add(chunk: &Chunk, snapshot: &Snapshot, data_change: bool) -> Action {
    let stats = json!({"numRecords": chunk.files, "minValues": {"key": chunk.first_key}, "maxValues": {"key": chunk.last_key}, "nullCount": {"key": 0}});
    Action::Add(Add {
        path: chunk.name.clone(),
        size: chunk.size as i64,
        modification_time: snapshot.committed_at.timestamp_millis(),
        data_change,
        stats: Some(stats.to_string()),
        ..Default::default()
    })
}

/// The commit that leads from `before` to `snapshot`.
pub(super) fn encode_commit(table_id: &str, before: Option<&Snapshot>, snapshot: &Snapshot) -> Result<Bytes> {
    let time = snapshot.committed_at.timestamp_millis();
    let data_change =
        before.is_none() || matches!(snapshot.operation, Operation::Refresh | Operation::RefreshPartition);
    let info = CommitInfo {
        timestamp: Some(time),
        operation: Some(snapshot.operation.name().to_uppercase().replace('_', " ")),
        engine_info: Some(concat!("datafusion-mct/", env!("CARGO_PKG_VERSION")).into()),
        info: HashMap::from([("mct".into(), serde_json::to_value(snapshot)?)]),
        ..Default::default()
    };
    let mut actions = vec![Action::CommitInfo(info)];
    if before.is_none() {
        actions.extend(table_actions(table_id)?);
    }
    let gone = before.iter().flat_map(|before| &before.chunks).filter(|chunk| !snapshot.holds(chunk));
    actions.extend(gone.map(|chunk| {
        Action::Remove(Remove {
            path: chunk.name.clone(),
            data_change,
            deletion_timestamp: Some(time),
            ..Default::default()
        })
    }));
    let new = snapshot.chunks.iter().filter(|chunk| !before.is_some_and(|before| before.holds(chunk)));
    actions.extend(new.map(|chunk| add(chunk, snapshot, data_change)));
    let operation = DeltaOperation::Write { mode: SaveMode::Append, partition_by: None, predicate: None };
    CommitData { actions, operation, app_metadata: HashMap::new(), app_transactions: Vec::new() }
        .get_bytes()
        .map_err(internal)
}

pub(super) fn decode_commit(commit: &[u8]) -> Result<Snapshot> {
    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(borrow, rename = "commitInfo")]
        info: Option<Info<'a>>,
    }
    #[derive(Deserialize)]
    struct Info<'a> {
        #[serde(borrow)]
        mct: Option<&'a RawValue>,
    }
    let first = serde_json::Deserializer::from_slice(commit).into_iter::<Line<'_>>().next().transpose()?;
    let Some(snapshot) = first.and_then(|line| line.info?.mct) else {
        bail!(
            BadData,
            "another tool wrote this commit, and a cache must only be read from outside. Drop the table and create it again"
        );
    };
    match serde_json::from_str::<Snapshot>(snapshot.get()) {
        Ok(parsed) if parsed.format_version <= crate::definition::FORMAT_VERSION => Ok(parsed),
        outcome => check_format_version(snapshot.get().as_bytes()).and(Ok(outcome?)),
    }
}

/// A checkpoint, which lets other Delta readers do without the commits before it.
///
/// A checkpoint doesn't name its version, so it is taken from a table in memory
/// that starts with the snapshot's chunks. That reads nothing from the warehouse.
pub(super) async fn encode_checkpoint(table_id: &str, snapshot: &Snapshot) -> Result<Bytes> {
    let store = Arc::new(InMemory::new());
    let path = |name| object_store::path::Path::from(format!("_delta_log/{name}"));
    store.put(&path(commit_name(0)), encode_commit(table_id, None, snapshot)?.into()).await?;
    let root = url::Url::parse("memory:///").map_err(internal)?;
    let mut table = DeltaTable::new(default_logstore(
        Arc::clone(&store) as _,
        Arc::clone(&store) as _,
        &root,
        &StorageConfig::default(),
    ));
    table.load().await.map_err(internal)?;
    checkpoints::create_checkpoint(&table, None).await.map_err(internal)?;
    let written = store
        .get(&path(checkpoint_name(0)))
        .await
        .map_err(|cause| error!(Internal, "no checkpoint was made").caused_by(cause))?;
    Ok(written.bytes().await?)
}
