//! The types of a table's columns, and their Arrow forms.
//!
//! A table made by SQL has Hive's types. One made from an application's Arrow schema has Hive's
//! type where that has just the same Arrow form, and [`ColumnType::Arrow`] elsewhere.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::name::quote_identifier;
use crate::error::{Result, bail};
use crate::zone::INSTANT_ZONE;

/// How deeply ARRAY, MAP and STRUCT may nest in a column's type.
pub const MAX_TYPE_DEPTH: usize = 24;
/// The most digits that a DECIMAL has.
pub const MAX_DECIMAL_DIGITS: u8 = 38;

/// A column's type. Its serialized form is in stored definitions, and its `Display` in
/// fingerprints.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Boolean,
    Tinyint,
    Smallint,
    Int,
    Bigint,
    Float,
    Double,
    /// With its precision and scale.
    Decimal(u8, i8),
    String,
    Varchar(u32),
    Char(u32),
    Binary,
    Date,
    /// To the millisecond. Like the next two, it has no zone.
    Datetime,
    /// To the microsecond.
    Timestamp,
    /// To the nanosecond, from 1677 to 2262.
    TimestampNanos,
    /// An instant, to the microsecond.
    TimestampTz,
    Array(Box<ColumnType>),
    Map(Box<ColumnType>, Box<ColumnType>),
    Struct(Vec<Column>),
    /// A type of the application's that none of Hive's is, such as `UInt64`. No warehouse stores
    /// one.
    Arrow(DataType),
}

/// A column of a table, or a member of a struct.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

/// What Arrow's timestamps with a zone become.
#[derive(Clone, Copy, PartialEq)]
enum ZonedTimes {
    AsInstants,
    AsUtc,
}

impl Column {
    /// A column as Hive has it, with its name in lower case.
    pub fn new(name: &str, kind: ColumnType) -> Self {
        Self {
            name: name.to_lowercase(),
            kind,
            comment: None,
        }
    }

    /// The column of Hive's that holds every value of this field.
    pub fn from_arrow(field: &Field) -> Result<Self> {
        Self::nearest(field, ZonedTimes::AsInstants)
    }

    /// The column that is inferred from a file's field. A zoned time there is a TIMESTAMP in UTC,
    /// since Hive and Spark mark their plain timestamps so.
    pub fn inferred(field: &Field) -> Result<Self> {
        Self::nearest(field, ZonedTimes::AsUtc)
    }

    fn nearest(field: &Field, zoned: ZonedTimes) -> Result<Self> {
        let kind = ColumnType::nearest(field.data_type(), zoned);
        Ok(Self::new(
            field.name(),
            kind.map_err(|e| e.about(format!("column {}", field.name())))?,
        ))
    }

    /// The column with just this field's name, in its own case, and type.
    pub fn exactly(field: &Field) -> Self {
        Self {
            name: field.name().clone(),
            kind: ColumnType::exactly(field.data_type()),
            comment: None,
        }
    }

    /// Its Arrow field, which may always be NULL.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind.arrow(), true)
    }
}

/// The schema of these columns, all of which may be NULL.
pub fn arrow_schema<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    Arc::new(Schema::new(
        columns.into_iter().map(Column::field).collect_vec(),
    ))
}

impl ColumnType {
    /// The Arrow type of a table's column.
    pub fn arrow(&self) -> DataType {
        if self.is_text() {
            DataType::Utf8View
        } else {
            self.nested_arrow()
        }
    }

