//! A table's definition as the catalog stores it.
//!
//! These types are a stored form, and so are apart from those that the code works with. A change to
//! them needs a new format version.

use chrono::{DateTime, Utc};
use itertools::Itertools;
use mct_common::properties::Properties;
use mct_common::types::{Column, ColumnType};
use mct_formats::options::StoredAs;
use mct_scan::definition::TableDefinition;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

#[derive(Serialize, Deserialize)]
struct StoredTable {
    id: String,
    created: DateTime<Utc>,
    columns: Vec<StoredColumn>,
    partition_columns: Vec<StoredColumn>,
    #[serde(
        default,
        deserialize_with = "mct_common::secrets::deserialize_redacted"
    )]
    comment: Option<String>,
    stored_as: StoredAs,
    serde_properties: Properties,
    location: Option<String>,
    /// Format 1 lacks it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_folder: bool,
    properties: Properties,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: String,
    #[serde(rename = "type")]
    kind: StoredType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredType {
    Boolean,
    Tinyint,
    Smallint,
    Int,
    Bigint,
    Float,
    Double,
    Decimal(u8, i8),
    String,
    Varchar(u32),
    Char(u32),
    Binary,
    Date,
    Datetime,
    Timestamp,
    TimestampNanos,
    TimestampTz,
    Array(Box<StoredType>),
    Map(Box<StoredType>, Box<StoredType>),
    Struct(Vec<StoredColumn>),
}

pub(super) fn serialize<S: Serializer>(
    table: &TableDefinition,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let stored = StoredTable {
        id: table.id.clone(),
        created: table.created,
        columns: store_columns::<S::Error>(&table.columns)?,
        partition_columns: store_columns::<S::Error>(&table.partition_columns)?,
        comment: table.comment.clone(),
        stored_as: table.stored_as,
        serde_properties: table.serde_properties.clone(),
        location: table.location.clone(),
        has_folder: table.has_folder,
        properties: table.properties.clone(),
    };
    stored.serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<TableDefinition, D::Error> {
    let stored = StoredTable::deserialize(deserializer)?;
    Ok(TableDefinition {
        id: stored.id,
        created: stored.created,
        columns: load_columns(stored.columns),
        partition_columns: load_columns(stored.partition_columns),
        comment: stored.comment,
        stored_as: stored.stored_as,
        serde_properties: stored.serde_properties,
        location: stored.location,
        has_folder: stored.has_folder,
        properties: stored.properties,
        arrow: None,
    })
}

fn store_columns<E: ser::Error>(columns: &[Column]) -> Result<Vec<StoredColumn>, E> {
    let store = |column: &Column| {
        Ok(StoredColumn {
            name: column.name.clone(),
            kind: store_type::<E>(&column.kind)?,
            comment: column.comment.clone(),
        })
    };
    columns.iter().map(store).try_collect()
}

fn load_columns(columns: Vec<StoredColumn>) -> Vec<Column> {
    let load = |stored: StoredColumn| Column {
        name: stored.name,
        kind: load_type(stored.kind),
        comment: stored.comment,
    };
    columns.into_iter().map(load).collect()
}

fn store_type<E: ser::Error>(kind: &ColumnType) -> Result<StoredType, E> {
    let inner = |kind: &ColumnType| store_type::<E>(kind).map(Box::new);
    Ok(match kind {
        ColumnType::Boolean => StoredType::Boolean,
        ColumnType::Tinyint => StoredType::Tinyint,
        ColumnType::Smallint => StoredType::Smallint,
        ColumnType::Int => StoredType::Int,
        ColumnType::Bigint => StoredType::Bigint,
        ColumnType::Float => StoredType::Float,
        ColumnType::Double => StoredType::Double,
        ColumnType::String => StoredType::String,
        ColumnType::Binary => StoredType::Binary,
        ColumnType::Date => StoredType::Date,
        ColumnType::Datetime => StoredType::Datetime,
        ColumnType::Timestamp => StoredType::Timestamp,
        ColumnType::TimestampNanos => StoredType::TimestampNanos,
        ColumnType::TimestampTz => StoredType::TimestampTz,
        ColumnType::Decimal(precision, scale) => StoredType::Decimal(*precision, *scale),
        ColumnType::Varchar(length) => StoredType::Varchar(*length),
        ColumnType::Char(length) => StoredType::Char(*length),
        ColumnType::Array(item) => StoredType::Array(inner(item)?),
        ColumnType::Map(key, value) => StoredType::Map(inner(key)?, inner(value)?),
        ColumnType::Struct(members) => StoredType::Struct(store_columns::<E>(members)?),
        ColumnType::Arrow(data_type) => {
            return Err(E::custom(format!(
                "a warehouse can't store the type {data_type}"
            )));
        }
    })
}

fn load_type(stored: StoredType) -> ColumnType {
    let inner = |stored: Box<StoredType>| Box::new(load_type(*stored));
    match stored {
        StoredType::Boolean => ColumnType::Boolean,
        StoredType::Tinyint => ColumnType::Tinyint,
        StoredType::Smallint => ColumnType::Smallint,
        StoredType::Int => ColumnType::Int,
        StoredType::Bigint => ColumnType::Bigint,
        StoredType::Float => ColumnType::Float,
        StoredType::Double => ColumnType::Double,
        StoredType::String => ColumnType::String,
        StoredType::Binary => ColumnType::Binary,
        StoredType::Date => ColumnType::Date,
        StoredType::Datetime => ColumnType::Datetime,
        StoredType::Timestamp => ColumnType::Timestamp,
        StoredType::TimestampNanos => ColumnType::TimestampNanos,
        StoredType::TimestampTz => ColumnType::TimestampTz,
        StoredType::Decimal(precision, scale) => ColumnType::Decimal(precision, scale),
        StoredType::Varchar(length) => ColumnType::Varchar(length),
        StoredType::Char(length) => ColumnType::Char(length),
        StoredType::Array(item) => ColumnType::Array(inner(item)),
        StoredType::Map(key, value) => ColumnType::Map(inner(key), inner(value)),
        StoredType::Struct(members) => ColumnType::Struct(load_columns(members)),
    }
}
