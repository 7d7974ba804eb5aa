//! The ORC form of a table's types.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;
use mct_format_core::value::arrow_types::{map_key_and_value, plain_type};
use orc_rust::proto::Type;
use orc_rust::proto::r#type::Kind;

use crate::write_column::ColumnWriter;

/// The type that a column is stored as. For an application's own type, that is the nearest of
/// Hive's.
pub(crate) fn stored_type(kind: &ColumnType) -> DataType {
    let ColumnType::Arrow(data_type) = kind else {
        return kind.arrow();
    };
    plain_type(data_type, |scalar| match ColumnType::from_arrow(scalar) {
        // Timestamps keep their zone, which says whether they are instants.
        Ok(nearest) if !matches!(scalar, DataType::Timestamp(..)) => nearest.nested_arrow(),
        _ => scalar.clone(),
    })
}

/// Appends a type and those in it, in ORC's numbering, and returns its writer.
pub(crate) fn declare(data_type: &DataType, types: &mut Vec<Type>) -> Result<ColumnWriter> {
    use DataType as A;
    let mut declared = Type::default();
    let mut inner: Vec<&FieldRef> = Vec::new();
    let kind = match data_type {
        A::Boolean => Kind::Boolean,
        A::Int8 => Kind::Byte,
        A::Int16 => Kind::Short,
        A::Int32 => Kind::Int,
        A::Int64 => Kind::Long,
        A::Float32 => Kind::Float,
        A::Float64 => Kind::Double,
        A::Utf8 | A::Utf8View => Kind::String,
        A::Binary => Kind::Binary,
        A::Date32 => Kind::Date,
        A::Timestamp(_, None) => Kind::Timestamp,
        A::Timestamp(_, Some(_)) => Kind::TimestampInstant,
        A::Decimal128(precision, scale) => {
            declared.precision = Some((*precision).into());
            declared.scale = Some(*scale as u32);
            Kind::Decimal
        }
        A::List(item) => {
            inner.push(item);
            Kind::List
        }
        A::Map(..) => {
            inner.extend(map_key_and_value(data_type).into_iter().flatten());
            Kind::Map
        }
        A::Struct(members) => {
            declared.field_names = members.iter().map(|member| member.name().clone()).collect();
            inner.extend(members);
            Kind::Struct
        }
        other => bail!(Invalid, "ORC can't hold the type {other}"),
    };
    declared.set_kind(kind);
    let id = types.len();
    types.push(declared);
    let mut children = Vec::new();
    for field in inner {
        let child_id = types.len() as u32;
        types[id].subtypes.push(child_id);
        children.push(declare(field.data_type(), types)?);
    }
    Ok(ColumnWriter::new(children))
}
