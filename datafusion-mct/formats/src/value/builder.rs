//! Builds a column of any type from text, and can take back a half-read row.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array,
    ListArray, MapArray, NullBufferBuilder, StringArray, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Field};
use mct_common::error::{Error, Result, error, quoted};
use mct_common::properties::keys;
use mct_common::types::{Column, ColumnType};

use super::arrow_scalars::ArrowScalars;
use super::arrow_types::type_to_parse;
use super::conform::conform;
use super::parse::{self, NANOS_PER_DAY};
use crate::options::ValueRules;

/// A value that doesn't fit its type.
#[derive(Debug)]
pub struct Misfit {
    pub value: Vec<u8>,
    kind: ColumnType,
}

impl Misfit {
    pub fn new(value: impl Into<Vec<u8>>, kind: &ColumnType) -> Box<Self> {
        Box::new(Self {
            value: value.into(),
            kind: kind.clone(),
        })
    }
}

impl From<Box<Misfit>> for Error {
    fn from(misfit: Box<Misfit>) -> Self {
        let error = error!(
            BadData,
            "the value {} doesn't fit the type {}",
            quoted(&misfit.value),
            misfit.kind
        );
        match misfit.kind {
            ColumnType::Date
            | ColumnType::Datetime
            | ColumnType::Timestamp
            | ColumnType::TimestampNanos => error.advise(format!(
                "'{}' gives other spellings, such as 'dd/MM/yyyy HH:mm:ss' or 'millis'",
                keys::TIME_FORMATS
            )),
            _ => error,
        }
    }
}

pub struct ColumnBuilder {
    /// The type that text is parsed as.
    kind: ColumnType,
    /// The application's own Arrow type, which each finished array is converted to.
    exact_kind: Option<ColumnType>,
    rules: Arc<ValueRules>,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Booleans(Vec<bool>),
    /// Integers, dates and times.
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals(Vec<i128>),
    Arrow(Box<ArrowScalars>),
    Bytes(Vec<i32>, Vec<u8>),
    /// A list's items, or a map's keys and values, with their offsets.
    Repeated(Vec<i32>, Vec<ColumnBuilder>),
    Members(Vec<ColumnBuilder>),
}

