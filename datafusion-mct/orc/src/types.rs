//! The Arrow form of ORC's types.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use mct_common::error::Result;
use mct_common::types::{ColumnType, MAX_DECIMAL_DIGITS};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{StringPair, Type};

use crate::corrupt;

/// Bounds the recursion, so that no file overflows the stack.
const MAX_DEPTH: usize = 100;
/// Hive 0.11 declared no precision, and later versions read its decimals as this.
const UNDECLARED_DECIMAL: DataType = DataType::Decimal128(38, 18);

/// Walks a file's types in order.
///
/// They are numbered in the order of such a walk, and holding a file to that rules out cycles.
pub(crate) struct TypeWalk<'a> {
    types: &'a [Type],
    next_id: u32,
}

impl<'a> TypeWalk<'a> {
    /// Starts after the root, which is the struct of all columns.
    pub fn new(types: &'a [Type]) -> Self {
        Self { types, next_id: 1 }
    }

    /// The type of the file's next column, with its timestamps in `unit`.
    pub fn next_column(&mut self, id: u32, unit: TimeUnit) -> Result<DataType> {
        self.visit(id, unit, 0)
    }

    fn visit(&mut self, id: u32, unit: TimeUnit, depth: usize) -> Result<DataType> {
        let found = match self.types.get(id as usize) {
            Some(found) if id == self.next_id && depth < MAX_DEPTH => found,
            _ => return Err(corrupt("its types don't form a tree")),
        };
        self.next_id += 1;
        let mut inner = Vec::new();
        for &child in &found.subtypes {
            inner.push(self.visit(child, unit, depth + 1)?);
        }
        arrow_type(found, inner, unit)
    }
}

fn arrow_type(found: &Type, inner: Vec<DataType>, unit: TimeUnit) -> Result<DataType> {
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
        (Kind::Decimal, []) if found.precision() == 0 => UNDECLARED_DECIMAL,
        (Kind::Decimal, [])
            if found.precision() <= MAX_DECIMAL_DIGITS.into()
                && found.scale() <= found.precision() =>
        {
            DataType::Decimal128(found.precision() as u8, found.scale() as i8)
        }
        (Kind::List, [item]) => DataType::new_list(item.clone(), true),
        (Kind::Map, [key, value]) => {
            DataType::Map(ColumnType::map_entries(key.clone(), value.clone()), false)
        }
        (Kind::Struct, _) if inner.len() == found.field_names.len() => {
            let members = found.field_names.iter().zip(inner);
            DataType::Struct(
                members
                    .map(|(name, member)| Field::new(name, member, true))
                    .collect(),
            )
        }
        // A union is refused only when it is read, so that the file's other columns can be.
        (Kind::Union, _) => DataType::Null,
        _ => return Err(corrupt("a type is malformed")),
    })
}

/// Spark stores TIMESTAMP_NTZ as a long of microseconds.
pub(crate) fn is_spark_local_time(found: &Type) -> bool {
    let says_so = |pair: &StringPair| {
        pair.key() == "spark.sql.catalyst.type" && pair.value() == "timestamp_ntz"
    };
    found.kind() == Kind::Long && found.attributes.iter().any(says_so)
}
