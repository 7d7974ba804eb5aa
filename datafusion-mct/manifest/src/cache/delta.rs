//! Commits and checkpoints, as the Delta protocol defines them.
//!
//! A cache uses only version 1 of the reader protocol: no partitions, deletion vectors or column mapping.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use mct_common::error::{Result, bail};
use mct_common::version::{FORMAT_VERSION, check_format_version};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Chunk, Operation, Snapshot};

/// The columns that other Delta readers see: each one's name, Delta type and nullability.
const COLUMNS: [(&str, &str, bool); 6] = [
    ("key", "string", false),
    ("size", "long", false),
    ("type", "string", true),
    ("last_modified", "timestamp", true),
    ("storage_class", "string", true),
    ("etag", "string", true),
];

pub(super) fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

pub(super) fn checkpoint_name(version: u64) -> String {
    format!("{version:020}.checkpoint.parquet")
}

/// The actions that make the table. They are the same whenever they are made.
fn table_actions(table_id: &str) -> [Value; 2] {
    let fields = COLUMNS.map(|(name, kind, nullable)| json!({"name": name, "type": kind, "nullable": nullable, "metadata": {}}));
    let metadata = json!({
        "id": table_id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": fields}).to_string(),
        "partitionColumns": [],
        "configuration": {},
    });
    [
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
        json!({"metaData": metadata}),
    ]
}

fn add_action(chunk: &Chunk, snapshot: &Snapshot, data_change: bool) -> Value {
    let stats = json!({
        "numRecords": chunk.files,
        "minValues": {"key": chunk.first_key},
        "maxValues": {"key": chunk.last_key},
        "nullCount": {"key": 0},
    });
    json!({"add": {
        "path": chunk.name,
        "partitionValues": {},
        "size": chunk.size,
        "modificationTime": snapshot.committed_at.timestamp_millis(),
        "dataChange": data_change,
        "stats": stats.to_string(),
    }})
}

/// The commit that leads from `before` to `snapshot`. Its first line holds all of the snapshot.
pub(super) fn encode_commit(
    table_id: &str,
    before: Option<&Snapshot>,
    snapshot: &Snapshot,
) -> Result<Bytes> {
    let time = snapshot.committed_at.timestamp_millis();
    let is_refresh = matches!(
        snapshot.operation,
        Operation::Refresh | Operation::RefreshPartition
    );
    let data_change = before.is_none() || is_refresh;
    let mut actions = vec![json!({"commitInfo": {
        "timestamp": time,
        "operation": snapshot.operation.name().to_uppercase().replace('_', " "),
        "engineInfo": concat!("datafusion-mct/", env!("CARGO_PKG_VERSION")),
        "mct": serde_json::to_value(snapshot)?,
    }})];
    if before.is_none() {
        actions.extend(table_actions(table_id));
    }
    for chunk in before.iter().flat_map(|before| &before.chunks) {
        if !snapshot.holds(chunk) {
            actions.push(json!({"remove": {"path": chunk.name, "dataChange": data_change, "deletionTimestamp": time}}));
        }
    }
    for chunk in &snapshot.chunks {
        if !before.is_some_and(|before| before.holds(chunk)) {
            actions.push(add_action(chunk, snapshot, data_change));
        }
    }
    let lines: Vec<String> = actions.iter().map(Value::to_string).collect();
    Ok(lines.join("\n").into())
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
    let first = serde_json::Deserializer::from_slice(commit)
        .into_iter::<Line<'_>>()
        .next()
        .transpose()?;
    let Some(snapshot) = first.and_then(|line| line.info?.mct) else {
        bail!(
            BadData,
            "another tool wrote this commit, and a cache must only be read from outside. Drop the table and create it again"
        );
    };
    match serde_json::from_str::<Snapshot>(snapshot.get()) {
        Ok(parsed) if parsed.format_version <= FORMAT_VERSION => Ok(parsed),
        outcome => check_format_version(snapshot.get().as_bytes()).and(Ok(outcome?)),
    }
}

/// A checkpoint, which lets other Delta readers do without the commits before it. It has one action in each row.
pub(super) fn encode_checkpoint(table_id: &str, snapshot: &Snapshot) -> Result<Bytes> {
    let adds = snapshot
        .chunks
        .iter()
        .map(|chunk| add_action(chunk, snapshot, false));
    let actions: Vec<Value> = table_actions(table_id).into_iter().chain(adds).collect();
    let schema = Arc::new(checkpoint_schema());
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema))
        .with_batch_size(actions.len())
        .build_decoder()?;
    decoder.serialize(&actions)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None)?;
    if let Some(rows) = decoder.flush()? {
        writer.write(&rows)?;
    }
    Ok(writer.into_inner()?.into())
}

fn checkpoint_schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let required = |name: &str, data_type| Field::new(name, data_type, false);
    let optional = |name: &str, data_type| Field::new(name, data_type, true);
    let strings = |name: &str| {
        Field::new_map(
            name,
            "key_value",
            required("key", Utf8),
            optional("value", Utf8),
            false,
            false,
        )
    };
    let add = vec![
        required("path", Utf8),
        strings("partitionValues"),
        required("size", Int64),
        required("modificationTime", Int64),
        required("dataChange", Boolean),
        optional("stats", Utf8),
    ];
    let remove = vec![
        required("path", Utf8),
        optional("deletionTimestamp", Int64),
        required("dataChange", Boolean),
    ];
    let metadata = vec![
        required("id", Utf8),
        optional("name", Utf8),
        optional("description", Utf8),
        Field::new_struct(
            "format",
            vec![required("provider", Utf8), strings("options")],
            false,
        ),
        required("schemaString", Utf8),
        Field::new_list("partitionColumns", required("element", Utf8), false),
        optional("createdTime", Int64),
        strings("configuration"),
    ];
    let protocol = vec![
        required("minReaderVersion", Int32),
        required("minWriterVersion", Int32),
    ];
    let transaction = vec![
        required("appId", Utf8),
        required("version", Int64),
        optional("lastUpdated", Int64),
    ];
    let actions = [
        ("add", add),
        ("remove", remove),
        ("metaData", metadata),
        ("protocol", protocol),
        ("txn", transaction),
    ];
    Schema::new(
        actions
            .map(|(name, fields)| Field::new_struct(name, fields, true))
            .to_vec(),
    )
}
