//! Chooses the Arrow type that each of a file's columns is decoded to.
//!
//! Arrow's reader can decode one Parquet type to several of Arrow's. Asking for the declared one
//! saves converting every batch. A column keeps the file's structure, field names and nullability,
//! which cost nothing to change afterwards.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use itertools::Itertools;
use mct_common::types::ColumnType;
use mct_format_core::columnar::timestamp_unit;
use mct_format_core::names::match_names;
use mct_format_core::value::arrow_types::{list_item, map_key_and_value, value_type};

/// Walks a file's columns in order.
pub(super) struct TypeHints<'a> {
    /// The leaf columns that the walk has yet to reach.
    leaves: std::slice::Iter<'a, ColumnDescPtr>,
    /// Whether the fields' types come from the file's `ARROW:schema`, and so are no guess.
    has_arrow_schema: bool,
    /// The unit for INT96 in the current column. As nanoseconds it wraps outside 1677 to 2262.
    int96_unit: TimeUnit,
}

impl<'a> TypeHints<'a> {
    pub fn new(schema: &'a SchemaDescriptor, has_arrow_schema: bool) -> Self {
        Self {
            leaves: schema.columns().iter(),
            has_arrow_schema,
            int96_unit: TimeUnit::Microsecond,
        }
    }

    /// The field to decode the file's next column as.
    pub fn next_column(&mut self, found: &FieldRef, declared: Option<&ColumnType>) -> FieldRef {
        self.int96_unit = timestamp_unit(declared);
        let declared = match declared {
            Some(ColumnType::String) => Some(&DataType::Utf8View),
            Some(ColumnType::Arrow(data_type)) => Some(data_type),
            _ => None,
        };
        self.field(found, declared)
    }

    fn field(&mut self, found: &FieldRef, declared: Option<&DataType>) -> FieldRef {
        let data_type = self.data_type(found.data_type(), declared);
        Arc::new(found.as_ref().clone().with_data_type(data_type))
    }

    fn data_type(&mut self, found: &DataType, declared: Option<&DataType>) -> DataType {
        use DataType as A;
        if let Some(item) = list_item(found) {
            let declared_item = declared.and_then(list_item).map(|item| item.data_type());
            let item = self.field(item, declared_item);
            return match (found, declared) {
                (A::FixedSizeList(_, size), _) => A::FixedSizeList(item, *size),
                (_, Some(A::LargeList(_))) => A::LargeList(item),
                _ => A::List(item),
            };
        }
        if let (A::Map(entries, is_sorted), Some([key, value])) = (found, map_key_and_value(found))
        {
            let declared = declared.and_then(map_key_and_value);
            let key = self.field(key, declared.map(|[key, _]| key.data_type()));
            let value = self.field(value, declared.map(|[_, value]| value.data_type()));
            let entries = entries
                .as_ref()
                .clone()
                .with_data_type(A::Struct([key, value].into()));
            return A::Map(Arc::new(entries), *is_sorted);
        }
        if let A::Struct(members) = found {
            return A::Struct(self.members(members, declared));
        }
        let physical = self.leaves.next().map(|leaf| leaf.physical_type());
        match (physical, declared) {
            (Some(PhysicalType::INT96), _) => {
                let zone = match found {
                    A::Timestamp(_, zone) => zone.clone(),
                    _ => None,
                };
                A::Timestamp(self.int96_unit, zone)
            }
            (Some(physical), Some(declared)) => self.leaf(found, physical, declared),
            _ => value_type(found).clone(),
        }
    }

    fn members(&mut self, found: &Fields, declared: Option<&DataType>) -> Fields {
        let mut declared_types = vec![None; found.len()];
        if let Some(DataType::Struct(declared)) = declared {
            let declared_names = declared
                .iter()
                .map(|field| field.name().as_str())
                .collect_vec();
            let found_names = found
                .iter()
                .map(|field| field.name().as_str())
                .collect_vec();
            for (member, source) in declared
                .iter()
                .zip(match_names(&declared_names, &found_names))
            {
                if let Some(source) = source {
                    declared_types[source] = Some(member.data_type());
                }
            }
        }
        found
            .iter()
            .zip(declared_types)
            .map(|(found, declared)| self.field(found, declared))
            .collect()
    }

    /// The declared type, if decoding to it gives the values that converting to it would.
    fn leaf(&self, found: &DataType, physical: PhysicalType, declared: &DataType) -> DataType {
        use DataType as A;
        if let A::Dictionary(keys, values) = declared {
            let decoded = self.leaf(value_type(found), physical, values);
            let is_bytes = matches!(decoded, A::Utf8 | A::LargeUtf8 | A::Binary | A::LargeBinary);
            // The reader needs a key for each value of a row group, and a cast only for a batch's.
            let has_enough_keys =
                found == declared || keys.primitive_width() >= Some(size_of::<i32>());
            let is_direct = decoded == **values && is_bytes && has_enough_keys;
            return if is_direct { declared.clone() } else { decoded };
        }
        let found = value_type(found);
        let is_direct = match (found, declared) {
            (
                A::Binary | A::LargeBinary | A::BinaryView,
                A::Binary | A::LargeBinary | A::BinaryView,
            )
            | (A::Int32, A::Time32(_))
            | (A::Int64, A::Timestamp(..) | A::Time64(_) | A::Duration(_) | A::Date64) => true,
            (A::Timestamp(from, Some(_)), A::Timestamp(to, Some(_))) => from == to,
            // Parquet has one type for intervals of months and of days.
            (A::Interval(_), A::Interval(_)) => !self.has_arrow_schema,
            (A::Decimal128(precision, scale), _) => {
                *declared == A::Decimal256(*precision, *scale)
                    || match physical {
                        PhysicalType::INT32 => *declared == A::Decimal32(*precision, *scale),
                        PhysicalType::INT64 => *declared == A::Decimal64(*precision, *scale),
                        _ => false,
                    }
            }
            _ => found.is_string() && declared.is_string(),
        };
        if is_direct {
            declared.clone()
        } else {
            found.clone()
        }
    }
}