/// The builders inside a nested one. Fill them, then call [`ColumnBuilder::close_nested`].
pub enum Parts<'a> {
    Scalar,
    List(&'a mut ColumnBuilder),
    Map(&'a mut ColumnBuilder, &'a mut ColumnBuilder),
    Struct(&'a [Column], &'a mut [ColumnBuilder]),
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType, rules: &Arc<ValueRules>) -> Self {
        use ColumnType as T;
        let inner = |kind: &ColumnType| Self::new(kind, rules);
        let exact_kind = match kind {
            T::Arrow(_) => Some(kind.clone()),
            T::Date | T::Datetime | T::Timestamp | T::TimestampNanos if rules.follows_arrow => {
                Some(T::Arrow(kind.arrow()))
            }
            _ => None,
        };
        let kind = match &exact_kind {
            Some(T::Arrow(data_type)) => type_to_parse(data_type),
            _ => kind.clone(),
        };
        let values = match &kind {
            T::Arrow(data_type) => Values::Arrow(Box::new(ArrowScalars::new(data_type))),
            T::Boolean => Values::Booleans(Vec::new()),
            T::Float => Values::Floats(Vec::new()),
            T::Double => Values::Doubles(Vec::new()),
            T::Decimal(..) => Values::Decimals(Vec::new()),
            T::String | T::Varchar(_) | T::Char(_) | T::Binary => {
                Values::Bytes(vec![0], Vec::new())
            }
            T::Array(item) => Values::Repeated(vec![0], vec![inner(item)]),
            T::Map(key, value) => Values::Repeated(vec![0], vec![inner(key), inner(value)]),
            T::Struct(members) => {
                Values::Members(members.iter().map(|member| inner(&member.kind)).collect())
            }
            _ => Values::Integers(Vec::new()),
        };
        Self {
            kind,
            exact_kind,
            rules: Arc::clone(rules),
            nulls: NullBufferBuilder::new(0),
            values,
        }
    }

    pub fn kind(&self) -> &ColumnType {
        &self.kind
    }

    pub fn rules(&self) -> &ValueRules {
        &self.rules
    }

    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    pub fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Booleans(values) => values.push(false),
            Values::Integers(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Doubles(values) => values.push(0.0),
            Values::Decimals(values) => values.push(0),
            Values::Arrow(values) => values.push_zero(),
            Values::Bytes(offsets, data) => offsets.push(data.len() as i32),
            Values::Repeated(offsets, inner) => offsets.push(inner[0].len() as i32),
            Values::Members(members) => members.iter_mut().for_each(Self::push_null),
        }
    }

    /// Adds a scalar. Outside strings, spaces around it change nothing and no text at all is NULL.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) -> Result<(), Box<Misfit>> {
        if self.push_value(text).is_some() {
            self.nulls.append_non_null();
        } else if !matches!(self.values, Values::Bytes(..)) && text.trim_ascii().is_empty() {
            self.push_null();
        } else {
            self.push_misfit(text)?;
        }
        Ok(())
    }

    /// Adds a JSON number. Arrow takes one for a count of days or ticks in a date or a time.
    #[inline]
    pub fn push_number(&mut self, text: &[u8]) -> Result<(), Box<Misfit>> {
        if let Values::Arrow(values) = &mut self.values
            && values.push_count(text).is_some()
        {
            self.nulls.append_non_null();
            return Ok(());
        }
        self.push_text(text)
    }

    /// Adds NULL for a value that doesn't fit, if the table asks for that.
    #[cold]
    pub fn push_misfit(&mut self, text: &[u8]) -> Result<(), Box<Misfit>> {
        if !self.rules.bad_is_null {
            return Err(Misfit::new(text, &self.kind));
        }
        self.push_null();
        Ok(())
    }

    /// Adds a map's key, and says whether there was one: a map holds no NULL key.
    pub fn push_key(&mut self, text: &[u8]) -> Result<bool, Box<Misfit>> {
        let before = self.len();
        self.push_text(text)?;
        let valid = self.nulls.is_valid(before);
        if !valid {
            self.truncate(before);
        }
        Ok(valid)
    }

    #[inline]
    fn push_value(&mut self, raw: &[u8]) -> Option<()> {
        use ColumnType as T;
        let text = raw.trim_ascii();
        match (&mut self.values, &self.kind) {
            (Values::Bytes(offsets, data), kind) => {
                let value = fit_text(raw, kind, self.rules.bad_is_null)?;
                data.extend_from_slice(value);
                offsets.push(data.len() as i32);
            }
            (Values::Integers(values), kind) => {
                let instant = || parse::instant(text, &self.rules.time_formats);
                values.push(match kind {
                    T::Bigint => parse::integer(text)?,
                    T::Int => i32::try_from(parse::integer(text)?).ok()?.into(),
                    T::Smallint => i16::try_from(parse::integer(text)?).ok()?.into(),
                    T::Tinyint => i8::try_from(parse::integer(text)?).ok()?.into(),
                    T::Date => i32::try_from(
                        instant().filter(|nanos| nanos % NANOS_PER_DAY == 0)? / NANOS_PER_DAY,
                    )
                    .ok()?
                    .into(),
                    T::Datetime => instant()?.div_euclid(1_000_000).try_into().ok()?,
                    T::Timestamp => instant()?.div_euclid(1000).try_into().ok()?,
                    _ => instant()?.try_into().ok()?,
                });
            }
            (Values::Arrow(values), _) => values.push_text(text, &self.rules.time_formats)?,
            (Values::Doubles(values), _) => values.push(parse::float(text)?),
            (Values::Floats(values), _) => values.push(parse::float(text)?),
            (Values::Booleans(values), _) => values.push(parse::boolean(text)?),
            (Values::Decimals(values), &T::Decimal(precision, scale)) => {
                values.push(parse::decimal(text, precision, scale)?)
            }
            _ => return None,
        }
        Some(())
    }

    pub fn parts(&mut self) -> Parts<'_> {
        match (&mut self.values, &self.kind) {
            (Values::Members(builders), ColumnType::Struct(members)) => {
                Parts::Struct(members, builders)
            }
            (Values::Repeated(_, inner), _) => match &mut inner[..] {
                [key, value] => Parts::Map(key, value),
                [item] => Parts::List(item),
                _ => Parts::Scalar,
            },
            _ => Parts::Scalar,
        }
    }

    pub fn close_nested(&mut self) {
        self.nulls.append_non_null();
        if let Values::Repeated(offsets, inner) = &mut self.values {
            offsets.push(inner[0].len() as i32);
        }
    }

    /// Drops everything after the first `rows`, at every depth.
    pub fn truncate(&mut self, rows: usize) {
        self.nulls.truncate(rows);
        match &mut self.values {
            Values::Booleans(values) => values.truncate(rows),
            Values::Integers(values) => values.truncate(rows),
            Values::Floats(values) => values.truncate(rows),
            Values::Doubles(values) => values.truncate(rows),
            Values::Arrow(values) => values.truncate(rows),
            Values::Decimals(values) => values.truncate(rows),
            Values::Bytes(offsets, data) => {
                offsets.truncate(rows + 1);
                data.truncate(offsets[rows] as usize);
            }
            Values::Repeated(offsets, inner) => {
                offsets.truncate(rows + 1);
                inner
                    .iter_mut()
                    .for_each(|inner| inner.truncate(offsets[rows] as usize));
            }
            Values::Members(members) => members.iter_mut().for_each(|member| member.truncate(rows)),
        }
    }

    /// Takes the values out as a table's column.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let array = self.finish_nested()?;
        Ok(if self.kind.is_text() && self.exact_kind.is_none() {
            cast(&array, &DataType::Utf8View)?
        } else {
            array
        })
    }

    pub(super) fn finish_nested(&mut self) -> Result<ArrayRef> {
        let array = self.take_parsed()?;
        match &self.exact_kind {
            Some(kind) => conform(&array, kind, &self.rules),
            None => Ok(array),
        }
    }

    fn take_parsed(&mut self) -> Result<ArrayRef> {
        // The next batch is likely as large as this one.
        fn drain<T>(values: &mut Vec<T>) -> Vec<T> {
            std::mem::replace(values, Vec::with_capacity(values.len()))
        }
        fn drain_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
            let taken = drain(offsets);
            offsets.push(0);
            OffsetBuffer::new(taken.into())
        }
        let finish_all = |builders: &mut [Self]| {
            builders
                .iter_mut()
                .map(Self::finish_nested)
                .collect::<Result<Vec<_>>>()
        };
        let rows = self.len();
        let nulls = std::mem::replace(&mut self.nulls, NullBufferBuilder::new(0)).finish();
        let data_type = self.kind.nested_arrow();
        Ok(match (&mut self.values, &self.kind) {
            (Values::Arrow(values), _) => values.finish(rows, nulls)?,
            (Values::Booleans(values), _) => {
                Arc::new(BooleanArray::new(drain(values).into(), nulls))
            }
            (Values::Integers(values), ColumnType::Date) => Arc::new(
                Int64Array::new(drain(values).into(), nulls)
                    .unary::<_, Date32Type>(|days| days as i32),
            ),
            (Values::Integers(values), _) => {
                cast(&Int64Array::new(drain(values).into(), nulls), &data_type)?
            }
            (Values::Floats(values), _) => Arc::new(Float32Array::new(drain(values).into(), nulls)),
            (Values::Doubles(values), _) => {
                Arc::new(Float64Array::new(drain(values).into(), nulls))
            }
            (Values::Decimals(values), _) => Arc::new(
                Decimal128Array::new(drain(values).into(), nulls).with_data_type(data_type),
            ),
            (Values::Bytes(offsets, data), ColumnType::Binary) => Arc::new(BinaryArray::try_new(
                drain_offsets(offsets),
                drain(data).into(),
                nulls,
            )?),
            (Values::Bytes(offsets, data), _) => Arc::new(StringArray::try_new(
                drain_offsets(offsets),
                drain(data).into(),
                nulls,
            )?),
            (Values::Repeated(offsets, inner), ColumnType::Map(..)) => {
                map_array(drain_offsets(offsets), finish_all(inner)?, nulls)?
            }
            (Values::Repeated(offsets, inner), _) => {
                list_array(drain_offsets(offsets), inner[0].finish_nested()?, nulls)?
            }
            (Values::Members(builders), ColumnType::Struct(members)) => {
                Arc::new(StructArray::try_new_with_length(
                    ColumnType::struct_fields(members),
                    finish_all(builders)?,
                    nulls,
                    rows,
                )?)
            }
            (Values::Members(_), _) => return Err(error!(Internal, "only a struct has members")),
        })
    }
}

