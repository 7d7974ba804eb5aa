//! Takes apart the Arrow types of an application's own schema.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use mct_common::types::{Column, ColumnType};

/// Whether it is any of the types that hold raw bytes.
pub fn is_binary(data_type: &DataType) -> bool {
    use DataType as A;
    matches!(
        data_type,
        A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_)
    )
}

/// The item of any kind of list.
pub fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The key and the value of a map.
pub fn map_key_and_value(data_type: &DataType) -> Option<[&FieldRef; 2]> {
    let DataType::Map(entries, _) = data_type else {
        return None;
    };
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Some([&pair[0], &pair[1]]),
        _ => None,
    }
}

/// The type of the values of a dictionary or of runs. Any other type is returned as it is.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

/// Whether the type, or any type in it, passes `test`.
pub fn contains_type(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    let in_field = |field: &FieldRef| contains_type(field.data_type(), test);
    test(data_type)
        || match data_type {
            DataType::Dictionary(_, values) => contains_type(values, test),
            DataType::Map(inner, _) | DataType::RunEndEncoded(_, inner) => in_field(inner),
            DataType::Struct(fields) => fields.iter().any(in_field),
            other => list_item(other).is_some_and(in_field),
        }
}

/// The type with ordinary lists, no dictionaries, and each scalar type replaced by `scalar`.
///
/// Writers convert to such a type, and so need to know few of Arrow's layouts.
pub fn plain_type(data_type: &DataType, scalar: fn(&DataType) -> DataType) -> DataType {
    let data_type = value_type(data_type);
    let inner = |field: &FieldRef| plain_type(field.data_type(), scalar);
    if let Some(item) = list_item(data_type) {
        DataType::new_list(inner(item), true)
    } else if let Some([key, value]) = map_key_and_value(data_type) {
        DataType::Map(ColumnType::map_entries(inner(key), inner(value)), false)
    } else if let DataType::Struct(fields) = data_type {
        let member = |field: &FieldRef| Arc::new(Field::new(field.name(), inner(field), true));
        DataType::Struct(fields.iter().map(member).collect())
    } else {
        scalar(data_type)
    }
}

/// The type that text is parsed as, before it is converted to `data_type`.
///
/// That is one of Hive's where the conversion can't change a value.
pub(super) fn type_to_parse(data_type: &DataType) -> ColumnType {
    use DataType as A;
    let data_type = value_type(data_type);
    let inner = |field: &FieldRef| ColumnType::Arrow(field.data_type().clone());
    if let Some(item) = list_item(data_type) {
        return ColumnType::Array(Box::new(inner(item)));
    }
    if let Some([key, value]) = map_key_and_value(data_type) {
        return ColumnType::Map(Box::new(inner(key)), Box::new(inner(value)));
    }
    match data_type {
        A::Struct(fields) => {
            let member = |field: &FieldRef| Column {
                name: field.name().clone(),
                kind: inner(field),
                comment: None,
            };
            ColumnType::Struct(fields.iter().map(member).collect())
        }
        A::Decimal32(precision, scale)
        | A::Decimal64(precision, scale)
        | A::Decimal128(precision, scale) => ColumnType::Decimal(*precision, *scale),
        A::Date32 | A::Timestamp(..) => ColumnType::Arrow(data_type.clone()),
        _ if data_type.is_string() => ColumnType::String,
        _ if is_binary(data_type) => ColumnType::Binary,
        _ => ColumnType::exactly(data_type),
    }
}
