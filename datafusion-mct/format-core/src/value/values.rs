//! The buffers behind a [`ColumnBuilder`], for each way that values are stored.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array,
    StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Date32Type;
use mct_common::error::{Result, bail};
use mct_common::types::ColumnType;

use super::arrow_scalars::ArrowScalars;
use super::parse_time::{self, NANOS_PER_DAY, NANOS_PER_MICRO, NANOS_PER_MILLI};
use super::{ColumnBuilder, ValueRules, list_array, map_array, parse};

/// A column's values, with a filler in the place of each NULL. Offsets start with a zero, as in
/// Arrow.
pub(super) enum Values {
    Booleans(Vec<bool>),
    /// Integers, dates and times.
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals(Vec<i128>),
    Arrow(Box<ArrowScalars>),
    Bytes {
        offsets: Vec<i32>,
        data: Vec<u8>,
    },
    List {
        offsets: Vec<i32>,
        items: Box<ColumnBuilder>,
    },
    Map {
        offsets: Vec<i32>,
        keys: Box<ColumnBuilder>,
        values: Box<ColumnBuilder>,
    },
    Struct(Vec<ColumnBuilder>),
}

impl Values {
    pub fn new(kind: &ColumnType, rules: &Arc<ValueRules>) -> Self {
        use ColumnType as T;
        let inner = |kind: &ColumnType| ColumnBuilder::new(kind, rules);
        match kind {
            T::Boolean => Self::Booleans(Vec::new()),
            T::Tinyint
            | T::Smallint
            | T::Int
            | T::Bigint
            | T::Date
            | T::Datetime
            | T::Timestamp
            | T::TimestampNanos
            | T::TimestampTz => Self::Integers(Vec::new()),
            T::Float => Self::Floats(Vec::new()),
            T::Double => Self::Doubles(Vec::new()),
            T::Decimal(..) => Self::Decimals(Vec::new()),
            T::Arrow(data_type) => Self::Arrow(Box::new(ArrowScalars::new(data_type))),
            T::String | T::Varchar(_) | T::Char(_) | T::Binary => Self::Bytes {
                offsets: vec![0],
                data: Vec::new(),
            },
            T::Array(item) => Self::List {
                offsets: vec![0],
                items: Box::new(inner(item)),
            },
            T::Map(key, value) => Self::Map {
                offsets: vec![0],
                keys: Box::new(inner(key)),
                values: Box::new(inner(value)),
            },
            T::Struct(members) => {
                Self::Struct(members.iter().map(|member| inner(&member.kind)).collect())
            }
        }
    }

    /// Adds what stands in the place of a NULL.
    #[inline]
    pub fn push_filler(&mut self) {
        match self {
            Self::Booleans(values) => values.push(false),
            Self::Integers(values) => values.push(0),
            Self::Floats(values) => values.push(0.0),
            Self::Doubles(values) => values.push(0.0),
            Self::Decimals(values) => values.push(0),
            Self::Arrow(values) => values.push_zero(),
            Self::Bytes { offsets, data } => offsets.push(data.len() as i32),
            Self::List { .. } | Self::Map { .. } => self.end_entries(),
            Self::Struct(members) => members.iter_mut().for_each(ColumnBuilder::push_null),
        }
    }

    /// Ends the current row of a list or a map.
    #[inline]
    pub fn end_entries(&mut self) {
        if let Self::List {
            offsets,
            items: inner,
        }
        | Self::Map {
            offsets,
            keys: inner,
            ..
        } = self
        {
            offsets.push(inner.rows() as i32);
        }
    }

    /// Adds a scalar, or returns `None` if the text is not a value of the type.
    #[inline]
    pub fn push_text(&mut self, raw: &[u8], kind: &ColumnType, rules: &ValueRules) -> Option<()> {
        let text = raw.trim_ascii();
        match (self, kind) {
            (Self::Bytes { offsets, data }, _) => {
                data.extend_from_slice(fitting_text(raw, kind, rules)?);
                offsets.push(data.len() as i32);
            }
            (Self::Integers(values), _) => values.push(integer_value(text, kind, rules)?),
            (Self::Doubles(values), _) => values.push(parse::float(text)?),
            (Self::Floats(values), _) => values.push(parse::float(text)?),
            (Self::Booleans(values), _) => values.push(parse::boolean(text)?),
            (Self::Decimals(values), &ColumnType::Decimal(precision, scale)) => {
                values.push(parse::decimal(text, precision, scale)?)
            }
            (Self::Arrow(values), _) => values.push_text(text, &rules.time_formats)?,
            _ => return None,
        }
        Some(())
    }