/// A CHAR loses its padding, so that it compares as in Hive.
pub fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text
        .iter()
        .rposition(|&byte| byte != b' ')
        .map_or(0, |last| last + 1)]
}

#[inline]
fn fit_text<'a>(text: &'a [u8], kind: &ColumnType, unchecked: bool) -> Option<&'a [u8]> {
    if unchecked && kind.is_text() {
        simdutf8::basic::from_utf8(text).ok()?;
    }
    let (text, longest) = match *kind {
        ColumnType::Char(longest) => (without_padding(text), longest),
        ColumnType::Varchar(longest) => (text, longest),
        _ => return Some(text),
    };
    let characters = || text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
    (text.len() <= longest as usize || characters() <= longest as usize).then_some(text)
}

type Nulls = Option<datafusion::arrow::buffer::NullBuffer>;

pub fn list_array(offsets: OffsetBuffer<i32>, items: ArrayRef, nulls: Nulls) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls)?))
}

pub fn map_array(
    offsets: OffsetBuffer<i32>,
    keys_and_values: Vec<ArrayRef>,
    nulls: Nulls,
) -> Result<ArrayRef> {
    if keys_and_values[0].null_count() > 0 {
        return Err(null_key_error());
    }
    let entries = ColumnType::map_entries(
        keys_and_values[0].data_type().clone(),
        keys_and_values[1].data_type().clone(),
    );
    let DataType::Struct(pair) = entries.data_type().clone() else {
        return Err(error!(Internal, "a map's entries are a struct"));
    };
    Ok(Arc::new(MapArray::try_new(
        entries,
        offsets,
        StructArray::try_new(pair, keys_and_values, None)?,
        nulls,
        false,
    )?))
}

pub(super) fn null_key_error() -> Error {
    error!(
        BadData,
        "a map has a key that is NULL or doesn't fit its type"
    )
}
