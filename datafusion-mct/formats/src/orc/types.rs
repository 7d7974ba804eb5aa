//! The Arrow form of ORC's types.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use itertools::Itertools;
use mct_common::error::Result;
use mct_common::types::ColumnType;
use orc_rust::proto;
use orc_rust::proto::r#type::Kind;

use super::corrupt;

const DEEPEST_TYPE: usize = 100;

/// Types are numbered in the order of this walk, and holding a file to that rules out cycles.
pub(super) fn arrow_type(
    types: &[proto::Type],
    id: u32,
    next_id: &mut u32,
    unit: TimeUnit,
    depth: usize,
) -> Result<DataType> {
    let found = types
        .get(id as usize)
        .filter(|_| id == *next_id && depth < DEEPEST_TYPE)
        .ok_or_else(|| corrupt("its types don't form a tree"))?;
    *next_id += 1;
    let inner: Vec<_> = found
        .subtypes
        .iter()
        .map(|&child| arrow_type(types, child, next_id, unit, depth + 1))
        .try_collect()?;
    let kind =
        Kind::try_from(found.kind.unwrap_or(0)).map_err(|_| corrupt("it has an unknown type"))?;
    Ok(match (kind, &inner[..]) {
        (Kind::Boolean, []) => DataType::Boolean,
        (Kind::Byte, []) => DataType::Int8,
        (Kind::Short, []) => DataType::Int16,
        (Kind::Int, []) => DataType::Int32,
        (Kind::Long, []) if is_spark_local_time(found) => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        (Kind::Long, []) => DataType::Int64,
        (Kind::Float, []) => DataType::Float32,
        (Kind::Double, []) => DataType::Float64,
        (Kind::String | Kind::Varchar | Kind::Char, []) => DataType::Utf8,
        (Kind::Binary, []) => DataType::Binary,
        (Kind::Date, []) => DataType::Date32,
        (Kind::Timestamp, []) => DataType::Timestamp(unit, None),
        (Kind::TimestampInstant, []) => DataType::Timestamp(unit, Some("+00:00".into())),
        // Hive 0.11 declared no precision.
        (Kind::Decimal, []) if found.precision() == 0 => DataType::Decimal128(38, 18),
        (Kind::Decimal, []) if found.precision() <= 38 && found.scale() <= found.precision() => {
            DataType::Decimal128(found.precision() as u8, found.scale() as i8)
        }
        (Kind::List, [item]) => DataType::new_list(item.clone(), true),
        (Kind::Map, [key, value]) => {
            DataType::Map(ColumnType::map_entries(key.clone(), value.clone()), false)
        }
        (Kind::Struct, _) if inner.len() == found.field_names.len() => DataType::Struct(
            found
                .field_names
                .iter()
                .zip(inner)
                .map(|(name, member)| Field::new(name, member, true))
                .collect(),
        ),
        (Kind::Union, _) => DataType::Null,
        _ => return Err(corrupt("a type is malformed")),
    })
}

/// Spark stores TIMESTAMP_NTZ as a long of microseconds.
pub(super) fn is_spark_local_time(found: &proto::Type) -> bool {
    let says_so = |pair: &proto::StringPair| {
        pair.key() == "spark.sql.catalyst.type" && pair.value() == "timestamp_ntz"
    };
    found.kind() == Kind::Long && found.attributes.iter().any(says_so)
}