    pub fn truncate(&mut self, rows: usize) {
        // Returns how many bytes or entries the remaining rows have.
        let cut = |offsets: &mut Vec<i32>| {
            offsets.truncate(rows + 1);
            offsets[rows] as usize
        };
        match self {
            Self::Booleans(values) => values.truncate(rows),
            Self::Integers(values) => values.truncate(rows),
            Self::Floats(values) => values.truncate(rows),
            Self::Doubles(values) => values.truncate(rows),
            Self::Decimals(values) => values.truncate(rows),
            Self::Arrow(values) => values.truncate(rows),
            Self::Bytes { offsets, data } => data.truncate(cut(offsets)),
            Self::List { offsets, items } => items.truncate(cut(offsets)),
            Self::Map {
                offsets,
                keys,
                values,
            } => {
                let entries = cut(offsets);
                keys.truncate(entries);
                values.truncate(entries);
            }
            Self::Struct(members) => {
                for member in members {
                    member.truncate(rows);
                }
            }
        }
    }

    /// Takes the values out, as an array of [`ColumnType::nested_arrow`].
    pub fn finish(
        &mut self,
        kind: &ColumnType,
        rows: usize,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        Ok(match self {
            Self::Booleans(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Self::Integers(values) => {
                let integers = Int64Array::new(take(values).into(), nulls);
                match kind {
                    ColumnType::Date => {
                        Arc::new(integers.unary::<_, Date32Type>(|days| days as i32))
                    }
                    _ => cast(&integers, &kind.nested_arrow())?,
                }
            }
            Self::Floats(values) => Arc::new(Float32Array::new(take(values).into(), nulls)),
            Self::Doubles(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Self::Decimals(values) => {
                let decimals = Decimal128Array::new(take(values).into(), nulls);
                Arc::new(decimals.with_data_type(kind.nested_arrow()))
            }
            Self::Arrow(values) => values.finish(rows, nulls)?,
            Self::Bytes { offsets, data } => {
                let offsets = take_offsets(offsets);
                let data = take(data).into();
                match kind {
                    ColumnType::Binary => Arc::new(BinaryArray::try_new(offsets, data, nulls)?),
                    _ => Arc::new(StringArray::try_new(offsets, data, nulls)?),
                }
            }
            Self::List { offsets, items } => {
                list_array(take_offsets(offsets), items.finish_nested()?, nulls)?
            }
            Self::Map {
                offsets,
                keys,
                values,
            } => map_array(
                take_offsets(offsets),
                keys.finish_nested()?,
                values.finish_nested()?,
                nulls,
            )?,
            Self::Struct(builders) => {
                let ColumnType::Struct(members) = kind else {
                    bail!(Internal, "only a struct has members")
                };
                let fields = ColumnType::struct_fields(members);
                let columns = builders
                    .iter_mut()
                    .map(ColumnBuilder::finish_nested)
                    .collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields, columns, nulls, rows,
                )?)
            }
        })
    }
}

/// Takes the values, and leaves room for as many, since the next batch is likely as large.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

/// An integer, or the days or ticks since 1970 of a date or a time.
#[inline]
fn integer_value(text: &[u8], kind: &ColumnType, rules: &ValueRules) -> Option<i64> {
    use ColumnType as T;
    let instant = || parse_time::instant(text, &rules.time_formats);
    Some(match kind {
        T::Bigint => parse::integer(text)?,
        T::Int => i32::try_from(parse::integer(text)?).ok()?.into(),
        T::Smallint => i16::try_from(parse::integer(text)?).ok()?.into(),
        T::Tinyint => i8::try_from(parse::integer(text)?).ok()?.into(),
        T::Date => {
            let midnight = instant().filter(|nanos| nanos % NANOS_PER_DAY == 0)?;
            i32::try_from(midnight / NANOS_PER_DAY).ok()?.into()
        }
        T::Datetime => instant()?.div_euclid(NANOS_PER_MILLI).try_into().ok()?,
        T::Timestamp | T::TimestampTz => instant()?.div_euclid(NANOS_PER_MICRO).try_into().ok()?,
        _ => instant()?.try_into().ok()?,
    })
}

/// The bytes to store for a string or a BINARY, or `None` if they don't fit the type.
#[inline]
fn fitting_text<'a>(text: &'a [u8], kind: &ColumnType, rules: &ValueRules) -> Option<&'a [u8]> {
    // Otherwise the decoder has checked the whole block.
    if rules.bad_is_null && kind.is_text() {
        simdutf8::basic::from_utf8(text).ok()?;
    }
    let (text, max_characters) = match *kind {
        ColumnType::Char(length) => (parse::without_padding(text), length as usize),
        ColumnType::Varchar(length) => (text, length as usize),
        _ => return Some(text),
    };
    // In UTF-8, each byte of a character after its first starts with the bits 10.
    let characters = || text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
    (text.len() <= max_characters || characters() <= max_characters).then_some(text)
}
