//! Commits and checkpoints, as the Delta protocol defines them.
//!
//! A cache needs only version 1 of the reader protocol: it has no partitions, deletion vectors or
//! column mapping. This library never replays the log. It reads the [`Snapshot`] in one commit's
//! first line, and all the other actions, and the checkpoints, are for other Delta readers.
//!
//! Two things that the protocol describes are left out:
//! - `_last_checkpoint`, which is only a hint. Readers find checkpoints by listing.
//! - Tombstones in checkpoints, which only VACUUM needs. Expiry deletes a cache's old files, and no
//!   other tool may write to it.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use mct_common::error::{Result, bail};
use mct_common::version::{FORMAT_VERSION, check_format_version};
use mct_storage::{EntryName, LogNaming};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Chunk, Snapshot};

/// The log's folder, below the Delta table's.
pub(super) const LOG_FOLDER: &str = "_delta_log";

pub(super) const COMMIT_NAMING: LogNaming = LogNaming {
    digits: 20,
    suffix: ".json",
};

pub(super) fn checkpoint_name(version: u64) -> EntryName {
    EntryName {
        number: version,
        suffix: ".checkpoint.parquet".into(),
    }
}

/// The columns that other Delta readers see, which are those of `FileList::schema`.
fn table_schema() -> Value {
    let required = |name: &str, kind: &str| column(name, kind, false);
    let optional = |name: &str, kind: &str| column(name, kind, true);
    let fields = [
        required("key", "string"),
        required("size", "long"),
        optional("type", "string"),
        optional("last_modified", "timestamp"),
        optional("storage_class", "string"),
        optional("etag", "string"),
    ];
    json!({"type": "struct", "fields": fields})
}

fn column(name: &str, kind: &str, nullable: bool) -> Value {
    json!({"name": name, "type": kind, "nullable": nullable, "metadata": {}})
}

/// The actions that make the table. They are the same whenever they are made.
fn table_actions(table_id: &str) -> [Value; 2] {
    let metadata = json!({
        "id": table_id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": table_schema().to_string(),
        "partitionColumns": [],
        "configuration": {},
    });
    // Writer version 2 is the first that knows columns which can't be null.
    [
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
        json!({"metaData": metadata}),
    ]
}

/// A chunk's name is hexadecimal, so it needs none of the percent-encoding that a `path` has.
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
    // Other operations rewrite chunks without changing the columns that other readers see.
    let data_change = before.is_none() || snapshot.operation.is_refresh();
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
            actions.push(json!({"remove": {
                "path": chunk.name,
                "dataChange": data_change,
                "deletionTimestamp": time,
            }}));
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

/// The snapshot in a commit's first line.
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
            "another tool wrote this commit, and a cache must only be read from outside. \
             Drop the table and create it again"
        );
    };
    match serde_json::from_str::<Snapshot>(snapshot.get()) {
        Ok(parsed) if parsed.format_version <= FORMAT_VERSION => Ok(parsed),
        outcome => {
            // A newer format may not parse, and its version is then the more useful message.
            check_format_version(snapshot.get().as_bytes())?;
            Ok(outcome?)
        }
    }
}

/// A checkpoint, which lets other Delta readers do without the commits before it.
/// It has one action in each row.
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

/// One column for each kind of action, with the fields that protocol version 1 gives it.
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

#[cfg(test)]
mod tests {
    use mct_common::error::ErrorKind;
    use mct_storage::FileList;

    use super::*;

    #[test]
    fn the_delta_schema_has_a_listings_columns() {
        let theirs = table_schema();
        let theirs = theirs["fields"].as_array().unwrap();
        let ours = FileList::schema();
        assert_eq!(theirs.len(), ours.fields().len());
        for (theirs, ours) in theirs.iter().zip(ours.fields()) {
            assert_eq!(theirs["name"], **ours.name());
            assert_eq!(theirs["nullable"], ours.is_nullable());
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_its_version_even_if_it_does_not_parse() {
        let commit = br#"{"commitInfo":{"mct":{"format_version":999}}}"#;
        let error = decode_commit(commit).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("version 999"), "{error}");
    }
}