    /// The Arrow type inside a list, map or struct, where DataFusion's functions expect plain
    /// strings.
    pub fn nested_arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Tinyint => DataType::Int8,
            Self::Smallint => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Bigint => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale),
            Self::String | Self::Varchar(_) | Self::Char(_) => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Datetime => DataType::Timestamp(TimeUnit::Millisecond, None),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampNanos => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::TimestampTz => {
                DataType::Timestamp(TimeUnit::Microsecond, Some(INSTANT_ZONE.into()))
            }
            Self::Array(item) => DataType::new_list(item.nested_arrow(), true),
            Self::Map(key, value) => DataType::Map(
                Self::map_entries(key.nested_arrow(), value.nested_arrow()),
                false,
            ),
            Self::Struct(members) => DataType::Struct(Self::struct_fields(members)),
            Self::Arrow(data_type) => data_type.clone(),
        }
    }

    /// The field inside the Arrow type of a MAP.
    pub fn map_entries(key: DataType, value: DataType) -> FieldRef {
        let pair = vec![
            Field::new("key", key, false),
            Field::new("value", value, true),
        ];
        Arc::new(Field::new_struct("entries", pair, false))
    }

    /// The fields inside the Arrow type of a STRUCT.
    pub fn struct_fields(members: &[Column]) -> Fields {
        members
            .iter()
            .map(|member| Field::new(&member.name, member.kind.nested_arrow(), true))
            .collect()
    }

    /// The narrowest type that holds every value of an Arrow type.
    pub fn from_arrow(data_type: &DataType) -> Result<Self> {
        Self::nearest(data_type, ZonedTimes::AsInstants)
    }

    fn nearest(data_type: &DataType, zoned: ZonedTimes) -> Result<Self> {
        use DataType as A;
        let nested = |field: &Field| Self::nearest(field.data_type(), zoned).map(Box::new);
        Ok(match data_type {
            A::Boolean => Self::Boolean,
            A::Int8 => Self::Tinyint,
            A::Int16 | A::UInt8 => Self::Smallint,
            A::Int32 | A::UInt16 => Self::Int,
            A::Int64 | A::UInt32 => Self::Bigint,
            A::UInt64 => Self::Decimal(20, 0),
            A::Float16 | A::Float32 => Self::Float,
            A::Float64 => Self::Double,
            A::Decimal32(precision, scale)
            | A::Decimal64(precision, scale)
            | A::Decimal128(precision, scale)
            | A::Decimal256(precision, scale) => {
                if *precision <= MAX_DECIMAL_DIGITS && *scale >= 0 {
                    Self::Decimal(*precision, *scale)
                } else {
                    Self::String
                }
            }
            A::Null | A::Utf8 | A::LargeUtf8 | A::Utf8View | A::Time32(_) | A::Time64(_) => {
                Self::String
            }
            A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => Self::Binary,
            A::Date32 | A::Date64 => Self::Date,
            A::Timestamp(_, Some(_)) if zoned == ZonedTimes::AsInstants => Self::TimestampTz,
            A::Timestamp(TimeUnit::Nanosecond, _) => Self::TimestampNanos,
            A::Timestamp(..) => Self::Timestamp,
            A::Dictionary(_, values) => Self::nearest(values, zoned)?,
            A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) => {
                Self::Array(nested(item)?)
            }
            A::Map(entries, _) => match entries.data_type() {
                A::Struct(pair) if pair.len() == 2 => {
                    Self::Map(nested(&pair[0])?, nested(&pair[1])?)
                }
                _ => bail!(Invalid, "a map needs a key and a value"),
            },
            A::Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|field| Column::nearest(field, zoned))
                    .try_collect()?,
            ),
            other => bail!(Invalid, "a table can't hold the type {other}"),
        })
    }

    /// The type whose [`Self::arrow`] is this one. It is one of Hive's where there is one.
    pub fn exactly(data_type: &DataType) -> Self {
        // An application's zoned times stay Arrow's, which is how its cache has them.
        match Self::nearest(data_type, ZonedTimes::AsUtc) {
            Ok(hive) if hive.arrow() == *data_type => hive,
            _ => Self::Arrow(data_type.clone()),
        }
    }

    /// Whether it is one of Hive's string types, whose Arrow type is `Utf8View`.
    #[inline]
    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Varchar(_) | Self::Char(_))
    }

    /// Whether its values are made of other values.
    #[inline]
    pub fn is_nested(&self) -> bool {
        match self {
            Self::Array(_) | Self::Map(..) | Self::Struct(_) => true,
            Self::Arrow(data_type) => data_type.is_nested(),
            _ => false,
        }
    }

    /// Whether minimums and maximums are kept for it.
    pub fn is_ordered(&self) -> bool {
        match self {
            Self::Arrow(data_type) => {
                data_type.is_integer()
                    || data_type.is_string()
                    || matches!(data_type, DataType::Timestamp(..))
            }
            _ => !self.is_nested() && *self != Self::Binary,
        }
    }

    /// The levels of ARRAY, MAP and STRUCT in it.
    pub fn depth(&self) -> usize {
        match self {
            Self::Array(item) => 1 + item.depth(),
            Self::Map(_, value) => 1 + value.depth(),
            Self::Struct(members) => {
                let depths = members.iter().map(|member| member.kind.depth());
                1 + depths.max().unwrap_or(0)
            }
            _ => 0,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::Tinyint => "tinyint",
            Self::Smallint => "smallint",
            Self::Int => "int",
            Self::Bigint => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Datetime => "datetime",
            Self::Timestamp => "timestamp",
            Self::TimestampNanos => "timestamp(9)",
            Self::TimestampTz => "timestamp with time zone",
            Self::Arrow(data_type) => return write!(f, "{data_type}"),
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::Varchar(length) => return write!(f, "varchar({length})"),
            Self::Char(length) => return write!(f, "char({length})"),
            Self::Array(item) => return write!(f, "array<{item}>"),
            Self::Map(key, value) => return write!(f, "map<{key},{value}>"),
            Self::Struct(members) => {
                let members = members
                    .iter()
                    .map(|m| format!("{}:{}", quote_identifier(&m.name), m.kind));
                return write!(f, "struct<{}>", members.format(","));
            }
        })
    }
}

/// How many of a timestamp's units make a second.
#[inline]
pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
